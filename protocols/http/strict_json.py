"""JSON that is read so strictly, and written so faithfully, that the two sides cannot read it differently. No I/O."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from protocols.contract import Malformed

JsonObject = dict[str, Any]
Fault = Literal["encoding", "syntax", "constant", "duplicate", "depth", "type"]

MAX_DEPTH = 200
# No message quotes the data. `{0}` is the parser's error, or the constant.
_MESSAGES: Mapping[Fault, str] = {
    "encoding": "it is not UTF-8",
    "syntax": "{0}",
    "constant": "{0} is not a number",
    "duplicate": "an object has the same key twice",
    "depth": f"it is nested more than {MAX_DEPTH} deep",
    "type": "it is not a JSON object",
}


@dataclass(frozen=True, slots=True)
class RawJson:
    """JSON that is already written, such as a number whose spelling must be kept."""

    text: str


class NumberText(str):
    """A number as it was written, for an API that takes a number wherever it takes a string."""


class InvalidJson(Malformed):
    """JSON that a `JsonLoader` refuses."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


@dataclass(frozen=True)
class JsonLoader:
    """A JSON parser, set up for one API. It always refuses repeated keys and deep nesting."""

    parse_int: Callable[[str], object] = RawJson
    parse_float: Callable[[str], object] = RawJson
    # For NaN and the infinities, which are refused without it.
    parse_constant: Callable[[str], object] | None = None
    allows_bom: bool = True
    requires_object: bool = False
    # The API's own wording, where it has one.
    messages: Mapping[Fault, str] = field(default_factory=dict)

    def load(self, data: bytes, errors: str = "strict") -> Any:
        """Raises InvalidJson. `errors` says what becomes of bytes that are not UTF-8, as in `bytes.decode`."""
        try:
            value = json.loads(
                data.decode("utf-8-sig" if self.allows_bom else "utf-8", errors),
                object_pairs_hook=self._unique,
                parse_int=self.parse_int,
                parse_float=self.parse_float,
                parse_constant=self.parse_constant or (lambda word: self._refuse("constant", word)),
            )
        except InvalidJson:
            raise
        except RecursionError:
            self._refuse("depth")
        except ValueError as error:
            self._refuse("encoding" if isinstance(error, UnicodeError) else "syntax", error)
        if self.requires_object and not isinstance(value, dict):
            self._refuse("type")
        level = [value]
        for _ in range(MAX_DEPTH + 1):
            if not (containers := [each for each in level if isinstance(each, dict | list)]):
                return value
            level = [inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)]
        return self._refuse("depth")

    def _unique(self, pairs: list[tuple[str, Any]]) -> JsonObject:
        if len(members := dict(pairs)) < len(pairs):
            self._refuse("duplicate")
        return members

    def _refuse(self, fault: Fault, detail: object = None) -> NoReturn:
        raise InvalidJson(fault, self.messages.get(fault, _MESSAGES[fault]).format(detail)) from None


def dumps(value: object, sort_keys: bool = False, ensure_ascii: bool = False) -> str:
    """Writes a value on one line, with each number as it was read."""
    if isinstance(value, RawJson | NumberText):
        return value.text if isinstance(value, RawJson) else value
    if isinstance(value, str):
        return json.encoder.encode_basestring_ascii(value) if ensure_ascii else json.encoder.encode_basestring(value)
    if isinstance(value, dict):
        keys = sorted(value) if sort_keys else value
        members = [f"{dumps(key, False, ensure_ascii)}:{dumps(value[key], sort_keys, ensure_ascii)}" for key in keys]
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join([dumps(each, sort_keys, ensure_ascii) for each in value]) + "]"
    return json.dumps(value)


def dump(value: object, *, sort_keys: bool = False, ensure_ascii: bool = False) -> bytes:
    """Writes a value in UTF-8. Half of a surrogate pair, which UTF-8 cannot express, stays an escape."""
    return dumps(value, sort_keys, ensure_ascii).encode(errors="backslashreplace")


def object_at(value: object, *keys: str) -> JsonObject:
    """The object that these keys lead to, or an empty one."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[JsonObject]:
    """The elements that are objects, if the value is an array."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def all_objects(value: object) -> Iterator[JsonObject]:
    """The objects at any depth."""
    todo = [value]
    while todo:
        if isinstance(each := todo.pop(), dict):
            yield each
            todo += each.values()
        elif isinstance(each, list):
            todo += each
