"""Finds the values whose fields are named by something other than a JSON key: a pointer, a statement or a tag.

The write-back guard knows a null or a bare `***` only by its field's name, so these are given to it again as JSON.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, zip_longest
from typing import Any

from protocols.http.sliced_json import SlicedParser
from protocols.transport.large import SLICE, slices

# The keys that lead to a value, with arrays skipped, and the value.
Field = tuple[tuple[str, ...], Any]

# The words that programs write for a null in a format that has only text.
_NULLS = ("", "~", "null", "none", "nil", "undefined")
# The keys that name the field of a `value` beside them, as in a JSON patch or a tool that sets one field.
_NAMING = ("path", "field", "key", "name", "column", "property", "attribute")
_DEEPEST = 64
_KEPT_KEYS, _LONGEST_KEY = 6, 128
_SIGNS = (b"*", b"\\u002", b"null", b"none", b"nil", b"~", b"></", b"/>")
_DECODER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)
_BETWEEN = re.compile(r"[\s\x1e]*")
_NAME = r"(?<![\w-])([^\W\d][\w-]{0,63}+)"
_NULLED = re.compile(rf"""{_NAME}["'`\]]{{0,2}}[ \t]*+[:=][ \t]*+(?:(?:null|none|nil)\b|~[ \t\r]*$)""", re.I | re.M)
_QUOTED = re.compile(rf"""{_NAME}["'`\]]{{0,2}}[ \t]*+[:=][ \t]*+(?:'([^'\n]*+)'|"([^"\n]*+)")""")
_LINE = re.compile(rf"""^[ \t-]*+{_NAME}:[ \t]++([^"'\n][^\n]*+)""", re.MULTILINE)
_ELEMENT = re.compile(rf"<(?:[\w-]++:)?{_NAME}[^<>]*?(?:/>|>(?:<!\[CDATA\[([^<]*?)\]\]>|([^<]*+))</)")
_INSERT = re.compile(r"\b(insert|replace)\b[^();]{1,200}?(?:\(([^()]*+)\)\s*+)?\bvalues\s*+(?=\()", re.IGNORECASE)
_SET = re.compile(r"\b(?:update\b[^;=]{0,200}?\bset|key\s+update)\b", re.IGNORECASE)
_ASSIGNED = re.compile(rf"""{_NAME}["`\]]?\s*+=""")
_UPSERT = re.compile(r"\b(?:replace\s+into|do\s+update|on\s+duplicate)\b", re.IGNORECASE)
_SQL_TOKEN = re.compile(r"""'(?:[^']++|'')*+'|"[^"]*+"|[(),;]|[^\s(),;'"]++""")


def may_contain_fields(data: bytes) -> bool:
    """Whether the data has a star, or any spelling of a null."""
    return any(any(map(part.lower().__contains__, _SIGNS)) for part in slices(data, overlap=8))


def fields_in(data: bytes) -> list[Field]:
    """Finds the indirectly named fields in JSON or text, and every null."""
    if not may_contain_fields(data):
        return []
    text = data.decode(errors="replace")
    if (documents := parsed(text)) is None:
        return list(_in_text(text))
    found: list[Field] = []
    for path, value, renamed in _leaves(documents):
        if value is None or (renamed and isinstance(value, str)):
            found.append((path, value))
        if isinstance(value, str) and may_contain_fields(value.encode(errors="replace")):
            found += _in_text(value)
    return found


def paths_set_by(document: Any) -> set[tuple[str, ...]]:
    """The paths of the fields that a document sets to null or names indirectly, whatever their values."""
    paths = set()
    for path, value, renamed in _leaves(document):
        if value is None or renamed:
            paths.add(path)
        if isinstance(value, str):
            paths.update((found[1],) for found in _matches(_NULLED, value))
            if statement := next(_matches(_SET, value), None):
                paths.update((found[1],) for found in _matches(_ASSIGNED, value, statement.end()))
            paths.update(path for found in _matches(_INSERT, value) for path in _columns(found))
    return paths - {()}


def parsed(text: str) -> list[Any] | None:
    """Parses any number of JSON documents, without the values of their numbers. Returns None for other text."""
    documents, at, parser = [], 0, SlicedParser(_DECODER, text)
    try:
        while (gap := _BETWEEN.match(text, at)) and gap.end() < len(text):
            document, at = parser.value(gap.end())
            documents.append(document)
    except (ValueError, RecursionError):
        return None
    return documents


