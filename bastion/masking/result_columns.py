"""Judges the columns of a result that a handler could not follow to a table, by their own names and values."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import lru_cache

from bastion.masking.columns import TableColumn
from bastion.masking.detected_columns import DetectedColumns
from bastion.masking.detectors.numbers import NUMBER_SHAPES, NumberTest
from bastion.masking.engine import Found, Masker
from bastion.masking.json_spans import LONGEST_STYLED
from bastion.masking.labels import Strength, labels_of
from protocols.contract import Cells, Column

# A column is judged by its content in the first so many rows, and by the start of each value.
JUDGED_ROWS, _LONGEST = 100, 500
NumberTests = tuple[tuple[str, NumberTest], ...]


@dataclass(frozen=True)
class ResultColumns:
    """The judge of those of a result's columns that may yet prove to be personal."""

    _judge: DetectedColumns
    # By place: the kind that a name gives, once the column has a value, and the columns that their content decides.
    _named: dict[int, str]
    by_content: dict[int, Column]

    @classmethod
    def of(cls, masker: Masker, columns: Sequence[Column]) -> "ResultColumns | None":
        if not (judge := DetectedColumns.of(masker)):
            return None
        named, by_content = {}, {}
        for place, column in enumerate(columns):
            if column.kinds or column.judged_by is None:
                continue
            if column.judged_by == "content":
                by_content[place] = column
            elif kind := _by_name(judge, TableColumn(column.name, column.type)):
                named[place] = kind
        return cls(judge, named, by_content) if named or by_content else None

    def kinds(self, cells: Sequence[Cells]) -> dict[int, str]:
        kinds = {place: kind for place, kind in self._named.items() if any(cells[place])}
        tables: defaultdict[str, list[tuple[int, TableColumn]]] = defaultdict(list)
        for place, column in self.by_content.items():
            if any(cells[place]):
                values = [cell[:_LONGEST].decode(errors="replace") for cell in cells[place][:JUDGED_ROWS] if cell]
                names = {column.name, *(column.origins if len(column.origins) == 1 else ())}
                tables[column.table] += [(place, TableColumn(name, column.type, sample=values)) for name in names]
        for table, columns in tables.items():
            found = self._judge.whole(table, [column for _, column in columns])
            kinds |= {place: found[column.name] for place, column in columns if column.name in found}
        return kinds


def number_tests(column: Column, kinds: frozenset[str]) -> NumberTests:
    """The tests for the numbers that a column's name may mean: `rg`, `zip`."""
    return _tests(column.name, column.origins, kinds) if column.form == "text" and not column.derived else ()


def labelled_numbers(tests: NumberTests, cells: Cells, done: Container[int]) -> dict[int, list[Found]]:
    """The cells, other than those in `done`, that pass a test."""
    return {
        row: [(0, len(cell), kind)]
        for kind, test in reversed(tests)
        for row, cell in enumerate(cells)
        if cell and row not in done and len(cell) <= LONGEST_STYLED and test(cell)
    }


@lru_cache(4096)
def _by_name(judge: DetectedColumns, column: TableColumn) -> str | None:
    """An alias is judged alone, since `p.title AS name` is no person's for standing beside an e-mail address."""
    return judge.whole("", [column]).get(column.name)


@lru_cache(4096)
def _tests(name: str, origins: frozenset[str], kinds: frozenset[str]) -> NumberTests:
    labels = (label for each in (name, *sorted(origins)) for label in labels_of(each) if label.kind in kinds)
    strong = dict.fromkeys((label.kind, label.shape) for label in labels if label.strength >= Strength.AMONG_PEOPLE)
    return tuple((kind, NUMBER_SHAPES[shape]) for kind, shape in strong if shape in NUMBER_SHAPES)
