"""How a handler describes the data in a result or a write, so that the gate can mask it."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from protocols.contract.tables import TableUse

# One column's values as text, with None for NULL.
Cells = Sequence[bytes | None]


@dataclass(frozen=True)
class FieldMasks:
    """The field masks in force, as a handler needs them to follow a column through a statement."""

    # Each a lower-case pattern as in the policy (`[schema.]table.column[.key...]`, parts may be globs) and its kind.
    masked: tuple[tuple[str, str], ...] = ()
    searchable: frozenset[str] = frozenset()
    # Kinds that this user may use in any way. They are still followed, since the recording masks them.
    revealed: frozenset[str] = frozenset()
    # Functions that the operator vouches for, as `name` or `schema.name`, which may be globs.
    harmless: tuple[str, ...] = ()
    # The fields that identify a person, written like the masked ones. They limit nothing.
    subjects: tuple[str, ...] = ()
    # For each column that was a subject field under an earlier name: a pattern for its present name, and that field.
    renamed_subjects: tuple[tuple[str, str], ...] = ()
    # Returns the masks that it is given, with a field added for each listed column that these tables have renamed.
    follow_renames: "RenameFollower | None" = field(default=None, compare=False, repr=False)


RenameFollower = Callable[[FieldMasks, Collection[TableUse]], Awaitable[FieldMasks]]


@dataclass(frozen=True)
class Column:
    """One column of a result."""

    name: str = ""
    # The kinds of the masked fields that it comes from.
    kinds: frozenset[str] = frozenset()
    # It is computed from them, so that even its length, or its being NULL, could tell something.
    derived: bool = False
    # For a JSON column that is masked only in places: each path of keys (globs; arrays are skipped) and its kind.
    paths: tuple[tuple[tuple[str, ...], str], ...] = ()
    # What its values are on the wire. Detectors read all but `other`. A masked field that is neither text nor JSON is
    # NULL. Stars are valid inside an `array`, so only a `nested` value is NULL too when a detector finds something.
    form: Literal["text", "json", "array", "nested", "other"] = "text"
    # The subject field that it is an unaltered copy of.
    subject: str | None = None
    # For JSON that holds some of `FieldMasks.subjects`: the last keys that lead to each, joined by dots, and its name.
    subject_keys: tuple[tuple[str, str], ...] = ()
    # The names of the stored columns that it comes from, as far as they are known.
    origins: frozenset[str] = frozenset()


@dataclass(frozen=True)
class JsonPlace:
    """A part of a JSON body that a handler knows to contain a kind, whatever its key: a sort value, say."""

    # Keys from the top, in lower case and split at dots, with arrays skipped. Each may be a glob, and a first
    # of `**` is any number of them.
    path: tuple[str, ...]
    kind: str
    # The JSON that replaces each string there, where stars would not be valid.
    stand_in: bytes | None = None


@dataclass(frozen=True)
class JsonLayout:
    """What a handler knows of a JSON body."""

    # The indices, collections or tools that it is from. A mask's field may begin with any of them.
    scopes: tuple[str, ...] = ()
    places: tuple[JsonPlace, ...] = ()
    # Paths, written like a place's, that are the protocol's own and must stay as they are: ids and signatures.
    spared: tuple[tuple[str, ...], ...] = ()