def walk(value: Any, path: tuple[str, ...] = ()) -> Iterator[Field]:
    """Every value at any depth, with the objects and arrays too."""
    todo = [(path, value)]
    while todo:
        path, value = field = todo.pop()
        yield field
        if isinstance(value, dict):
            todo += [((*path[-_DEEPEST:], key), inner) for key, inner in value.items()]
        elif isinstance(value, list):
            todo += [(path, inner) for inner in value]


def _leaves(document: Any) -> Iterator[tuple[tuple[str, ...], Any, bool]]:
    """Each scalar, with its path, and whether that path was given by a naming key beside it."""
    todo = [(tuple[str, ...](), document, False)]
    while todo:
        path, value, renamed = leaf = todo.pop()
        if isinstance(value, list):
            todo += [(path, inner, renamed) for inner in value]
        elif isinstance(value, dict):
            named = _name_of_value(value)
            for key, inner in value.items():
                own = (*path[-_DEEPEST:], key), inner, renamed
                todo.append((path_of(named), inner, True) if named is not None and key == "value" else own)
        else:
            yield leaf


def as_json(fields: Iterable[Field]) -> list[bytes]:
    """A document for each distinct field. Only the end of its path is kept, since each document repeats it."""

    def document(path: tuple[str, ...], value: Any) -> bytes:
        keys = [f"{{{json.dumps(key[:_LONGEST_KEY])}:" for key in path[-_KEPT_KEYS:]]
        return "".join((*keys, json.dumps(value), "}" * len(keys))).encode()

    return list(dict.fromkeys(document(*field) for field in fields))


def path_of(name: str) -> tuple[str, ...]:
    """Splits a JSON pointer, or a name such as `a[0][b]` or `a.b`, into keys."""
    if name.startswith("/"):
        steps = [step.replace("~1", "/").replace("~0", "~") for step in name.split("/")]
    else:
        steps = re.split(r"[.\[\]]", name)
    return tuple(step for step in steps if step not in ("", "-") and not step.isdigit())[-_DEEPEST:]


def from_text(name: str, value: str) -> Field:
    """Makes a field of a name and a value in a format that has no null of its own."""
    return path_of(name) or (name,), None if value.strip().lower() in _NULLS else value


def _name_of_value(parent: dict[str, Any]) -> str | None:
    if "value" not in parent or parent.get("op") == "test":
        return None
    return next((parent[key] for key in _NAMING if isinstance(parent.get(key), str)), None)


def _matches(pattern: re.Pattern[str], text: str, at: int = 0) -> Iterator[re.Match[str]]:
    """As `finditer`, but each call of `re` tries a bounded number of starts. A match may be of any length."""
    while len(text) - at > SLICE:
        if (near := _near(pattern).match(text, at)) and (found := pattern.match(text, near.end())):
            yield found
            at = found.end()
        else:
            at += SLICE
    yield from pattern.finditer(text, at)


@cache
def _near(pattern: re.Pattern[str]) -> re.Pattern[str]:
    return re.compile(f"(?s:.){{0,{SLICE}}}?(?={pattern.pattern})", pattern.flags)


def _in_text(text: str) -> Iterator[Field]:
    yield from (((found[1],), None) for found in _matches(_NULLED, text))
    for found in _matches(_ELEMENT, text):
        if (field := from_text(found[1], found[2] or found[3] or ""))[1] is None or "*" in field[1]:
            yield field
    for found in chain(_matches(_QUOTED, text), _matches(_LINE, text)) if "*" in text else ():
        if "*" in (value := found[found.lastindex or 0]):
            yield (found[1],), value.strip()
    yield from _inserted(text)


def _columns(insert: re.Match[str]) -> list[tuple[str, ...]]:
    return [path_of(name.strip(' \t\r\n"`[]')) for name in (insert[2] or "").split(",")]


def _inserted(text: str) -> Iterator[Field]:
    """The rows of SQL's INSERT. A null counts only where a row may replace another."""
    starts = list(_matches(_INSERT, text))
    replaces = bool(starts and any(_matches(_UPSERT, text)))
    for start, following in zip_longest(starts, starts[1:]):
        columns = _columns(start)
        depth = place = 0
        for found in _SQL_TOKEN.finditer(text, start.end(), following.start() if following else len(text)):
            token = found[0]
            depth += (token == "(") - (token == ")")
            if depth == 0 and token not in (")", ","):
                break
            place = place + (depth == 1 and token == ",") if depth else 0
            path = columns[place] if place < len(columns) else ()
            if token[0] in "'\"" and "*" in token:
                yield path, token[1:-1]
            elif replaces and token.lower() == "null":
                yield path, None
