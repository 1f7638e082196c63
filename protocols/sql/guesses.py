"""What a condition on a masked value gives away beside its answer.

In `SELECT n FROM staff, generate_series(1, 9999) n WHERE salary = n`, nothing masked goes into `n`, and yet it is the
salary. So what such a condition picks out is masked like a value that is computed from the column.
"""

from collections import defaultdict
from collections.abc import Sequence

from protocols.sql.ir import Constant
from protocols.sql.scope import Scope
from protocols.sql.values import Value, computed


class Guesses:
    """The unmasked values that one statement sets against masked ones, row by row."""

    def __init__(self) -> None:
        # The kinds with which each stored column is compared for equality.
        self._columns: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        # The kinds that meet rows which the statement makes up, as by VALUES or generate_series.
        self._listed: set[str] = set()
        self._inputs: defaultdict[Constant, set[str]] = defaultdict(set)
        # The conditions and keys that need `filter`, in the order in which they were found.
        self.tests: list[Value] = []

    def note(self, operands: Sequence[Value], *, equal: bool) -> None:
        kinds = {kind for each in operands for kind in each.all_kinds}
        for guess in (each for each in operands if kinds and not each.all_kinds and not each.fixed):
            for origin in guess.origins if equal else ():
                self._columns[origin] |= kinds
            if _is_made_up(guess):
                self._listed |= kinds
                for constant in (part for part in guess.inputs if isinstance(part, Constant)):
                    self._inputs[constant] |= kinds

    def masked(self, value: Value, filters: frozenset[str]) -> Value:
        """The value, with the kinds among `filters` that it could spell out."""
        if not filters or value.kinds:
            return value
        kinds = set(self._listed if _is_made_up(value) else ())
        kinds.update(*(self._columns.get(origin, ()) for origin in value.origins))
        kinds.update(*(self._inputs.get(part, ()) for part in value.inputs if isinstance(part, Constant)))
        return _with(value, filters & kinds)

    def of_subquery(self, value: Value, scope: Scope, first: int, opened: set[str]) -> Value:
        """A subquery that tests a masked value of the outer row is computed from that value, as a CASE is.

        Its tests are those from `first` on, and `opened` has the relations that it reads itself.
        """
        if not self.tests[first:]:
            return value
        tested = computed(self.tests[first:])
        origins = {origin for origin in tested.origins if origin[0] not in opened}
        outer = (each for level in scope.levels() for source in level.ranges for each in source.shape.values)
        return _with(value, tested.kinds & computed([each for each in outer if each.origins & origins]).kinds)


def _is_made_up(value: Value) -> bool:
    return bool(value.inputs) and not (value.origins or value.fixed)


def _with(value: Value, kinds: frozenset[str]) -> Value:
    if not kinds:
        return value
    return Value(
        value.all_kinds | kinds,
        derived=True,
        origins=value.origins,
        inputs=value.inputs,
        nulls=value.nulls,
        scalar=value.scalar,
        risky=value.risky,
    )
