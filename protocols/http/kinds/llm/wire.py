"""How the JSON of a prompt or a response is read. Models write `-Infinity` in log probabilities, so it is allowed."""

from protocols.http.strict_json import JsonLoader, RawJson

_NOT_JSON = "it is not JSON in UTF-8"
load = JsonLoader(
    parse_int=int,
    parse_constant=RawJson,
    requires_object=True,
    messages={"encoding": _NOT_JSON, "syntax": _NOT_JSON, "duplicate": "a key is given twice"},
).load
