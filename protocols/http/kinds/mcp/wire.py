"""JSON-RPC messages, with no I/O. What is read is written afresh, so the two sides cannot read one differently."""

import asyncio
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from protocols.contract import Code, Refused

T = TypeVar("T")
Json = dict[str, Any]

MAX_DEPTH = 200
MAX_BATCH = 100
LONGEST_ID = 256
# So much of each end of a message is enough to find its id.
ENDS = 2048
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
# Outside the range that JSON-RPC keeps for itself and for MCP.
REFUSED, HELD = -31403, -31202
_CODES = {
    Code.NOT_JSON: -32700,
    **dict.fromkeys((Code.MALFORMED, Code.TOO_LARGE, Code.NOT_FOUND), -32600),
    Code.MISMATCH: -32020,
    Code.HELD: HELD,
    **dict.fromkeys((Code.FAULT, Code.TARGET_LOST, Code.UNREACHABLE, Code.UNMASKABLE, Code.TLS), -32603),
}
_LARGE = 1 << 18
_SCALAR = rb'(?:"(?:[^"\\]|\\.)*+"|[-+.\w]++)'
_MEMBER = rb"\s*+%b\s*+:\s*+%b\s*+" % (_SCALAR, _SCALAR)
_ID = rb'\s*+"id"\s*+:\s*+(%b)\s*+' % _SCALAR
_ID_FIRST = re.compile(rb"(?:\xef\xbb\xbf)?\s*+\{(?:%b,)*?%b[,}]" % (_MEMBER, _ID))
_ID_LAST = re.compile(rb"[,{]%b(?:,%b)*\}\s*\Z" % (_ID, _MEMBER))


@dataclass(frozen=True, slots=True)
class Number:
    written: str


@dataclass(frozen=True)
class Message:
    body: Json

    @property
    def method(self) -> str:
        """Empty for a response."""
        return str(self.body.get("method", ""))

    @property
    def id(self) -> object:
        return self.body.get("id")

    @property
    def is_request(self) -> bool:
        return bool(self.method) and self.id is not None

    @property
    def params(self) -> Json:
        return part(self.body, "params")

    @property
    def meta(self) -> Json:
        return part(self.params, "_meta")

    @property
    def version(self) -> object:
        """Only the revisions that have no handshake say it in each message."""
        return self.meta.get(VERSION_KEY)


def part(value: object, *keys: str) -> Json:
    """The object at these keys, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return found


def _no_constant(word: str) -> None:
    raise ValueError(f"{word} is not a number")


def load(data: bytes) -> Any:
    """Raises ValueError, whose text quotes none of the data."""
    too_deep = ValueError(f"it is nested more than {MAX_DEPTH} deep")
    try:
        text = data.decode("utf-8-sig")
        value = json.loads(
            text, object_pairs_hook=_unique, parse_int=Number, parse_float=Number, parse_constant=_no_constant
        )
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8") from None
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (holders := [each for each in level if isinstance(each, dict | list)]):
            return value
        level = [inner for each in holders for inner in (each.values() if isinstance(each, dict) else each)]
    raise too_deep


def dump(value: object, *, ordered: bool = False) -> bytes:
    """On one line. Half of a surrogate pair stays an escape."""
    return _written(value, ordered).encode(errors="backslashreplace")


def _written(value: object, ordered: bool) -> str:
    if isinstance(value, str):
        return json.encoder.encode_basestring(value)
    if isinstance(value, Number):
        return value.written
    if isinstance(value, dict):
        keys = sorted(value) if ordered else value
        return "{" + ",".join([f"{_written(key, False)}:{_written(value[key], ordered)}" for key in keys]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([_written(each, ordered) for each in value]) + "]"
    return json.dumps(value)


async def aside(size: int, work: Callable[[], T]) -> T:
    """Work on a large message must not hold up other sessions."""
    return await asyncio.to_thread(work) if size > _LARGE else work()


def messages(data: bytes) -> tuple[list[Message], bool]:
    """From a client, and whether they came as a batch."""
    try:
        value = load(data)
    except ValueError as error:
        raise Refused(Code.NOT_JSON, f"the message is not valid JSON: {error}") from None
    if not isinstance(value, list):
        return [_checked(value)], False
    if not 0 < len(value) <= MAX_BATCH:
        raise Refused(Code.MALFORMED, f"a batch must have 1 to {MAX_BATCH} messages")
    batch = [_checked(each) for each in value]
    if any(message.method == "initialize" or message.version is not None for message in batch):
        raise Refused(
            Code.MALFORMED, "a batch may not hold `initialize`, and only revisions with a handshake have them"
        )
    return batch, True


def _checked(body: object) -> Message:
    if not isinstance(body, dict) or body.get("jsonrpc") != "2.0":
        raise Refused(Code.MALFORMED, 'a message must be an object with "jsonrpc": "2.0"')
    keys = body.keys() - {"jsonrpc", "id"}
    if keys not in ({"method"}, {"method", "params"}, {"result"}, {"error"}):
        raise Refused(Code.MALFORMED, "a message has a method and its params, or a result, or an error, and no more")
    if "method" in keys and not (isinstance(body["method"], str) and re.fullmatch(r"[!-~]{1,200}", body["method"])):
        raise Refused(Code.MALFORMED, "the method must be a name of 1 to 200 visible ASCII characters")
    if not isinstance(body.get("params"), dict | None):
        raise Refused(Code.MALFORMED, "params must be an object")
    if "id" in body and "error" not in keys and not is_id(body["id"]):
        raise Refused(Code.MALFORMED, f"an id must be a string or a whole number, of up to {LONGEST_ID} characters")
    return Message(body)


def is_id(value: object) -> bool:
    if isinstance(value, Number):
        return len(value.written) <= LONGEST_ID and value.written.lstrip("-").isdigit()
    return isinstance(value, str) and len(value) <= LONGEST_ID


def id_in(start: bytes, end: bytes) -> object:
    """Of a message that cannot be read whole. Only one of its members is ever large, so the id is near an end."""
    found = _ID_FIRST.match(start[:ENDS]) or _ID_LAST.search(end[-ENDS:])
    try:
        value = load(found[1]) if found else None
    except ValueError:
        return None
    return value if is_id(value) else None


def failure(request_id: object, refusal: Refused) -> bytes:
    error = {"code": _CODES.get(refusal.code, REFUSED), "message": f"bastion: {refusal}"}
    return dump({"jsonrpc": "2.0", "id": request_id, "error": {**error, "data": {"reason": refusal.code}}})
