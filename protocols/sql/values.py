"""What is known of a value without seeing it: which masked fields it comes from, and how."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from protocols.contract import ANY_DEPTH, Column, FieldMasks, MaskedPath, ValueType
from protocols.sql.extents import LONG_TEXT, Extent
from protocols.sql.ir import Constant, Parameter
from protocols.sql.schema import Attribute


@dataclass(frozen=True)
class Joined:
    """A text that is made of whole masked values and constants, and so may be grouped by."""

    # Its order tells no more than theirs do.
    sorts: bool
    # It begins with a constant that is more than punctuation.
    has_words: bool = False
    # These must turn out to be punctuation.
    parameters: frozenset[Parameter] = frozenset()


@dataclass(frozen=True, eq=False)
class Value:
    """What is known of a value without seeing it."""

    kinds: frozenset[str] = frozenset()
    # The places in a JSON value that are masked. A derived value has none: they are among its kinds.
    paths: frozenset[MaskedPath] = frozenset()
    derived: bool = False
    # It is derived, but it equals a constant only if the column does, as after a cast to text.
    exact: bool = False
    # The objects and columns that are read if it is used.
    origins: frozenset[tuple[str, str]] = frozenset()
    # The constants and parameters that went into it.
    inputs: frozenset[Constant | Parameter] = frozenset()
    # The inputs that make it NULL if they are NULL, with the literal NULL among them.
    nulls: frozenset[Constant | Parameter] = frozenset()
    # A `written` value is spelt out in the statement. A `fixed` one is computed from such values alone.
    written: bool = False
    fixed: bool = False
    null: bool = False
    scalar: bool = False
    is_json: bool = False
    # It is a part of an array or a document that went into it.
    unpacked: bool = False
    # Working it out could fail or be noticed. A server may put that off until the value is needed.
    risky: bool = False
    # The column that it is, if it is one that has not been changed.
    attribute: Attribute | None = None
    # As `Column.stored`.
    stored: ValueType | None = None
    fields: tuple[tuple[str, "Value"], ...] | None = None
    # For detected columns: the keys by which it was picked out, the document that was taken apart to get it, and
    # whether it comes of a function that may have read anything.
    keys: tuple[str, ...] = ()
    whole: "Value | None" = None
    opaque: bool = False
    # The rest is worked out only for a user whom some mask limits.
    extent: Extent | None = None
    # The literal or parameter that it is, in every row.
    literal: Constant | Parameter | None = None
    # It is derived, but whether it is NULL depends only on whether its columns are.
    own_nulls: bool = False
    # It is a whole masked value, less only its case, its spaces or its punctuation.
    folded: bool = False
    joined: Joined | None = None
    # The user has chosen what it is for which masked values, so only what is sure not to fail may be given it.
    shaped: bool = False
    # What was done to masked values to get it, as the user wrote that.
    operations: tuple[str, ...] = ()

    @property
    def text(self) -> str | None:
        return self.literal.text if isinstance(self.literal, Constant) else None

    @property
    def is_whole(self) -> bool:
        """Whether it is masked, and equals a constant only if the whole of its column's value was guessed."""
        return bool(self.kinds) and (self.exact or self.folded or not self.derived)

    @property
    def has_own_nulls(self) -> bool:
        return self.own_nulls or self.exact or not self.derived

    @property
    def traits(self) -> tuple[object, ...]:
        return self.extent, self.own_nulls, self.folded, self.joined, self.shaped, self.risky

    @property
    def is_personal(self) -> bool:
        """Whether it is known to have something masked in it. Any document may have a key that `*.key` masks."""
        return bool(self.kinds) or any(path[0] != ANY_DEPTH for path, _ in self.paths)

    @property
    def all_kinds(self) -> frozenset[str]:
        return self.kinds.union(kind for _, kind in self.paths) if self.paths else self.kinds

    @property
    def masking(self) -> tuple[object, ...]:
        return self.kinds, self.paths, self.derived, self.exact


def column_of(name: str, value: Value) -> Column:
    origins = frozenset(column for _, column in value.origins if column)
    column = Column(name, value.kinds, value.derived, tuple(sorted(value.paths)), origins=origins, stored=value.stored)
    if value.is_json or value.paths or (value.attribute and value.attribute.form == "json"):
        return replace(column, form="json")
    return replace(column, form=value.attribute.form) if value.kinds and value.attribute else column


def computed(values: Sequence[Value]) -> Value:
    kinds = frozenset[str]().union(*(value.all_kinds for value in values))
    return Value(
        kinds,
        derived=bool(kinds),
        origins=frozenset[tuple[str, str]]().union(*(value.origins for value in values)),
        inputs=frozenset[Constant | Parameter]().union(*(value.inputs for value in values)),
        nulls=frozenset[Constant | Parameter]().union(*(value.nulls for value in values)),
        fixed=all(value.fixed for value in values),
        risky=any(value.risky for value in values),
        unpacked=any(value.unpacked for value in values),
        opaque=any(value.opaque for value in values),
        shaped=bool(kinds) and any(value.shaped for value in values),
        operations=tuple(dict.fromkeys(each for value in values for each in value.operations)) if kinds else (),
    )


