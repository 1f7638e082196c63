"""Where the detectors find values in a batch of rows, and which rows therefore contain a kind."""

import re
from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate, chain
from typing import cast

from bastion.masking.engine import Found, Masker
from bastion.masking.json_spans import LONGEST_STYLED, PackedSpans
from protocols.contract import Cells, Column
from protocols.transport import large
from protocols.transport.packed import PackedCells

# By row, what was found in one column's cells, in order.
Spans = dict[int, Collection[Found]]
# The most values of a kind that one person's row is taken to have.
MOST_PER_PERSON = 5
# A line of this byte alone ends whatever layout the text before it seemed to have.
BETWEEN_CELLS = b"\n\x1e\n"
_KEY = re.compile(rb'"([^"]{1,128})"\s*:')
_IN_ONE_SET = 20_000


def is_clear(masker: Masker, places: Iterable[int], cells: Sequence[Cells]) -> bool:
    """Whether one quick scan shows that the detectors will find nothing in these columns."""
    return masker.has_no_trigger(BETWEEN_CELLS.join([_joined(cells[place]) for place in places]))


def _joined(cells: Cells) -> bytes:
    return cells.joined(BETWEEN_CELLS) if type(cells) is PackedCells else BETWEEN_CELLS.join(_lines([0], [cells]))


def find(masker: Masker, places: Collection[int], cells: Sequence[Cells]) -> dict[int, Spans]:
    """For each of these columns that has any. One scan covers them all, and no cell bears on the next."""
    lines = _lines(places, cells)
    spans: Iterable[Found]
    if sum(map(len, lines)) > LONGEST_STYLED:
        spans = chain.from_iterable(masker.find_in_slices(_slices(lines)))
    elif not (lines and (spans := masker.find(BETWEEN_CELLS.join(lines)))):
        return {}
    starts = [0, *accumulate(len(line) + len(BETWEEN_CELLS) for line in lines)]
    short: dict[int, list[Found]] = {}
    long = {line: PackedSpans() for line, cell in enumerate(lines) if len(cell) > LONGEST_STYLED}
    for start, end, kind in spans:
        for line in range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1)):
            first, last = max(start - starts[line], 0), end - starts[line]
            if line not in long:
                short.setdefault(line, []).append((first, last, kind))
            elif first < len(lines[line]):
                long[line].extend([(first, min(last, len(lines[line])), kind)])
    found: dict[int, Spans] = {}
    order, count = list(places), len(lines) // len(places)
    for line in sorted(chain(short, filter(long.get, long))):
        found.setdefault(order[line // count], {})[line % count] = short.get(line) or long[line]
    return found


def _lines(places: Iterable[int], cells: Sequence[Cells]) -> list[bytes]:
    lines: list[bytes | None] = []
    for place in places:
        lines += cells[place]
    return cast(list[bytes], lines) if all(lines) else [line or b"" for line in lines]


def _slices(lines: Sequence[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for number, line in enumerate(lines):
        for piece in chain([BETWEEN_CELLS] if number else (), large.slices(line)):
            held += piece
            if len(held) >= large.SLICE:
                yield bytes(held)
                held.clear()
    yield bytes(held)


def rows_with(
    kinds: frozenset[str], columns: Mapping[int, Column], cells: Sequence[Cells], spans: Mapping[int, Spans]
) -> set[int]:
    """The rows that contain any of these kinds: in these columns by their masks, or in any by the detectors."""
    rows: set[int] = set()
    for place, column in columns.items():
        there = cells[place]
        if not kinds.isdisjoint(column.kinds):
            rows.update(row for row, cell in enumerate(there) if _has_value(column, cell))
        for key in (path[-1] for path, kind in column.paths if kind in kinds):
            rows.update(row for row, cell in enumerate(there) if cell and has_key(cell, key))
    for by_row in spans.values():
        rows.update(row for row, found in by_row.items() if any(span[2] in kinds for span in found))
    return rows


def further_values(kinds: frozenset[str], cells: Sequence[Cells], spans: Mapping[int, Spans]) -> int:
    """How many different values of these kinds follow the first, in the rows that have too many for one person."""
    by_row: dict[int, list[tuple[bytes, Collection[Found]]]] = {}
    for place, column in spans.items():
        for row, found in column.items():
            by_row.setdefault(row, []).append((cells[place][row] or b"", found))
    counts = (_different(kinds, row) for row in by_row.values())
    return sum(count - 1 for count in counts if count > MOST_PER_PERSON)


def _different(kinds: frozenset[str], row: Sequence[tuple[bytes, Collection[Found]]]) -> int:
    values = (cell[i : min(j, i + LONGEST_STYLED)] for cell, found in row for i, j, kind in found if kind in kinds)
    if (most := sum(len(found) for _, found in row)) <= _IN_ONE_SET:
        return len(set(values))
    # One set of millions would take ten times the row's memory, and stall the loop whenever it grew.
    shards = [array("q") for _ in range(most // _IN_ONE_SET + 1)]
    for hashed in map(hash, values):
        shards[hashed % len(shards)].append(hashed)
    return sum(len(set(shard)) for shard in shards)


def _has_value(column: Column, cell: bytes | None) -> bool:
    return bool(cell) if column.detected else column.derived or cell is not None


def has_key(document: bytes, pattern: str) -> bool:
    keys = (key for piece in large.slices(document, LONGEST_STYLED, overlap=1024) for key in set(_KEY.findall(piece)))
    return any(fnmatchcase(key.decode(errors="surrogateescape").lower(), pattern) for key in keys)
