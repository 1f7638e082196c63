"""Finds the fields of some indices that contain masked values, by their names or because a mapping copies them."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from protocols.contract import FieldMasks
from protocols.http.kinds.elasticsearch.indices import Indices
from protocols.http.kinds.elasticsearch.parts import Path, listed, words
from protocols.http.strict_json import JsonObject

Kinds = frozenset[str]

# In these types a term is the whole value. In text it is a word or less, and for an address or a date, maybe a range.
_WHOLE = words("keyword long integer short byte unsigned_long boolean")
# In these types one field contains the values of all the keys below it.
_FLAT = words("flat_object flattened")
_OBJECTS = words("object nested passthrough")
# Fields that the server makes below another, by its type or an option, and that no mapping lists.
_UNLISTED = {
    "index_prefixes": "_index_prefix",
    "index_phrases": "_index_phrase",
    "search_as_you_type": "_2gram _3gram _4gram _index_prefix",
    "flat_object": "_value _valueandpath",
    "flattened": "_keyed",
}
_METADATA = words("_id _index _score _doc _shard_doc _seq_no _primary_term _version _routing _name _none_ _tier")


def tails(fields: Iterable[tuple[str, str]], scopes: Sequence[str]) -> list[tuple[Path, str]]:
    """Reads masks as the gate does: each is the end of a path, after a first part that may be the index."""
    split = ((tuple(name.split(".")), kind) for name, kind in fields)
    lower = [scope.lower() for scope in (*scopes, "")]
    return [(path[any(fnmatchcase(scope, path[0]) for scope in lower) :], kind) for path, kind in split]


def _ends(path: Path, tail: Path) -> bool:
    return len(path) >= len(tail) and all(map(fnmatchcase, path[len(path) - len(tail) :], tail))


def _prefixes(name: str) -> list[Path]:
    path = tuple(name.split("."))
    return [path[:length] for length in range(1, len(path) + 1)]


class IndexSchema:
    """The merged mappings of some indices, in which a field that is masked in one index is masked in all."""

    def __init__(self, indices: Indices, fields: FieldMasks) -> None:
        self.fields = fields
        self._tails = tails(fields.masked, indices.scopes)
        self._subjects = tails(((name, name) for name in fields.subjects), indices.scopes)
        self._all = frozenset(kind for _, kind in self._tails)
        self._types: dict[str, set[str]] = {}
        # The aliases and copies, as source and destination; and the fields that a script could fill with any value.
        self._flows: set[tuple[str, str]] = set()
        self._scripted: set[str] = set()
        self._open = indices.doubt is not None
        self._given: dict[Path, Kinds] = {}
        for mapping in indices.mappings if self._tails else ():
            self._read(mapping, "")
        for name, types in self._types.items():
            if types - _OBJECTS:
                self._give(name, frozenset(kind for rest, kind in self.inside(name) if rest))
        # A mask that names the index may be for a field that no document has had yet.
        named = frozenset(kind for _, kind in set(self._tails) - set(tails(fields.masked, ())))
        self.contained = self._all if self._open else named.union(*map(self._own, self._types))
        for name in self._scripted:
            self._give(name, self.contained)
        # Two rounds are enough, since a copy may have an alias, and neither goes further.
        for source, destination in [*self._flows] * 2:
            self._give(destination, self.kinds(source))

    def _give(self, name: str, kinds: Kinds) -> None:
        if kinds:
            path = tuple(name.split("."))
            self._given[path] = self._given.get(path, frozenset()) | kinds

    def _read(self, mapping: JsonObject, name: str) -> None:
        kind = mapping.get("type", "object")
        # A source may contain keys that the mapping does not list.
        self._open |= kind in _FLAT or "false" in (str(mapping.get(key)).lower() for key in ("dynamic", "enabled"))
        if kind == "alias":
            self._flows.add((mapping["path"].lower(), name))
        if "script" in mapping or kind in ("lookup", "derived", "percolator"):
            self._scripted.add(name)
        self._flows.update((name, other.lower()) for other in listed(mapping.get("copy_to")))
        if name:
            self._types.setdefault(name, set()).add("text" if "normalizer" in mapping else kind)
        for unlisted in " ".join(_UNLISTED.get(key, "") for key in (kind, *mapping)).split():
            self._types[f"{name}.{unlisted}"] = {"text"}
        for key in ("properties", "fields", "runtime", "derived"):
            for child, inner in mapping.get(key, {}).items():
                self._read(inner if isinstance(inner, dict) else {}, f"{name}.{child}".lower().removeprefix("."))

    def _own(self, name: str) -> Kinds:
        prefixes = _prefixes(name)
        named = frozenset(kind for tail, kind in self._tails if any(_ends(path, tail) for path in prefixes))
        return named.union(*(self._given.get(path, ()) for path in prefixes))

    def kinds(self, name: str, *, equal: bool = False) -> Kinds:
        """The kinds that a field may contain. Only a test for equality keeps to one key of a flat object."""
        name = name.lower()
        above = [".".join(path) for path in _prefixes(name)]
        if any(self._types.get(each, set()) & _FLAT for each in above):
            keyed = equal and name not in self._types and "._" not in name
            return self._own(name) if keyed else self._all
        if name.startswith("_") and name not in _METADATA and name not in self._types:
            return self.contained
        return self._own(name)

    def in_source(self, name: str) -> Kinds:
        """The kinds in all that a source has at this path, which may be an object."""
        leaf = self._types.get(name.lower(), _OBJECTS).isdisjoint(_OBJECTS)
        return self.kinds(name) if leaf else self.contained | self.kinds(name)

    def overwritten(self, name: str) -> Kinds:
        """The kinds in all that a value at this path would replace, which may be an object."""
        below = [each for each in self._types if each.startswith(f"{name.lower()}.")]
        return self._own(name.lower()).union((kind for _, kind in self.inside(name)), *map(self._own, below))

    def inside(self, name: str) -> list[tuple[Path, str]]:
        """The rest of each mask that begins in this path. The rest is empty if the mask ends there."""
        path = tuple(name.lower().split("."))
        cuts = ((tail, cut, kind) for tail, kind in self._tails for cut in range(1, len(tail)))
        left = [(tail[cut:], kind) for tail, cut, kind in cuts if _ends(path, tail[:cut])]
        return left + [((), kind) for tail, kind in self._tails if any(_ends(p, tail) for p in _prefixes(name.lower()))]

    def matching(self, pattern: str) -> list[str]:
        pattern = pattern.lower()
        if "*" not in pattern:
            return [pattern]
        glob = pattern.replace("[", "[[]").replace("?", "[?]")
        return sorted(name for name in (*self._types, "_id") if fnmatchcase(name, glob))

    def is_whole(self, name: str) -> bool:
        name = name.lower()
        types = self._types.get(name, set())
        if not types:
            # The field is in no document yet, or is the key of a flat object, or is one that the server derives.
            above = set[str]().union(*(self._types.get(".".join(path), ()) for path in _prefixes(name)))
            return name == "_id" or (above <= _OBJECTS | _FLAT and "._" not in f".{name}")
        if "alias" in types:
            sources = (self._types.get(source, set()) for source, alias in self._flows if alias == name)
            types = (types - {"alias"}).union(*sources)
        return types <= _WHOLE and name not in self._scripted

    def whole_beside(self, name: str) -> str | None:
        return min((each for each in self._types if each.startswith(f"{name}.") and self.is_whole(each)), default=None)

    def subject(self, name: str) -> str | None:
        path = tuple(re.sub(r"\.(keyword|raw)$", "", name.lower()).split("."))
        return next((subject for tail, subject in self._subjects if _ends(path, tail)), None)
