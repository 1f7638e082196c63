"""JSON from a client, read so strictly that the target cannot read it differently."""

import json
import re
from typing import Any, NoReturn

from protocols.contract import Code, Refused

MAX_DEPTH = 200
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_BETWEEN = re.compile(r"[\s,]*")


class Number(str):
    """As it was written."""


def load(data: bytes) -> dict[str, Any]:
    """No bytes are an empty object."""
    try:
        text = data.decode("utf-8-sig").strip(" \t\r\n") or "{}"
        value = json.loads(text, object_pairs_hook=_unique, parse_int=Number, parse_float=Number, parse_constant=_no)
    except ValueError as error:
        raise Refused(
            Code.MALFORMED, f"the body is not valid JSON: {getattr(error, 'msg', 'it is not UTF-8')}"
        ) from None
    except RecursionError:
        raise _too_deep() from None
    if not isinstance(value, dict):
        raise Refused(Code.MALFORMED, "the body, or a line of it, is not a JSON object")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        inside = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        if not (level := [item for item in inside if isinstance(item, dict | list)]):
            return value
    raise _too_deep()


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise Refused(Code.MALFORMED, "the JSON has the same key twice in one object")
    return value


def _no(word: str) -> NoReturn:
    raise Refused(Code.MALFORMED, f"the body is not valid JSON: it has {word}")


def _too_deep() -> Refused:
    return Refused(Code.MALFORMED, f"the JSON is nested more than {MAX_DEPTH} deep")


def dump(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join([f"{json.dumps(key)}:{dump(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([dump(item) for item in value]) + "]"
    return value if isinstance(value, Number) else json.dumps(value)


def responses(answer: bytes) -> tuple[bytes, list[bytes], bytes] | None:
    """The answer to several searches, cut into its start, each response and its end. None if it is anything else."""
    text = answer.decode(errors="surrogateescape")
    if not (start := re.match(r'\s*\{\s*(?:"took"\s*:\s*[0-9]+\s*,\s*)?"responses"\s*:\s*\[', text)):
        return None
    at, found = start.end(), []
    try:
        while (gap := _BETWEEN.match(text, at)) and text.startswith("{", gap.end()):
            at = _DECODER.raw_decode(text, gap.end())[1]
            found.append(text[gap.end() : at].encode(errors="surrogateescape"))
    except (ValueError, RecursionError):
        return None
    return (start[0].encode(), found, text[at:].encode()) if re.fullmatch(r"\s*\]\s*\}\s*", text[at:]) else None
