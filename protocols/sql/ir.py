"""The dialect-neutral IR: a statement, reduced to where values go and what changes. Names are already folded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from protocols.contract import FieldMasks

Name = tuple[str, ...]
# As `Call.digits`, for a cast to an array.
ARRAY = -1000
# A longer literal's text is not kept.
LONGEST_TEXT = 1000


@dataclass(frozen=True)
class Constant:
    """A literal, or another value that is the same for every row."""

    # Its offset in the text, so that it can be starred. None if it is not written as a literal.
    place: int | None = None
    null: bool = False
    string: bool = False
    # Its value, if that is short and sure. Scripts that differ only in this are equal; see `Lineage.consulted`.
    text: str | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Parameter:
    """A placeholder of a prepared statement, numbered from 1."""

    number: int


@dataclass(frozen=True)
class Reference:
    """The name of a column, or with `star`, all the columns of a source."""

    name: Name
    star: bool = False
    # A loose name, as in MySQL, may mean an item of the select list, and its qualifier may fit several sources.
    loose: bool = False


@dataclass(frozen=True)
class Variable:
    """A session's variable. No masked value is let into it, but it may change from row to row."""

    # The value that it is known to have: NULL, or a field of the file that is being loaded.
    content: Constant | Parameter | None = None


@dataclass(frozen=True)
class Field:
    """A field of a row value. With no name, it is all the fields."""

    of: Expression
    name: str | None


@dataclass(frozen=True)
class Key:
    """A step into JSON by constant keys. A number may be a key or an index."""

    of: Expression
    keys: tuple[str, ...]
    as_text: bool = False
    operator: Callee | None = None
    # The type to which the keys are cast. Any but the server's own could change them.
    cast: Callee | None = None


@dataclass(frozen=True)
class Callee:
    """The name of a function, an operator or a type that is cast to."""

    # A "notation" is syntax that calls a function of this name if there is one; other "syntax" never does.
    kind: Literal["function", "operator", "type", "notation", "syntax", "procedure"]
    name: Name


@dataclass(frozen=True)
class Edit:
    """One change to a JSON document."""

    # The keys at which it is made. None if the statement does not say.
    keys: tuple[str, ...] | None
    # The argument that is put there. None if something is removed.
    value: int | None = None
    # The argument that gives the path. None if the edit cannot reach below the top.
    path: int | None = None
    # It merges an object into the document at every depth.
    deep: bool = False
    # If what is put there is NULL, so is the whole document.
    strict: bool = False
    # The keys of an object that is merged into the document, if the statement spells them out.
    within: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Call:
    """Anything that is computed from other values."""

    arguments: tuple[Expression, ...]
    callee: Callee | None = None
    # "presence" learns only whether a value is NULL. "text" converts without loss. "list" is an array or a cast.
    # "coalesce" is the first of its arguments that is not NULL. "erasure" is NULLIF of a column and itself.
    # "like" matches a text with a pattern, and may have an escape character as its third argument.
    role: Literal["compute", "presence", "text", "list", "row", "coalesce", "erasure", "like"] = "compute"
    # The expressions by which an aggregate's input is sorted, grouped or made distinct.
    keys: tuple[Expression, ...] = ()
    window: Window | None = None
    distinct: bool = False
    # It is set if the result is the JSON document in the first argument, with only these changes.
    edits: tuple[Edit, ...] | None = None
    # It is a cast that leaves a text, or each text of an array, as it is.
    keeps_text: bool = False
    # For a JSON function, the text of each argument that is a constant key or path, and None for the others.
    texts: tuple[str | None, ...] = ()
    # For a cast to a type with a precision, the whole digits that it has room for.
    digits: int | None = None
    # How the user wrote it, where its callee does not say.
    spelling: str = ""


@dataclass(frozen=True)
class Window:
    """The window of a window function."""

    keys: tuple[Expression, ...] = ()
    order: tuple[Expression, ...] = ()
    offsets: tuple[Expression, ...] = ()
    # The frame's ends are distances from the value that it is ordered by.
    measured: bool = False
    base: str | None = None


@dataclass(frozen=True)
class Equal:
    """A test of whether `left` equals any of `right`."""

    left: Expression
    right: tuple[Expression, ...]
    operator: Callee
    spelling: str = ""


