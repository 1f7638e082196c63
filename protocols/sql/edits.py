"""Limits on edits of JSON in place. One may replace a masked key, but its effect inside one would reveal the value."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from protocols.sql.stored import Part
from protocols.sql.values import may_be_index

Keys = tuple[str, ...]
REFUSAL = (
    "an edit in place may replace or remove a masked key of {}, but not reach inside one, and its path must be plain "
    "keys. Set the masked key as a whole"
)
# The first is how PostgreSQL writes an array of keys, and the second is a step of a MySQL path.
_ARRAY = re.compile(r'\{ *(?:[\w-]+|"[\w .@-]+")(?: *, *(?:[\w-]+|"[\w .@-]+"))* *\}')
_STEP = re.compile(r'\.([A-Za-z_]\w*)|\."([^"\\]+)"|\[(\d+)\]', re.ASCII)
_ONE_KEY = re.compile(r"[\w @-]*")


@dataclass(frozen=True)
class MaskedKeys:
    """The keys that are masked in one JSON column."""

    # Paths from the top of a document, and then the keys that are masked at any depth.
    paths: tuple[Keys, ...]
    anywhere: Keys

    def enclose(self, keys: Sequence[str]) -> bool:
        """Whether these keys lead to a place inside a masked one."""
        # A key that could not be decoded could be any key.
        above = [None if "\ufffd" in key else key.lower() for key in keys[:-1]]
        if any(key is None or fnmatchcase(key, pattern) for key in above for pattern in self.anywhere):
            return True
        rests = set(self.paths)
        for key in above:
            matched = {path[1:] for path in rests if key is None or fnmatchcase(key, path[0])}
            if () in matched:
                return True
            # Masks skip arrays, and a number may be an index.
            rests = matched | (rests if key is None or may_be_index(key) else set())
        return False


@dataclass(frozen=True)
class PendingEdit:
    """An edit whose path, or whose patch, is known only once the statement's values are."""

    column: str
    masked: MaskedKeys
    given: Literal["path", "patch"]
    parts: frozenset[Part]
    # The kinds that it needs `filter` for, if it turns out to reach inside a masked key.
    kinds: frozenset[str]
    filterable: bool

    def is_allowed(self, values: Sequence[bytes | None]) -> bool:
        if len(values) != len(self.parts) or not values:
            return False
        texts = [value.decode(errors="replace") for value in values if value is not None]
        if len(values) > 1:
            # The values are the keys of an array, in an order that is not known.
            may_be_inside = self.masked.enclose(["\ufffd"] * len(values))
            return self.given == "path" and not may_be_inside and all(map(_ONE_KEY.fullmatch, texts))
        paths_in = _paths_in if self.given == "patch" else lambda text: [path_of(text, one=True)]
        try:
            paths = [keys for text in texts for keys in paths_in(text)]
        except (ValueError, RecursionError):
            return False
        return all(keys is not None and not self.masked.enclose(keys) for keys in paths)


def object_keys(text: str | None) -> Keys | None:
    """The keys of a JSON object that is written out. None for any other text."""
    try:
        document = json.loads(text or "")
    except (ValueError, RecursionError):
        return None
    return tuple(document) if isinstance(document, dict) else None


def path_of(text: str, *, one: bool = False) -> Keys | None:
    """Returns a path's keys, or None unless they are plain. With `one`, the text may also be a single key."""
    if _ARRAY.fullmatch(text):
        return tuple(key.strip().strip('"') for key in text[1:-1].split(","))
    if text[:1] == "$" and text[1:] and not _STEP.sub("", text[1:]):
        return tuple("".join(step) for step in _STEP.findall(text))
    return (text,) if one and _ONE_KEY.fullmatch(text) else None


def _paths_in(patch: str) -> Iterator[Keys]:
    pending: list[tuple[Keys, object]] = [((), json.loads(patch, object_pairs_hook=tuple))]
    while pending:
        keys, value = pending.pop()
        yield keys
        if isinstance(value, tuple):
            pending += [((*keys, key), inner) for key, inner in value]
