"""JSON that is read so strictly, and written so faithfully, that the two sides cannot read it differently. No I/O."""

import heapq
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NoReturn

from protocols.contract import Malformed
from protocols.http.sliced_json import WINDOW, SlicedParser, as_dict
from protocols.transport.large import LARGE, gathered
from protocols.transport.pacing import batches

JsonObject = dict[str, Any]
Fault = Literal["encoding", "syntax", "constant", "duplicate", "depth", "size", "type"]

MAX_DEPTH = 200
# Each value takes about a hundred bytes once it is parsed, however short it was written.
MAX_VALUES = 1 << 20
# A text may have more if it takes this many characters for each, as vectors, logprobs and records do.
_ROOM_FOR_A_VALUE = 6
# No message quotes the data. `{0}` is the parser's error, or the constant.
_MESSAGES: Mapping[Fault, str] = {
    "encoding": "it is not UTF-8",
    "syntax": "{0}",
    "constant": "{0} is not a number",
    "duplicate": "an object has the same key twice",
    "depth": f"it is nested more than {MAX_DEPTH} deep",
    "size": f"it has more than {MAX_VALUES:,} values, and under {_ROOM_FOR_A_VALUE} characters for each",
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
    # A list of numbers under this key becomes a list of one `RawJson`, since nothing reads them.
    vector_key: str | None = None
    # The API's own wording, where it has one.
    messages: Mapping[Fault, str] = field(default_factory=dict)

    def load(self, data: bytes, errors: str = "strict") -> Any:
        """Raises InvalidJson. `errors` says what becomes of bytes that are not UTF-8, as in `bytes.decode`."""
        try:
            text = data.decode("utf-8-sig" if self.allows_bom else "utf-8", errors)
            value = _CountingParser(self, text).whole() if len(text) > WINDOW else self.decoder.decode(text)
        except InvalidJson:
            raise
        except RecursionError:
            self.refuse("depth")
        except ValueError as error:
            self.refuse("encoding" if isinstance(error, UnicodeError) else "syntax", error)
        if self.requires_object and not isinstance(value, dict):
            self.refuse("type")
        self.count(value)
        return value

    @cached_property
    def decoder(self) -> json.JSONDecoder:
        return json.JSONDecoder(
            object_pairs_hook=self._unique,
            parse_int=self.parse_int,
            parse_float=self.parse_float,
            parse_constant=self.parse_constant or (lambda word: self.refuse("constant", word)),
        )

    def count(self, value: object) -> int:
        """How many values there are in one, which must not be nested too deeply."""
        if not isinstance(value, dict | list):
            return 1
        level, count = [value], 0
        for _ in range(MAX_DEPTH + 1):
            count += len(level)
            if not (containers := [each for each in level if isinstance(each, dict | list)]):
                return count
            level = [inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)]
        return self.refuse("depth")

    def _unique(self, pairs: list[tuple[str, Any]]) -> JsonObject:
        if len(members := as_dict(pairs)) < len(pairs):
            self.refuse("duplicate")
        vector = members.get(self.vector_key) if self.vector_key else None
        if self.vector_key and isinstance(vector, list) and vector and all(type(x) in (RawJson, int) for x in vector):
            members[self.vector_key] = [RawJson(dumps(vector)[1:-1])]
        return members

    def refuse(self, fault: Fault, detail: object = None) -> NoReturn:
        raise InvalidJson(fault, self.messages.get(fault, _MESSAGES[fault]).format(detail)) from None


class _CountingParser(SlicedParser):
    """The parser of a large text, which stops as soon as that has too many values."""

    def __init__(self, loader: JsonLoader, text: str) -> None:
        super().__init__(loader.decoder, text)
        self._loader = loader
        self._count = 0

    def _seen(self, part: Any, end: int) -> None:
        self._count += self._loader.count(part)
        if self._count > max(MAX_VALUES, end // _ROOM_FOR_A_VALUE):
            self._loader.refuse("size")

    def _members(self, pairs: list[tuple[str, Any]]) -> Any:
        members, key = super()._members(pairs), self._loader.vector_key
        self._count -= sum(len(value) - 1 for name, value in pairs if name == key and members[name] is not value)
        return members


def dumps(value: object) -> str:
    """Writes a value on one line, with each number as it was read."""
    parts: list[str] = []
    _write(value, parts, False, json.encoder.encode_basestring)
    return "".join(parts)


def _write(value: object, parts: list[str], sort_keys: bool, quoted: Callable[[str], str]) -> None:
    if isinstance(value, RawJson | NumberText):
        parts.append(value.text if isinstance(value, RawJson) else value)
    elif isinstance(value, str) and len(value) <= LARGE:
        parts.append(quoted(value))
    elif isinstance(value, str):
        parts += ['"', *(quoted(value[at : at + LARGE])[1:-1] for at in range(0, len(value), LARGE)), '"']
    elif isinstance(value, dict) and value:
        for number, key in enumerate(sorted_keys(value) if sort_keys else value):
            parts.append("," if number else "{")
            _write(key, parts, sort_keys, quoted)
            parts.append(":")
            _write(value[key], parts, sort_keys, quoted)
        parts.append("}")
    elif isinstance(value, list) and value:
        for number, each in enumerate(value):
            parts.append("," if number else "[")
            _write(each, parts, sort_keys, quoted)
        parts.append("]")
    else:
        parts.append(json.dumps(value))


def sorted_keys(members: JsonObject) -> Iterable[str]:
    return sorted(members) if len(members) <= 1000 else heapq.merge(*[sorted(some) for some in batches(members)])


def dump(value: object, *, sort_keys: bool = False, ensure_ascii: bool = False) -> bytes:
    """Writes a value in UTF-8. Half of a surrogate pair, which UTF-8 cannot express, stays an escape."""
    parts: list[str] = []
    _write(
        value,
        parts,
        sort_keys,
        json.encoder.encode_basestring_ascii if ensure_ascii else json.encoder.encode_basestring,
    )
    return gathered("".join(some).encode(errors="backslashreplace") for some in batches(parts, 32))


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
