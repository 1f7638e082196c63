"""What a request sends, as far as it can be read."""

import json
from dataclasses import dataclass
from typing import Any

from protocols.contract import Code, Malformed, Refused
from protocols.http.kinds.kubernetes import protobuf
from protocols.http.model import Request

# The API server's own limit is 3 MB.
LARGEST = 4 << 20
_DEEPEST = 200


@dataclass(frozen=True)
class Body:
    # For rules and for the log: JSON, unless `unread` says why it is not.
    text: bytes = b""
    # Without its numbers, which nothing here looks at.
    document: Any = None
    unread: str | None = None


def read(request: Request) -> Body:
    """Blocks. The body itself is forwarded as it came."""
    data, media = request.body, request.header("content-type").lower()
    if len(data) > LARGEST:
        raise Refused(Code.TOO_LARGE, f"the request is larger than the limit of {LARGEST} bytes")
    if not data:
        return Body()
    if "protobuf" in media and data.startswith(protobuf.MAGIC):
        try:
            kind, document = protobuf.decode(data)
        except Malformed as error:
            raise Refused(Code.MALFORMED, f"the body is not valid protobuf: {error}") from None
        if document is None:
            return Body(data, unread=f"a {kind[:60]} in protobuf cannot be read; send JSON, as `kubectl apply` does")
        return Body(json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(), document)
    try:
        document = json.loads(data.decode(), object_pairs_hook=_unique, parse_int=len, parse_float=len)
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        if "yaml" in media or "cbor" in media:
            return Body(data, unread="only JSON can be read; send that, as `kubectl apply` does")
        raise Refused(Code.MALFORMED, "the body is not valid JSON in UTF-8") from None
    _check_depth(document)
    return Body(data, document)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise Refused(Code.MALFORMED, "the body has the same key twice in one object")
    return found


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(_DEEPEST + 1):
        nested = [value for value in level if isinstance(value, dict | list)]
        if not nested:
            return
        level = [inner for value in nested for inner in (value.values() if isinstance(value, dict) else value)]
    raise _too_deep()


def _too_deep() -> Refused:
    return Refused(Code.MALFORMED, f"the body is nested more than {_DEEPEST} deep")
