"""What lineage needs to know of a database."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import ClassVar, Literal, Protocol

from protocols.contract import RoughType, ValueType
from protocols.sql.ir import Callee, Cascade, Expression, Name, Query
from protocols.sql.programs import Program

NOT_HARMLESS = (
    "is not known to be harmless. Built-in functions that neither reach stored data nor change anything are, and the "
    "target's `harmless` list can name more"
)
# As an entry of the `harmless` list, where no setting can put it, this stands for all the database's own routines.
OWN_ROUTINES = "(own)"


@dataclass(frozen=True)
class SafeFunctions:
    """A dialect's functions and operators that cannot be made to fail for chosen values."""

    always: frozenset[str]
    # These fail only because of their other arguments, which must be constants. Each has the masked one's index.
    with_constants: Mapping[str, int]
    # These take keys and values in turn, and fail for a key that is NULL.
    objects: frozenset[str]
    # These return JSON, which some servers send as plain text.
    documents: frozenset[str] = frozenset()
    # Any function may stop before it has worked out all its arguments, and constants are not worked out beforehand.
    lazy: bool = False
    # Text that is compared with a number is read as one, as far as it goes, so that `=` tests only its start.
    coerces: bool = False
    # The type of a small whole number, as `Extent.type`.
    integer: str = "int4"
    # These join texts, and pass over one that is NULL.
    skipping_nulls: tuple[str, ...] = ("concat", "concat_ws")


@dataclass(frozen=True)
class Attribute:
    """A column of a relation."""

    name: str
    form: Literal["text", "json", "other"] = "text"
    # Its type is neither a row nor an array of rows.
    scalar: bool = False
    generated: Expression | None = None
    primary: bool = False
    # It may quote any value in the database, as the text of other sessions' statements does.
    quotes: bool = False
    # `*` leaves it out, as does an INSERT that names no columns.
    invisible: bool = False
    type: RoughType = "text"
    # Its name as it was declared, where `name` has lost the capitals that part its words.
    spelling: str = ""
    value_type: ValueType | None = None
    # The server's name for its type, followed by " unsigned" if it is.
    type_name: str = ""
    # Its type with its sizes, as `column_types` reads it.
    declared: str = ""
    # Another column's default is computed from it.
    feeds_default: bool = False


@dataclass(frozen=True, eq=False)
class Relation:
    """A table or a view, as the catalogue describes it."""

    schema: str
    name: str
    # None if they are not known, as for a relation that does not exist.
    columns: tuple[Attribute, ...] | None = None
    # The system columns, which `*` leaves out.
    implicit: tuple[str, ...] = ()
    kind: Literal["table", "temporary", "view", "snapshot", "catalogue"] = "table"
    definition: Query | None = None
    # Each is a schema and a name, at any depth of inheritance. `kin` are the children's other parents.
    parents: tuple[tuple[str, str], ...] = ()
    children: tuple[tuple[str, str], ...] = ()
    kin: tuple[tuple[str, str], ...] = ()
    # It contains samples or pieces of other tables, as statistics do.
    samples_data: bool = False
    # Why that keeps it from being read under masks, and what would work.
    withheld_because: str = (
        "holds samples or pieces of other tables, masked columns among them. Query the tables themselves"
    )
    doubt: str | None = None
    write_doubt: str | None = None

    @property
    def object(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


@dataclass(frozen=True)
class Routine:
    """All that a function's, operator's or type's name could mean, taken together."""

    doubt: str | None = None
    builtin: bool = False
    returns_set: bool = False
    # It can be seen to act on its arguments: it waits, or checks them against a constraint.
    tests: bool = False
    # Its columns when it is used as a source, or None if they are not known. "" takes the source's name.
    outputs: tuple[str, ...] | None = None
    # Its result is a row only if an argument is.
    follows: bool = False
    # The database's own routines among them, whose bodies are followed, and whether it could mean anything else.
    programs: tuple[Program, ...] = ()
    has_others: bool = True
    # A type has its name, so the server may take a call with one argument for a cast.
    may_be_cast: bool = False
    # The server may have a function of this name that the bastion does not know, and would then call that.
    may_be_built_in: bool = False


def not_harmless(routine: str, why: str) -> str:
    return f"the routine {routine} is not known to be harmless: {why}"


def is_vouched_for(schema: str | None, name: str | None, patterns: Sequence[str]) -> bool:
    """Whether a routine is on the target's `harmless` list."""
    return any(fnmatchcase(f"{schema}.{name}" if "." in pattern else name or "", pattern) for pattern in patterns)


class Catalogue(Protocol):
    """A dialect's answers on what names mean. `view` is the view in whose definition a name stands, if any."""

    safe: ClassVar[SafeFunctions]
    # The character that quotes a name.
    quote: ClassVar[str]

    def relation(self, name: Name, view: Relation | None) -> Relation: ...

    def created(self, name: Name) -> Relation: ...

    def routine(self, callee: Callee, view: Relation | None) -> Routine: ...

    def for_defaults(self) -> "Catalogue":
        """The catalogue for the names in the defaults of the routines that are called from here."""
        return self

    def inside(self, program: Program) -> "Catalogue":
        """The catalogue for the names in a routine's body."""

    def dependents(self, cascade: Cascade) -> Sequence[str]: ...
