from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from protocols.contract import Column, FieldMasks, Pair, Write
from protocols.contract.tables import TableRename
from protocols.sql import refusals
from protocols.sql.edits import REFUSAL, PendingEdit
from protocols.sql.guesses import Guesses
from protocols.sql.ir import Call, Constant, Function, Parameter
from protocols.sql.provisos import Need, Proviso
from protocols.sql.schema import Attribute, Relation
from protocols.sql.scope import Shape
from protocols.sql.stored import PlannedWrite, merge_writes
from protocols.sql.values import Value, computed
from protocols.transport.pacing import checkpoint

MAX_STEPS = 500_000
MAX_COLUMNS = 10_000


class TooComplex(Exception):
    """A statement that takes too many steps to follow, or has too many columns."""


class Detecting(Protocol):
    """The rules of the pass that follows detected columns, where they are not those for listed fields."""

    # A name was met that the catalogue does not have.
    unresolved: bool
    # The kinds in the session's variables that the statement names, and those that it puts into variables.
    variables: frozenset[str]
    escaped: set[str]

    def column(self, relation: Relation, column: Attribute) -> Value: ...

    def unknown_columns(self, relation: Relation) -> Shape: ...

    def by_name(self, table: str, column: str) -> Value:
        """A column of a table whose columns are not known."""

    def store(self, relation: Relation, column: str, value: Value) -> None: ...

    def pick(self, whole: Value, keys: Sequence[str], as_text: bool) -> Value: ...

    def call(self, call: Call, arguments: Sequence[Value], result: Value) -> Value:
        """`result` is what the call gives if it is computed from all its arguments."""

    def output(self, function: Function, name: str, value: Value, column: Value) -> Value:
        """One column of a function that is a source. `column` is what it is if computed from the call's `value`."""


