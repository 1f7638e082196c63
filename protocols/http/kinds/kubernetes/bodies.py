"""Parses a request's body, which may be JSON or protobuf."""

import json
from dataclasses import dataclass
from typing import Any

from protocols.contract import Code, Malformed, Refused
from protocols.http.kinds.kubernetes import protobuf
from protocols.http.model import Request
from protocols.http.strict_json import MAX_DEPTH, InvalidJson, JsonLoader

# The API server's own limit is 3 MB.
LARGEST = 4 << 20
_LOADER = JsonLoader(
    parse_int=len,
    parse_float=len,
    parse_constant=float,
    allows_bom=False,
    messages={
        "duplicate": "the body has the same key twice in one object",
        "depth": f"the body is nested more than {MAX_DEPTH} deep",
    },
)


@dataclass(frozen=True)
class RequestBody:
    """A request's body, as far as it can be read."""

    # The text for rules and for the log. It is JSON, unless `unread` says why it is not.
    text: bytes = b""
    # The parsed JSON, without the values of its numbers, which nothing here looks at.
    document: Any = None
    unread: str | None = None


def read(request: Request) -> RequestBody:
    """Parses the body, which is still forwarded as it came. It blocks."""
    data, media = request.body, request.header("content-type").lower()
    if len(data) > LARGEST:
        raise Refused(Code.TOO_LARGE, f"the request is larger than the limit of {LARGEST} bytes")
    if not data:
        return RequestBody()
    if "protobuf" in media and data.startswith(protobuf.MAGIC):
        try:
            kind, document = protobuf.decode(data)
        except Malformed as error:
            raise Refused(Code.MALFORMED, f"the body is not valid protobuf: {error}") from None
        if document is None:
            why = f"a {kind[:60]} in protobuf cannot be read; send JSON, as `kubectl apply` does"
            return RequestBody(data, unread=why)
        return RequestBody(json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(), document)
    try:
        return RequestBody(data, _LOADER.load(data))
    except InvalidJson as error:
        if error.fault not in ("encoding", "syntax"):
            raise Refused(Code.MALFORMED, str(error)) from None
    if "yaml" in media or "cbor" in media:
        return RequestBody(data, unread="only JSON can be read; send that, as `kubectl apply` does")
    raise Refused(Code.MALFORMED, "the body is not valid JSON in UTF-8")
