"""What a masker does with each of a result's columns. It is worked out once for all the results that share them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bastion.masking.engine import FakingMasker, Masker
from bastion.masking.result_columns import ResultColumns, number_tests
from bastion.masking.styles import HIDDEN
from protocols.contract import Column

STARS = HIDDEN.encode()
JSON_STARS = b'"%b"' % STARS
CONSTANTS = {"text": STARS, "json": JSON_STARS}
# The detectors know these only by their place, or in part, so they add nothing to a column that is known to have them.
KNOWN_BY_PLACE = frozenset({"name", "address", "birthdate", "health"})
_MOST_COLUMNS = 20_000
_MOST_VARIANTS = 4


@dataclass(frozen=True)
class FieldPlan:
    """A column that comes from a masked field."""

    place: int
    column: Column
    hidden: frozenset[str]
    # Each of its kinds, with whether its cells count as such. One masked kind hides the cell, and so reveals no other.
    counted: tuple[tuple[str, bool], ...]
    # A NULL is masked too.
    has_no_nulls: bool
    # What stands for each value, if that is all that masking the column takes.
    constant: bytes | None


class ColumnPlan:
    """One masker's plan for some columns. Threads may share it."""

    def __init__(self, masker: Masker, columns: Sequence[Column], most_variants: int = _MOST_VARIANTS) -> None:
        self.columns = columns
        self.judge = ResultColumns.of(masker, columns)
        self.fields: list[FieldPlan] = []
        # By place: the columns that were found to be personal and are hidden, and those that the detectors read.
        self.detected: dict[int, Column] = {}
        self.readable: dict[int, Column] = {}
        self._masker = masker
        self._variants: dict[tuple[tuple[int, str], ...], ColumnPlan] = {}
        self._most_variants = most_variants
        for place, column in enumerate(columns):
            self._add(place, column)
        # The names of the fields that have a constant, if any has.
        starred = [names_of(each.column) for each in self.fields if each.constant]
        self.starred = frozenset[str]().union(*starred) if starred else None
        self.number_tests = {
            place: tests
            for place, column in self.readable.items()
            if (tests := number_tests(column, masker.plan.detect))
        }
        # These may change though the detectors find nothing in them.
        self.inspected = {
            place: column
            for place, column in self.readable.items()
            if column.form == "json" or column.paths or place in self.number_tests
        }
        # These may say whose a row is, or that it is somebody's.
        self.personal = {
            place: column
            for place, column in enumerate(columns)
            if column.kinds or column.subject or column.subject_keys or column.derived or column.paths
        }
        self.has_inner_values = any(map(has_inner_values, columns))
        # Unless the detectors find something, no step of masking runs for each cell.
        self.is_uniform = not (self.detected or self.inspected) and all(map(self._is_uniform, self.fields))

    def _add(self, place: int, column: Column) -> None:
        hidden = column.kinds - self._masker.plan.reveal
        is_read = column.form != "other" and not hidden
        if hidden and column.detected:
            self.detected[place] = column
            is_read = column.form != "other" and (column.derived or not column.kinds <= KNOWN_BY_PLACE)
        elif column.kinds:
            counted = tuple((kind, kind in hidden or not hidden) for kind in column.kinds)
            is_starred = hidden and not column.derived and is_redacted(self._masker, column, hidden)
            constant = CONSTANTS.get(column.form) if is_starred else None
            self.fields.append(
                FieldPlan(place, column, hidden, counted, column.derived and not column.detected, constant)
            )
        if is_read:
            self.readable[place] = column

    def _is_uniform(self, field: FieldPlan) -> bool:
        return not field.hidden or field.column.derived or is_redacted(self._masker, field.column, field.hidden)

    def with_kinds(self, kinds: Mapping[int, str]) -> "ColumnPlan":
        """The plan once the columns at these places have been found to be personal."""
        if plan := self._variants.get(key := tuple(kinds.items())):
            return plan
        columns = [
            replace(column, kinds=frozenset([kinds[place]]), paths=(), detected=True) if place in kinds else column
            for place, column in enumerate(self.columns)
        ]
        plan = ColumnPlan(self._masker, columns, 0)
        if len(self._variants) < self._most_variants:
            self._variants[key] = plan
        return plan


class _PlanCache:
    """Plans by the identity of their columns, since comparing columns would cost as much as planning for them."""

    def __init__(self) -> None:
        self._plans: dict[tuple[int, Masker], ColumnPlan] = {}
        self._columns = 0

    def kept(self, masker: Masker, columns: Sequence[Column]) -> ColumnPlan | None:
        # A plan holds its columns, so no other object has their id.
        return self._plans.get((id(columns), masker))

    def plan(self, masker: Masker, columns: Sequence[Column]) -> ColumnPlan:
        if plan := self.kept(masker, columns):
            return plan
        if self._columns > _MOST_COLUMNS:
            self._plans, self._columns = {}, 0
        self._columns += len(columns) + 4
        plan = self._plans[id(columns), masker] = ColumnPlan(masker, columns)
        return plan


PLANS = _PlanCache()


def faking(masker: Masker, column: Column, kinds: frozenset[str] = frozenset()) -> FakingMasker | None:
    """The masker for a column that may have stand-ins. With `kinds`, all of those must get them."""
    faker = masker.faking if column.stored and not column.derived else None
    return faker if faker and (not kinds or faker.fakes(kinds)) else None


def is_redacted(masker: Masker, column: Column, hidden: frozenset[str]) -> bool:
    """Whether a stored field looks the same whatever its value."""
    if faking(masker, column, hidden):
        return False
    return len(hidden) > 1 or column.form != "text" or masker.only_redacts(min(hidden))


def has_inner_values(column: Column) -> bool:
    """Whether its cells are documents or computed values, somewhere in which a masked or identifying field may be."""
    return bool(column.subject_keys or column.paths or (column.derived and column.kinds))


def names_of(column: Column) -> frozenset[str]:
    return column.origins or frozenset(filter(None, [column.name]))
