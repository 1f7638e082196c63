"""Name resolution. A name whose meaning is not certain is taken to mean everything that it could."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from protocols.sql.ir import Common, Name, Window
from protocols.sql.schema import Relation
from protocols.sql.values import Value, computed, either

# An item without a name goes by its own text, or by a name that the server makes up.
_MADE_UP = re.compile(r".*\W.*|(name|my)_exp_.*", re.DOTALL)


@dataclass(frozen=True)
class Shape:
    """The columns of a query or a source, each with its name and `Value`."""

    columns: tuple[tuple[str, Value], ...] = ()
    # It stands for further columns, whose names, number and positions are not known.
    rest: Value | None = None

    @property
    def values(self) -> list[Value]:
        return [value for _, value in self.columns] + ([self.rest] if self.rest else [])

    def named(self, name: str) -> list[Value]:
        return [value for label, value in self.columns if label == name]

    def at(self, index: int) -> Value:
        if self.rest or not 0 <= index < len(self.columns):
            return mix(self.values)
        return self.columns[index][1]

    def renamed(self, names: Sequence[str]) -> Shape:
        if not names:
            return self
        if self.rest:
            anything = mix(self.values)
            return Shape(tuple((name, anything) for name in names), anything)
        return Shape((*zip(names, self.values, strict=False), *self.columns[len(names) :]))

    def row(self) -> Value:
        # An outer join may put NULL in the place of a literal.
        fields = tuple((name, replace(each, literal=None) if each.literal else each) for name, each in self.columns)
        return replace(mix(self.values), fields=None if self.rest else fields)


def mix(values: Sequence[Value]) -> Value:
    return replace(computed(values), fixed=False)


def side_by_side(shapes: Sequence[Shape]) -> Shape:
    rests = [shape.rest for shape in shapes if shape.rest]
    return Shape(tuple(column for shape in shapes for column in shape.columns), mix(rests) if rests else None)


@dataclass(frozen=True)
class Range:
    """One source in a FROM clause, as names see it."""

    name: str | None
    shape: Shape
    # It is set if the source's name may be qualified by its schema.
    schema: str | None = None
    # The relations of which `*` reads every column.
    objects: tuple[str, ...] = ()
    implicit: tuple[str, ...] = ()
    # It is False for the sides of a join, whose columns are found through the join unless they are qualified.
    exposed: bool = True
    # These are the columns that `*` leaves out.
    invisible: tuple[Value, ...] = ()

    @property
    def listed(self) -> Shape:
        if not self.invisible:
            return self.shape
        return replace(self.shape, columns=tuple(each for each in self.shape.columns if each[1] not in self.invisible))


@dataclass
class CteBinding:
    """A common table expression, and its shape as far as that is known."""

    common: Common
    scope: Scope
    recursive: bool
    shape: Shape | None = None
    started: bool = False
    used: bool = False


@dataclass(frozen=True)
class Scope:
    """The names that are visible at one point of a statement."""

    ranges: tuple[Range, ...] = ()
    outer: Scope | None = None
    bindings: Mapping[str, CteBinding] = field(default_factory=dict)
    windows: Mapping[str, Window] = field(default_factory=dict)
    # The views that lead here, outermost first.
    views: tuple[Relation, ...] = ()
    # What is done to the tables that are named here, and whether a WHERE limits it.
    verbs: tuple[str, ...] = ("select",)
    filtered: bool = False
    # Its select list is not read, as under EXISTS.
    unread: bool = False
    # For loose references: the select list so far, and the part of the query that is being read.
    outputs: Shape = Shape()
    clause: Literal["items", "keys"] = "items"
    # The server may pass over these ranges, and look further out for a name that they have.
    porous: bool = False
    # What is read here is a condition, and is not itself returned.
    decides: bool = False

    @property
    def is_stored(self) -> bool:
        """Whether this is the definition of a materialised view, which reading the view does not run."""
        return any(view.kind == "snapshot" for view in self.views)

    @property
    def view(self) -> Relation | None:
        return self.views[-1] if self.views else None

    def inner(self, ranges: Sequence[Range] = ()) -> Scope:
        return replace(
            self, ranges=tuple(ranges), outer=self, outputs=Shape(), clause="items", porous=False, decides=False
        )

    def levels(self) -> Iterator[Scope]:
        level: Scope | None = self
        while level:
            yield level
            level = level.outer

    def local(self, name: str) -> list[Value]:
        found = [value for each in self.ranges if each.exposed for value in each.shape.named(name)]
        return found or [Value() for each in self.ranges if each.exposed and name in each.implicit]

    def unknown(self) -> list[Value]:
        return [each.shape.rest for each in self.ranges if each.exposed and each.shape.rest]

    def column(self, name: str) -> tuple[Value | None, list[Value]]:
        """Returns the column that has this name, and the unknown columns that could hide it."""
        nearer: list[Value] = []
        for level in self.levels():
            if found := level.local(name):
                return either(found), nearer
            nearer += level.unknown()
        return None, nearer

    def loosely(self, name: Name) -> tuple[list[Value], list[Value]]:
        """All the columns and items that a loose reference could mean, and the unknown ones that it could."""
        found: list[Value] = []
        unknown: list[Value] = []
        onward = False
        for level in self.levels():
            fitting = [each for each in level.ranges if _fits(each, name[:-1])]
            shapes = [each.shape for each in fitting]
            own = [value for shape in shapes for value in shape.named(name[-1])]
            # A constant lends its name to its column, which a UNION can fill with anything.
            nameless = [value for shape in shapes for value in shape.named("")]
            found += [value for value in nameless if not own or value in level.outputs.values]
            if len(name) == 1 and not (own and level is self and level.clause == "items"):
                found += level.outputs.named(name[-1])
                shapes.append(level.outputs)
            if _MADE_UP.fullmatch(name[-1]):
                found += [value for shape in shapes for value in shape.named("")]
            found += own
            onward = onward or level.porous
            # Servers differ on whether a name with a schema can mean a range that has none.
            sure = (each for each in fitting if len(name) < 3 or each.schema == name[0])
            if not onward and any(each.shape.named(name[-1]) for each in sure):
                break
            unknown += [shape.rest for shape in shapes if shape.rest]
        return list(dict.fromkeys(found)), unknown

    def range(self, name: Name) -> Range | None:
        for level in self.levels():
            for each in level.ranges:
                if each.name == name[-1] and (len(name) == 1 or each.schema in (name[-2], "")):
                    return each
        return None


def _fits(source: Range, qualifier: Name) -> bool:
    if not qualifier:
        return source.exposed
    return source.name == qualifier[-1] and (len(qualifier) == 1 or source.schema in (qualifier[0], None, ""))