class Findings:
    """The effects, leaks and doubts found in one statement so far, with the rules for using a masked value."""

    def __init__(self, fields: FieldMasks, detecting: Detecting | None = None) -> None:
        self.fields = fields
        self.detecting = detecting
        self.doubt: str | None = None
        self.leak: str | None = None
        # As `Action.filters` and `Action.exposes`.
        self.filters = self.exposes = frozenset[str]()
        self.guesses = Guesses()
        # The unmasked values that go where no mask follows them, and where. They may turn out to be guesses.
        self.unmasked_escapes: list[tuple[Value, str]] = []
        self.hidden: set[Constant | Parameter] = set()
        # Each constant or parameter that is compared for equality with a column, after that column's kind.
        self.sought: set[tuple[str, Constant | Parameter]] = set()
        # How often each relation is opened, and the kinds by which a WHERE confines it to the rows that are sought.
        self.opened: Counter[str] = Counter()
        self.confined: set[tuple[str, str]] = set()
        self.touches: set[str] = set()
        # The kinds in the relations that are involved, whether or not they are read.
        self.involved: set[str] = set()
        self.masked_columns: set[str] = set()
        self.masked_origins: set[tuple[str, str]] = set()
        # Whether a masked value is searched for, and whether one is computed with, in the ways that are allowed.
        self.searched = False
        self.computes = False
        # The name of a function that it calls, if that call has an effect that can be noticed.
        self.acts: str | None = None
        self.limiting = frozenset(kind for _, kind in fields.masked) - fields.revealed
        self._pairs: dict[tuple[str, str, tuple[str, ...]], Pair] = {}
        self._columns: dict[str, set[str]] = {}
        self._read: set[tuple[str, str]] = set()
        self.starred: set[str] = set()
        # The objects that it drops and that keep no rows: views and temporary tables.
        self.without_rows: set[str] = set()
        self._stored: dict[Write, list[PlannedWrite]] = {}
        self.pending_edits: list[PendingEdit] = []
        # The views through which the routine that is being followed was called.
        self.through: tuple[str, ...] = ()
        # How many effects are more than reads, and whether a routine has any of them.
        self.changes, self.routine_changes = 0, False
        # A routine that it calls and that uses tables.
        self.routine_with_tables: str | None = None
        # The result sets that procedures send, by where they do.
        self.result_sets: dict[object, Shape] = {}
        self.provisos: list[Proviso] = []
        # The constants whose values may have decided something.
        self.consulted: set[Constant | Parameter] = set()
        # The kinds of the columns that fields list, and the view whose definition is being read, for refusals.
        self.listed: dict[tuple[str, str], frozenset[str]] = {}
        self.view: str | None = None
        # It runs the definition of a materialised view.
        self.refreshes = False
        # A value that the server may warn of, and the operation that would make it.
        self.warning: tuple[Value, str] | None = None
        self.renames: dict[TableRename, None] = {}
        self._steps = 0

    def count_steps(self, steps: int = 1) -> None:
        checkpoint()
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooComplex

    def add_doubt(self, why: str | None) -> None:
        self.doubt = self.doubt or why

    def add_leak(self, why: str, kinds: frozenset[str] = frozenset()) -> None:
        """Notes a way to get values out, which only `reveal` allows. With no `kinds`, they may be of any."""
        if self.limiting:
            self.leak = self.leak or why
            self.exposes |= kinds or self.limiting

    def infer(self, kinds: frozenset[str], why: str) -> None:
        """Notes a use from which values of these limited kinds can be inferred, and which `filter` allows."""
        self.filters |= kinds
        if not kinds <= self.fields.filterable:
            self.leak = self.leak or why

    def effect(self, verb: str, relation: Relation, via: Sequence[str], *, only: bool, no_where: bool) -> None:
        way = (*self.through, *via, *(".".join(parent) for parent in relation.parents))
        aliases = () if only else tuple(".".join(child) for child in relation.children)
        self.add(Pair(verb, relation.object, aliases=aliases, via=way, no_where=no_where))
        self._columns[relation.object] = {column.name for column in relation.columns or ()}

    def add(self, pair: Pair) -> None:
        self.changes += pair.verb != "select"
        key = pair.verb, pair.object, pair.via
        if known := self._pairs.get(key):
            pair = replace(pair, aliases=pair.aliases or known.aliases, no_where=pair.no_where or known.no_where)
        self._pairs[key] = pair

    def only_planned(self) -> None:
        """Turns the effects found so far into reads, since the statement is only planned."""
        if self.routine_changes:
            # A server may call a routine while it plans.
            return
        self._stored.clear()
        pairs, self._pairs = self._pairs, {}
        for pair in pairs.values():
            self.add(replace(pair, verb="select"))

    def store(self, stored: PlannedWrite) -> None:
        self._stored.setdefault(stored.write, []).append(stored)

    def store_anywhere(self, values: Sequence[Value], to: str) -> None:
        """Notes values that go where they may be stored, in columns that are not known."""
        if inputs := computed(values).inputs:
            self.store(PlannedWrite(Write(f"a value for {to}", (), table="?"), inputs))

    def create(self, table: str, columns: Sequence[tuple[str, Value]]) -> None:
        """Notes the values that fill a new table, from which they may go on to a masked one."""
        for name, value in columns:
            write = Write(f"{table}.{name}", (), Column(origins=frozenset([name])), how="insert", table=table)
            self.store(PlannedWrite(write, value.inputs, value.nulls))

    def stored(self) -> tuple[PlannedWrite, ...]:
        return tuple(map(merge_writes, self._stored.values()))

    def fill(self, arguments: Sequence[Value]) -> None:
        """Gives these values to the parameters of the writes that have been found so far."""
        given = {Parameter(number): (value.inputs, value.nulls) for number, value in enumerate(arguments, 1)}
        if self.pending_edits:
            refusal = REFUSAL.format(self.pending_edits[0].column)
            self.add_leak(f"{refusal}, or write the path into the prepared statement")
        stored, self._stored = self.stored(), {}
        for each in stored:
            self.store(each.filled(given))

    def give_arguments(self, given: Sequence[Value]) -> None:
        """Fills the parameters of a prepared statement, so that only those in the arguments are the client's."""
        self.fill(given)
        provisos, self.provisos = self.provisos, []
        for proviso in provisos:
            value = given[proviso.parameter.number - 1] if 0 < proviso.parameter.number <= len(given) else Value()
            self.consulted |= value.inputs
            if isinstance(value.literal, Parameter):
                self.provisos.append(replace(proviso, parameter=value.literal))
            elif not value.null and (value.text is None or not proviso.holds(value.text)):
                self.infer(proviso.kinds, proviso.refusal or "")
        if not all(value.written for value in given):
            self.confined.clear()
        bound = {part for part in self.hidden if isinstance(part, Parameter)}
        self.hidden -= bound
        self.hidden.update(*(value.inputs for number, value in enumerate(given, 1) if Parameter(number) in bound))
        filled = {Parameter(number): value.inputs for number, value in enumerate(given, 1)}
        self.sought = {
            (kind, part)
            for kind, stand_in in self.sought
            for part in (filled.get(stand_in, ()) if isinstance(stand_in, Parameter) else (stand_in,))
        }

    def pairs(self) -> tuple[Pair, ...]:
        return tuple(
            replace(pair, all_columns=True) if pair.verb == "select" and self._whole(pair.object) else pair
            for pair in self._pairs.values()
        )

    def _whole(self, name: str) -> bool:
        columns = self._columns.get(name)
        return name in self.starred or bool(columns and all((name, column) in self._read for column in columns))

    def read(self, value: Value) -> None:
        self._read |= value.origins
        self.touches |= value.all_kinds

    def limited(self, value: Value) -> frozenset[str]:
        return value.all_kinds & self.limiting

    def meet(self, values: Sequence[Value], *, strings_only: bool = False) -> None:
        """Hides the constants that are used with a masked value, since they are likely to be of its kind."""
        if any(value.is_personal if self.detecting else value.all_kinds for value in values):
            for value in values:
                self.hidden.update(
                    part for part in value.inputs if not strings_only or isinstance(part, Parameter) or part.string
                )

    def condition(self, value: Value, where: str) -> None:
        self.read(value)
        if kinds := self.limited(value):
            searchable = kinds <= self.fields.searchable
            self._test(value, refusals.condition(self._placed(where), self.named(value), value, searchable=searchable))

    def failure(self, value: Value, operation: str) -> None:
        """Notes an operation that could be made to fail for chosen values."""
        self.read(value)
        if self.limited(value):
            self._test(value, refusals.failure(self._placed(operation), self.named(value), operation))

    def key(self, value: Value, where: str, *, sorts: bool = False) -> None:
        """Notes that rows are grouped by a value, or with `sorts`, ordered by it."""
        self.read(value)
        if not (value.derived and self.limited(value)) or (value.folded and not sorts and self.is_searchable(value)):
            return
        why = refusals.key(self._placed(where), self.named(value), value)
        if value.joined and (value.joined.sorts or not sorts):
            for parameter in sorted(value.joined.parameters, key=lambda each: each.number):
                self.require(parameter, "punctuation", value, why)
        else:
            self._test(value, why)

    def _test(self, value: Value, refusal: str) -> None:
        self.guesses.tests.append(value)
        self.infer(self.limited(value), refusal)

    def require(
        self, parameter: Parameter, need: Need, value: Value, refusal: str, type_: str = "text", escape: str = ""
    ) -> None:
        """Allows a use of a masked value, provided that a parameter turns out as it needs to."""
        kinds = self.limited(value)
        why = None if kinds <= self.fields.filterable else refusal
        self.provisos.append(Proviso(parameter, need, kinds, why, type_, escape))

    def escape(self, value: Value, into: str) -> None:
        self.read(value)
        if self.limited(value):
            self.add_leak(refusals.escape(into, self.named(value)), self.limited(value))
        elif self.limiting and not value.fixed:
            self.unmasked_escapes.append((value, into))

    def rewrite(self, value: Value, column: Value, into: str) -> None:
        """Notes that a value which is computed from a masked column goes back into that column."""
        self.meet([value, column])
        self.read(value)
        self.infer(self.limited(value), refusals.rewrite(into, self.named(value)))

    def assign(self, value: Value, column: Value, into: str, *, same: bool) -> None:
        """A masked value may go only back into its own column. Even a masked one could test it, by its type or its
        constraints; and a value that is computed from it could be searched, sorted or tested for NULL there."""
        self.meet([value, column])
        if (same and not value.derived) or (column.kinds and not self.limited(value)):
            self.read(value)
        elif column.all_kinds:
            self.escape(value, f"{into}, which is masked but could be used to test it,")
        else:
            self.escape(value, into)

    def equal(self, left: Value, right: Value) -> Value:
        """The result of comparing two values for equality."""
        self.meet([left, right])
        for column, other in ((left, right), (right, left)):
            if column.is_whole:
                self.sought.update((kind, part) for kind in column.kinds for part in other.inputs)
        if self.detecting or self._searches(left, right) or self._searches(right, left):
            self.read(left)
            self.read(right)
            self.searched = self.searched or bool(self.limited(left) or self.limited(right))
            return Value(scalar=True)
        return self.computing(replace(computed([left, right]), nulls=frozenset()))

    def confining(self, value: Value) -> set[str]:
        """The kinds by which all the rows that a value comes from are sought."""
        tables = {table for table, _ in value.origins}
        if not tables or any(self.opened[table] != 1 for table in tables):
            return set()
        return {kind for _, kind in self.confined if all((table, kind) in self.confined for table in tables)}

    def confined_columns(self, values: Sequence[Value]) -> frozenset[tuple[int, str]]:
        return frozenset((place, kind) for place, value in enumerate(values) for kind in self.confining(value))

    def computing(self, result: Value) -> Value:
        if self.limited(result):
            self.computes = True
            self.consulted |= result.inputs
        return result

    def is_searchable(self, value: Value) -> bool:
        return value.is_whole and value.kinds <= self.fields.searchable | self.fields.revealed

    def _searches(self, column: Value, other: Value) -> bool:
        if not self.is_searchable(column):
            return False
        return (other.fixed and not other.all_kinds) or (other.is_whole and other.kinds == column.kinds)

    def named(self, value: Value) -> str:
        return refusals.columns(value, self.limited(value), self.listed)

    def _placed(self, operation: str) -> str:
        return f"{operation}, in the view {self.view}," if self.view else operation