def either(values: Sequence[Value]) -> Value:
    """A value that is one of several. A masked one among others is derived, since sorting would rank it by them."""
    if len(values) == 1:
        return values[0]
    mixed = replace(
        computed(values), written=all(value.written for value in values), scalar=all(value.scalar for value in values)
    )
    present = [value for value in values if not value.null]
    extents = {value.extent for value in present}
    # Bounds that were merged would grow with each round of a recursion.
    if len(extents) == 1 or (extents and all(each and each.is_text for each in extents)):
        extent = extents.pop() if len(extents) == 1 else LONG_TEXT
        mixed = replace(mixed, extent=replace(extent, type="text") if extent and extent.is_text else extent)
    if mixed.kinds:
        mixed = replace(mixed, own_nulls=all(value.has_own_nulls for value in values), joined=_joined(present))
    if len({value.masking for value in present}) != 1:
        return mixed
    first = present[0]
    mixed = replace(mixed, stored=first.stored) if len({value.stored for value in present}) == 1 else mixed
    if all(value.folded for value in present):
        mixed = replace(mixed, folded=True)
    mixed = replace(mixed, is_json=bool(first.paths) and all(value.is_json for value in present))
    return replace(mixed, kinds=first.kinds, paths=first.paths, derived=first.derived, exact=first.exact)


def _joined(values: Sequence[Value]) -> Joined | None:
    """Texts of one kind may be grouped together, whether each is a column or is joined from several."""
    parts = [value.joined for value in values if value.joined and not value.joined.has_words]
    columns = [
        value for value in values if not (value.derived or value.joined) and value.extent and value.extent.is_text
    ]
    if not parts or len(parts) + len(columns) != len(values) or len({value.kinds for value in values}) != 1:
        return None
    parameters = frozenset[Parameter]().union(*(each.parameters for each in parts))
    return Joined(all(each.sorts for each in parts), parameters=parameters)


def descend(value: Value, keys: Sequence[str], as_text: bool) -> Value:
    """The part of a JSON value under some keys."""
    if value.kinds:
        return computed([value])
    paths, kinds = set(value.paths), set[str]()
    for position, key in enumerate(keys, 1):
        matched = {(path[1:], kind) for path, kind in paths if fnmatchcase(key.lower(), path[0])}
        ended = {kind for path, kind in matched if not path}
        if ended and position < len(keys):
            return computed([value])
        kinds |= ended
        paths = {path for path in matched if path[0]} | (paths if may_be_index(key) else set())
    inner = Value(frozenset(kinds), frozenset(paths), origins=value.origins, inputs=value.inputs, fixed=value.fixed)
    inner = replace(inner, risky=value.risky, nulls=value.nulls, stored=value.stored and ValueType())
    return computed([inner]) if paths and (as_text or kinds) else inner


def keyed(fields: FieldMasks, value: Value, key: str) -> Value:
    """`*.key` masks that key in any JSON, and so also when it is picked out by name."""
    anywhere = ((pattern[2:], kind) for pattern, kind in fields.masked if pattern.startswith("*."))
    kinds = {kind for last, kind in anywhere if "." not in last and fnmatchcase(key.lower(), last)}
    return replace(value, kinds=value.all_kinds | kinds, paths=frozenset(), fixed=False) if kinds else value


def may_be_index(key: str) -> bool:
    return key.strip().lstrip("+-").isdigit()


def stored(fields: FieldMasks, tables: Iterable[tuple[str, str]], column: Attribute) -> Value:
    """How the masks apply to a column that goes by any of these schemas and tables."""
    kinds, paths = set[str](), set[MaskedPath]()
    for pattern, kind in fields.masked:
        parts = pattern.split(".")
        # A pattern of three parts or more may begin with a schema or end with a key, so both readings apply.
        for width in (2, 3):
            if len(parts) < width or not fnmatchcase(column.name.lower(), parts[width - 1]):
                continue
            if not any(_names(parts[: width - 1], table) for table in tables):
                continue
            keys = tuple(parts[width:])
            if keys and column.form == "json":
                paths.add((keys, kind))
            elif not keys or parts[width - 1] == column.name.lower():
                kinds.add(kind)
    if kinds:
        return Value(frozenset(kinds).union(kind for _, kind in paths), scalar=column.scalar)
    return Value(paths=frozenset(paths), scalar=column.scalar)


def _names(parts: Sequence[str], table: tuple[str, str]) -> bool:
    return all(fnmatchcase(name.lower(), part) for name, part in zip(table[-len(parts) :], parts, strict=True))
