"""The parts that a request is parsed into, before the mappings of their indices are known."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from protocols.http.strict_json import JsonObject, all_objects

# Keys of a response, as in a `JsonPlace`.
Path = tuple[str, ...]
# Where a value is in the request: an object, and a key of it.
Slot = tuple[JsonObject, str]


@dataclass(frozen=True)
class FieldUse:
    """One use of a field by a request. The field's name may have `*` in it."""

    field: str
    # `equal`: compared whole with constants. `probed`: any other condition. `shown`: its values are at `paths`.
    # `fetched`: they are under its own name, below `paths`. `exposed`: they come out where no mask can follow them.
    how: Literal["equal", "probed", "exposed", "shown", "fetched"]
    what: str = ""
    slot: Slot | None = None
    paths: tuple[Path, ...] = ()
    # The value shown is cut or computed from the field's, so a partial mask on it could reveal more than is meant.
    altered: bool = False


@dataclass(frozen=True)
class DocumentLookup:
    """A query's lookup of its values in a field of a document, which may be in another index."""

    index: str
    path: str
    compared_with: str = ""


@dataclass(frozen=True)
class DocumentChange:
    """A change to one document, or to all that a query finds."""

    # `replace` may take the place of a whole document, `merge` sets only its keys, and `create` replaces nothing.
    how: Literal["replace", "merge", "create", "script", "delete"]
    # The document or the script, either parsed or as the bytes that came.
    source: Any = None
    id: Any = None


@dataclass
class RequestPart:
    """What a request does with one expression of indices."""

    indices: str
    verbs: set[str]
    wildcards: str = "open"
    # Whether documents may come back, and not just figures and the fields that it uses.
    sources: bool = True
    uses: list[FieldUse] = field(default_factory=list)
    lookups: list[DocumentLookup] = field(default_factory=list)
    # Paths in the source at and below which all text comes back as terms.
    from_source: list[str] = field(default_factory=list)
    # The features that could read any field of these indices, and return it in any form.
    blind: list[str] = field(default_factory=list)
    # Values that could contain a guess at any field, so the log does not keep them if any field is masked.
    unreadable: list[Slot] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    # The paths whose nested documents may come back as hits, with sources that start below them.
    nested: set[str] = field(default_factory=set)
    # Where aggregations put counts. None once their names could make a path mean two things.
    counts: list[Path] | None = field(default_factory=list)
    # Aliases that it takes away from these indices.
    unaliased: list[str] = field(default_factory=list)
    changes: list[DocumentChange] = field(default_factory=list)

    def doubt(self, what: str, slot: Slot | None = None) -> None:
        self.doubts.append(what[:120])
        self.unreadable += [slot] if slot else []

    def could_read_all(self, what: str, slot: Slot | None = None) -> None:
        self.blind.append(what)
        self.unreadable += [slot] if slot else []

    def use(self, name: Any, how: Literal["equal", "probed", "exposed"], what: str, slot: Slot | None = None) -> None:
        self.uses.append(FieldUse(self.name(name), how, what, slot))

    def name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self.doubt("a name that is not a string")
        return "*"

    def object(self, value: Any, what: str, known: Collection[str] | None = None) -> JsonObject:
        if not isinstance(value, dict):
            self.doubt(f"{what} that is not an object")
            return {}
        for key in [key for key in value if known is not None and key not in known]:
            self.doubt(f"`{key}` in {what}", (value, key))
        return value

    def members(self, value: Any, what: str) -> Iterator[tuple[str, Any]]:
        """The members of an object, or of each object in a list."""
        return (member for each in listed(value) for member in self.object(each, what).items())

    def scripts_in(self, value: Any) -> None:
        """Notes the scripts at any depth of options whose keys are the API's own."""
        for parent, key in slots(value):
            if key.strip("_") == "script" or key.endswith("_script"):
                self.could_read_all("a script", (parent, key))


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def listed(value: Any) -> list[Any]:
    """Makes a list of a value, since the API takes a single item wherever it takes a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def slots(value: Any) -> Iterator[Slot]:
    return ((each, key) for each in all_objects(value) for key in each)


def path_of(name: str) -> Path:
    """A field's name as a `JsonPlace` path. Non-ASCII becomes a wildcard, since the response may spell it otherwise."""
    return tuple(re.sub(r"[^ -~]+", "*", name).lower().replace("[", "[[]").replace("?", "[?]").split("."))
