"""The variables of one call of a routine, and what becomes of a value that is put into one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from protocols.sql import ir
from protocols.sql.programs import Program
from protocols.sql.scope import Shape, mix
from protocols.sql.values import Value, either

# These are among the inputs of whatever comes of an argument, and of whatever comes of a variable that is not text.
GIVEN, NOT_TEXT = ir.Constant(string=True), ir.Constant()
# After this many rounds a variable's new values are merged with its old ones, so that what is known of it settles.
_EXACT_ROUNDS = 4
_UNSET = Value(written=True, fixed=True, null=True, scalar=True)


@dataclass(eq=False)
class Frame:
    """One call of a routine, while its body is followed."""

    program: Program
    caller: "Frame | None"
    # The `state` of its arguments.
    given: object
    # For each variable, what each place that assigns it last gave it.
    assigned: dict[str, dict[object, Value]] = field(default_factory=dict)
    # What the procedures that it calls give to its variables, before it is converted to their types.
    handed_back: dict[tuple[str, object], Value] = field(default_factory=dict)
    # The calls that its body has made, so that each round need not follow them again.
    calls: dict[object, "Frame"] = field(default_factory=dict)

    # The masked kinds that decide what it does, which only a user who may filter by them is allowed.
    deciding: frozenset[str] = frozenset()
    rounds: int = 0

    @property
    def stack(self) -> list["Frame"]:
        return [*(self.caller.stack if self.caller else ()), self]

    @property
    def state(self) -> object:
        return tuple((name, state(self.read(name))) for name in self.assigned)

    def read(self, variable: str) -> Value:
        return merged(list(self.assigned.get(variable, {}).values()) or [_UNSET])

    def write(self, variable: str, place: object, value: Value) -> None:
        if self.program.loops and not value.written:
            # A loop could compute a whole dictionary to search with.
            value = replace(value, fixed=False)
        places = self.assigned.setdefault(variable, {})
        if self.rounds > _EXACT_ROUNDS and place in places and state(places[place]) != state(value):
            value = merged([places[place], value])
        places[place] = value

    def steered(self, value: Value) -> Value:
        """What a routine gives is computed from what it has branched on, as the result of a CASE is."""
        if not self.deciding:
            return value
        if value.fields:
            return Shape(tuple((name, self.steered(each)) for name, each in value.fields)).row()
        return replace(mix([value, Value(self.deciding)]), scalar=value.scalar)

    def named(self, name: ir.Name) -> list[tuple[Value, ir.Name]]:
        """The variables that a name may mean, each with the rest of the name."""
        names, starts = self.program.names, (0, 1) if name[:1] and name[0] in self.program.labels else (0,)
        return [(self.read(names[name[at]]), name[at + 1 :]) for at in starts if at < len(name) and name[at] in names]


def state(value: Value) -> object:
    """All that is known of a value, in a form that can be compared."""
    fields = None if value.fields is None else tuple((name, state(each)) for name, each in value.fields)
    return fields, *(each for name, each in vars(value).items() if name not in ("fields", "whole", "operations"))


def merged(values: Sequence[Value]) -> Value:
    """Is like `either`, and keeps the fields of rows that have the same ones."""
    present = [each for each in values if not each.null or each.nulls] or values[:1]
    rows = [each.fields or () for each in present if not each.null]
    if len(present) > 1 and len({tuple(name for name, _ in each) for each in rows}) == 1 and rows[0]:
        columns = zip(*rows, strict=True)
        return Shape(tuple((each[0][0], merged([value for _, value in each])) for each in columns)).row()
    attributes = {each.attribute for each in present if not each.null}
    result = either(present)
    return replace(result, attribute=attributes.pop()) if len(attributes) == 1 else result


def field_of(row: Value, path: ir.Name) -> Value:
    for name in path:
        row = either(Shape(row.fields or ()).named(name) or [row if row.null else mix([row])])
    return row