@dataclass(frozen=True)
class Test:
    """A value that decides something."""

    of: Expression
    where: str
    # It decides only what another value is, and not which rows there are.
    local: bool = False


@dataclass(frozen=True)
class Escape:
    """Values that end up where no mask follows them."""

    of: tuple[Expression, ...]
    into: str
    effects: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Subquery:
    """A query that is used as a value."""

    query: Query
    mode: Literal["value", "exists", "array", "row"]


@dataclass(frozen=True)
class Doubt:
    """A part that is not understood, and the reason."""

    why: str
    # It could also defeat masks for the rest of the session.
    leaks: bool = False


Expression = Constant | Parameter | Reference | Variable | Field | Key | Call | Equal | Test | Escape | Subquery | Doubt


@dataclass(frozen=True)
class Alias:
    """The names that a source and its columns are given."""

    name: str | None = None
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    """A table, view or common table expression that is named as a source."""

    name: Name
    alias: Alias = Alias()
    only: bool = False
    # `*` leaves its generated columns out.
    stored: bool = False
    sample: tuple[Expression, ...] = ()


@dataclass(frozen=True)
class Derived:
    """A subquery that is used as a source."""

    query: Query
    alias: Alias
    lateral: bool = False


@dataclass(frozen=True)
class Function:
    """A call that is used as a source. It has `columns` if the statement spells them out."""

    call: Expression
    name: str
    columns: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Functions:
    """One or more calls whose rows are read side by side, as one source."""

    functions: tuple[Function, ...]
    alias: Alias
    numbered: bool = False


@dataclass(frozen=True)
class Join:
    """A join of two sources."""

    left: Source
    right: Source
    on: Expression | None = None
    using: tuple[str, ...] = ()
    natural: bool = False
    alias: Alias = Alias()
    using_alias: str | None = None
    # The shared columns come in the left side's order, and not in that of `using`.
    left_order: bool = False


Source = Table | Derived | Functions | Join


@dataclass(frozen=True)
class Item:
    """One entry of a select list."""

    value: Expression
    name: str = ""
    # It has a subquery, whose loose references may mean the items before it.
    nests: bool = False


STAR = Item(Reference((), star=True))


@dataclass(frozen=True)
class Select:
    """A SELECT, without its WITH, ORDER BY and LIMIT."""

    items: tuple[Item, ...]
    sources: tuple[Source, ...] = ()
    where: Expression | None = None
    # A number is a position among the items.
    group: tuple[Expression | int, ...] = ()
    having: Expression | None = None
    distinct: bool = False
    windows: tuple[tuple[str, Window], ...] = ()
    # The sources whose rows are locked; () for all of them.
    locks: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Values:
    """A VALUES list."""

    rows: tuple[tuple[Expression, ...], ...]


@dataclass(frozen=True)
class Combination:
    """A set operation on two queries."""

    left: Query
    right: Query
    operation: Literal["UNION ALL", "UNION", "INTERSECT", "EXCEPT"]


@dataclass(frozen=True)
class Assignment:
    """The values that an INSERT or an UPDATE gives to some columns."""

    # None means all of the table's columns, in order.
    columns: tuple[str, ...] | None
    # None means the fields of a file, in order, which are numbered as parameters are.
    value: Query | None
    # Subscripts, which choose the part of a column that is written; and their values, if they are constants.
    places: tuple[Expression, ...] = ()
    keys: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Change:
    """One thing that a `Write` does to rows. An upsert or a MERGE has several."""

    verb: Literal["insert", "update", "delete"] | None
    assignments: tuple[Assignment, ...] = ()
    where: Expression | None = None
    sees: Literal["both", "target", "sources", "conflict"] = "both"
    # Its rows come from the client's file, after the statement.
    loads: bool = False


@dataclass(frozen=True)
class Write:
    """An INSERT, UPDATE, DELETE or MERGE."""

    target: Table
    changes: tuple[Change, ...]
    sources: tuple[Source, ...] = ()
    where: Expression | None = None
    # The expressions that are compared to find a conflicting row.
    conflict: tuple[Expression, ...] = ()
    returning: tuple[Item, ...] = ()
    target_last: bool = False


@dataclass(frozen=True)
class Common:
    """A common table expression."""

    alias: Alias
    query: Query
    # Columns that are compared to order or end a recursion, and those that this adds.
    compared: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


