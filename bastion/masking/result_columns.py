"""Judges the columns of a result that a handler could not follow to a table, by their own names and values."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import lru_cache

from bastion.masking.columns import TableColumn
from bastion.masking.detected_columns import DetectedColumns
from bastion.masking.detectors.numbers import NUMBER_SHAPES, NumberTest
from bastion.masking.engine import Found, Masker
from bastion.masking.labels import Strength, labels_of
from protocols.contract import Cells, Column

# A column is judged by its content in the first so many rows, and by the start of each value.
_ROWS, _LONGEST = 100, 500


class ResultColumns:
    """The judge of one result's columns. One that is found to be personal stays so for the rest of the result."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._given: Sequence[Column] | None = None
        self._judged: Sequence[Column] = ()
        self._rows = 0

    def judged(self, columns: Sequence[Column], cells: Sequence[Cells]) -> Sequence[Column]:
        if columns is not self._given:
            self._given, self._judged, self._rows = columns, columns, 0
        if self._rows < _ROWS and any(map(_is_open, self._judged)) and (judge := DetectedColumns.of(self._masker)):
            kinds = self._kinds(judge, cells)
            self._judged = [
                replace(column, kinds=frozenset([kinds[place]]), paths=(), detected=True) if place in kinds else column
                for place, column in enumerate(self._judged)
            ]
            self._rows += len(cells[0])
        return self._judged

    def _kinds(self, judge: DetectedColumns, cells: Sequence[Cells]) -> dict[int, str]:
        kinds: dict[int, str] = {}
        tables: defaultdict[str, list[tuple[int, TableColumn]]] = defaultdict(list)
        for place, column in enumerate(self._judged):
            if not (_is_open(column) and any(cells[place])):
                continue
            if column.judged_by == "content":
                values = [cell[:_LONGEST].decode(errors="replace") for cell in cells[place][:_ROWS] if cell]
                names = {column.name, *(column.origins if len(column.origins) == 1 else ())}
                tables[column.table] += [(place, TableColumn(name, column.type, sample=values)) for name in names]
            elif kind := _by_name(judge, TableColumn(column.name, column.type)):
                kinds[place] = kind
        for table, columns in tables.items():
            found = judge.whole(table, [column for _, column in columns])
            kinds |= {place: found[column.name] for place, column in columns if column.name in found}
        return kinds


def labelled_numbers(
    column: Column, cells: Cells, kinds: frozenset[str], done: Container[int]
) -> dict[int, list[Found]]:
    """The cells, other than those in `done`, that are numbers which the column's name may mean: `rg`, `zip`."""
    tests = _tests(column.name, column.origins, kinds) if column.form == "text" and not column.derived else ()
    return {
        row: [(0, len(cell), kind)]
        for kind, test in reversed(tests)
        for row, cell in enumerate(cells)
        if cell and row not in done and test(cell)
    }


def _is_open(column: Column) -> bool:
    return column.judged_by is not None and not column.kinds


@lru_cache(4096)
def _by_name(judge: DetectedColumns, column: TableColumn) -> str | None:
    """An alias is judged alone, since `p.title AS name` is no person's for standing beside an e-mail address."""
    return judge.whole("", [column]).get(column.name)


@lru_cache(4096)
def _tests(name: str, origins: frozenset[str], kinds: frozenset[str]) -> tuple[tuple[str, NumberTest], ...]:
    labels = (label for each in (name, *sorted(origins)) for label in labels_of(each) if label.kind in kinds)
    strong = dict.fromkeys((label.kind, label.shape) for label in labels if label.strength >= Strength.AMONG_PEOPLE)
    return tuple((kind, NUMBER_SHAPES[shape]) for kind, shape in strong if shape in NUMBER_SHAPES)
