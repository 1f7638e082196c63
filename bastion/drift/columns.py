"""Works out which columns of a table continue those of an earlier one, where no ids say so.

Two listings often fit several histories: a rename looks like a drop and an add. A column is then paired with each one
that it could have become, since a wrong pair only masks too much.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from itertools import product, takewhile

from protocols.contract.tables import TableColumn

Columns = Sequence[TableColumn]
Pair = tuple[TableColumn, TableColumn]
# The names of the nearest columns on either side that both tables have. None stands for an end of the table.
_Gap = tuple[str | None, str | None]

_FAMILIES = {
    "flag": re.compile(r"bool|bit|tinyint"),
    "number": re.compile(r"(small|medium|big)?int\d?|decimal|numeric|float\d?|double|money"),
    "time": re.compile(r"date|time\w*|datetime|year"),
}


def renamed_columns(old: Columns, new: Columns) -> Iterator[Pair]:
    """Each old column with each new one, of another name, that it may have become."""
    if [column.name for column in old] == [column.name for column in new]:
        return
    common = {column.name for column in old} & {column.name for column in new}
    yield from _exchanged([each for each in old if each.name in common], [each for each in new if each.name in common])
    yield from _set_aside(old, new, common)
    lost, added = _by_gap(old, common), _by_gap(new, common)
    for gap, gone in lost.items():
        here = added.get(gap, [])
        yield from _in_gap(gone, here, is_last=gap[1] is None)
        for where, there in added.items():
            for column, other in product(gone, there):
                if _alike(column, other):
                    yield column, other
                elif where != gap and _family(column) == _family(other):
                    # CHANGE can move a column while it renames it, and what fills its place may be a new one.
                    is_spare = len(there) > len(lost.get(where, ()))
                    unexplained = len(gone) > len(here) or all(_family(each) != _family(column) for each in here)
                    if unexplained or (is_spare and gap[1] is None):
                        yield column, other


def _exchanged(old: Columns, new: Columns) -> Iterator[Pair]:
    """Columns that exchange names leave their types in place. Columns that are reordered take theirs along."""
    moved = [(before, after) for before, after in zip(old, new, strict=True) if before.name != after.name]
    in_place = all(before.type == after.type for before, after in moved)
    successor, types = {before.name: after.name for before, after in moved}, {each.name: each.type for each in new}
    for before, after in moved:
        swapped = successor[after.name] == before.name
        if in_place or (swapped and (before.type == after.type or before.type != types[before.name])):
            yield before, after


def _set_aside(old: Columns, new: Columns, common: set[str]) -> Iterator[Pair]:
    """A column that gave its name up to another: `email` became `email_old`, and there is an `email` again."""
    for place, holder in enumerate(new if len(new) > len(common) else ()):
        column = next((each for each in old if each.name == holder.name), None)
        if column is None:
            continue
        others = common - {column.name}
        gap, around = next(each for each in _by_gap(old, others).items() if column in each[1])
        there = _by_gap(new, others).get(gap, [])
        # If the name is still in its gap, its holder may be a neighbour, or a column that was added at the end.
        displaced = holder not in there or len(around) > 1
        for other in there:
            if other.name in common or _family(other) != _family(column):
                continue
            precedes = other.number < holder.number
            in_its_place = there.index(other) == around.index(column)
            appended = precedes and gap[1] is None
            if holder not in there or (in_its_place and displaced) or appended or (precedes and _alike(column, other)):
                yield column, other
                if place < len(old) and old[place] != column and _family(old[place]) == _family(holder):
                    yield old[place], holder


def _in_gap(gone: Columns, added: Columns, *, is_last: bool) -> Iterator[Pair]:
    if len(gone) == len(added):
        in_turn = list(zip(gone, added, strict=True))
        # The end is where ADD puts a column, so there the place alone says little.
        yield from (pair for pair in in_turn if not is_last or _is_convertible(*pair))
        if all(before.type == after.type for before, after in in_turn):
            # At the end, one column may have been dropped and another added, so that those between have moved up.
            shifted = zip(reversed(gone[1:]), reversed(added[:-1]), strict=True)
            yield from takewhile(lambda pair: is_last and pair[0].type == pair[1].type, shifted)
            return
    for column in gone:
        same = [other for other in added if _family(other) == _family(column)]
        yield from ((column, other) for other in same or added if _is_convertible(column, other))


def _by_gap(columns: Columns, common: Collection[str]) -> dict[_Gap, list[TableColumn]]:
    """The columns that are not in `common`, by where they stand among those that are."""
    gaps: dict[_Gap, list[TableColumn]] = {}
    before, run = None, list[TableColumn]()
    for column in columns:
        if column.name not in common:
            run.append(column)
            continue
        if run:
            gaps[before, column.name] = run
        before, run = column.name, []
    return gaps | ({(before, None): run} if run else {})


@lru_cache(4096)
def _family(column: TableColumn) -> str:
    return next((name for name, types in _FAMILIES.items() if types.fullmatch(column.type)), "text")


def _is_convertible(old: TableColumn, new: TableColumn) -> bool:
    families = {_family(old), _family(new)}
    return len(families) == 1 or families in ({"text", "number"}, {"text", "time"}, {"flag", "number"})


@lru_cache(4096)
def _alike(old: TableColumn, new: TableColumn) -> bool:
    """Whether one name holds the other, or nearly is the other."""
    first, second = (column.name.lower().replace("_", "") for column in (old, new))
    holds = min(len(first), len(second)) > 2 and (first in second or second in first)
    return (holds or bool(get_close_matches(first, [second], 1, 0.85))) and _is_convertible(old, new)