@dataclass(frozen=True)
class Query:
    """A query's body, with its WITH, ORDER BY and LIMIT."""

    body: Select | Values | Combination | Write
    common: tuple[Common, ...] = ()
    recursive: bool = False
    order: tuple[Expression | int, ...] = ()
    limits: tuple[Expression, ...] = ()
    # Its ORDER BY follows brackets, so a loose reference there may or may not see the tables inside them.
    bracketed: bool = False
    # How many of the keys in `order` are those of DISTINCT ON, which come first.
    distinct_on: int = 0


@dataclass(frozen=True)
class Effect:
    """A verb that a statement applies to a named object."""

    verb: str
    name: Name
    # "deep" includes the relations under a view. A "plain" name is not the name of a relation.
    on: Literal["relation", "deep", "new", "plain"] = "relation"
    no_where: bool = False
    # It can reach only a temporary table, whatever else has that name.
    temporary: bool = False


@dataclass(frozen=True)
class Cascade:
    """A DROP or TRUNCATE that also reaches whatever depends on its object."""

    verb: Literal["drop", "truncate"]
    name: Name
    schema: bool = False


@dataclass(frozen=True)
class Sink:
    """A query whose rows the client does not get. They are copied `into` something, or with None go nowhere."""

    query: Query
    into: str | None
    # The name of the new table that the rows go into, if they do.
    table: str = ""
    # The names that it gives to the query's first columns.
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Refresh:
    """The refresh of a materialised view."""

    name: Name


@dataclass(frozen=True)
class Replace:
    """The replacement of a view's definition."""

    view: Name


@dataclass(frozen=True)
class Kept:
    """An expression over a table's columns that the server keeps: a stored value, an index's key or a condition."""

    of: Expression
    role: Literal["value", "key", "check"]
    # What it is a part of, in a refusal's words.
    within: str


@dataclass(frozen=True)
class ForeignKey:
    """A foreign key. With no `keys`, it refers to the other table's primary key."""

    columns: Name
    table: Name
    keys: Name


@dataclass(frozen=True)
class Define:
    """Columns, constraints, indexes and defaults that a table is given."""

    table: Name
    parts: tuple[Kept | ForeignKey, ...]
    new: bool = False
    columns: tuple[str, ...] = ()
    parents: tuple[Name, ...] = ()
    # Those of `columns` that it makes the primary key.
    primary: tuple[str, ...] = ()


@dataclass(frozen=True)
class Retype:
    """A change of a column's type, which is written as `Attribute.declared` is."""

    table: Name
    column: str
    type: str
    callee: Callee | None = None
    # If a value that does not fit would be cut short with no error, this says how to get the error.
    cuts: str = ""


@dataclass(frozen=True)
class Move:
    """A change to a name or a structure that masks go by. With no `table`, the schema named `column` is renamed."""

    table: Name
    column: str | None = None
    name: str | None = None
    # It is empty for the session's own.
    schema: str | None = None

    @property
    def is_rename(self) -> bool:
        return bool(self.name or self.schema)


@dataclass(frozen=True)
class IfMasked:
    """Steps that count only where fields are masked, even if they are revealed for the time being."""

    steps: tuple[Step, ...]
    # They count where columns are only detected, too.
    or_detected: bool = False
    # They count only if a masked field may be searched.
    if_searchable: bool = False

    def under(self, fields: FieldMasks) -> tuple[Step, ...]:
        if self.if_searchable and not fields.searchable:
            return ()
        return self.steps if fields.masked or (self.or_detected and fields.judge) else ()


Step = Effect | Cascade | Sink | Refresh | Replace | Define | Retype | Move | Doubt | IfMasked


@dataclass(frozen=True)
class Script:
    """A whole statement: its steps, and then its query."""

    steps: tuple[Step, ...] = ()
    # The rows of this query are the result, unless it is explained.
    query: Query | None = None
    explain: Literal["plan", "run"] | None = None
    # The values of its parameters, if the statement itself gives them.
    arguments: tuple[Expression, ...] = ()


def json_table(arguments: tuple[Expression, ...], paths: tuple[str | None, ...], columns: list[str]) -> Function:
    """A JSON_TABLE, whose document decides how many rows it has."""
    call = Call(arguments, Callee("syntax", ("json_table",)), texts=paths, spelling="JSON_TABLE")
    return Function(Test(call, "the number of rows"), "json_table", tuple(columns))
