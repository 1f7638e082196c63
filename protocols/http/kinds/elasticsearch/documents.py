"""JSON from a client, read so strictly that the target cannot read it differently."""

import codecs
import json
import re

from protocols.contract import Code, Refused
from protocols.http.strict_json import MAX_DEPTH, InvalidJson, JsonLoader, JsonObject, NumberText

_LOADER = JsonLoader(
    parse_int=NumberText,
    parse_float=NumberText,
    requires_object=True,
    messages={
        "encoding": "the body is not valid JSON: it is not UTF-8",
        "syntax": "the body is not valid JSON: {0.msg}",
        "constant": "the body is not valid JSON: it has {0}",
        "duplicate": "the JSON has the same key twice in one object",
        "depth": f"the JSON is nested more than {MAX_DEPTH} deep",
        "type": "the body, or a line of it, is not a JSON object",
    },
)
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_BETWEEN = re.compile(r"[\s,]*")


def load(data: bytes) -> JsonObject:
    """An empty body is an empty object."""
    data = data.rstrip(b" \t\r\n")
    try:
        return _LOADER.load(data) if data not in (b"", codecs.BOM_UTF8) else {}
    except InvalidJson as error:
        raise Refused(Code.MALFORMED, str(error)) from None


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
