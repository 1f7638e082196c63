"""Many small JSON cells of a column as one stream, since setting up a stream and a scan costs more than a cell does."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from bastion.masking.engine import Found
from bastion.masking.json_parts import is_document

_LONGEST_CELL, _LONGEST_TEXT = 4 << 10, 16 << 10


class JoinedCells(NamedTuple):
    """Some rows, their cells as a line each, and what the detectors found in those."""

    rows: list[int]
    text: bytes
    found: list[Found]


def joined(cells: Mapping[int, bytes], spans: Mapping[int, Collection[Found]]) -> Iterator[JoinedCells]:
    """Leaves out any cell that is not a whole document on one line, as it could bear on the next."""
    rows: list[int] = []
    size = 0
    for row, cell in cells.items():
        if len(cell) <= _LONGEST_CELL and b"\n" not in cell and is_document(cell):
            rows.append(row)
            if (size := size + len(cell)) > _LONGEST_TEXT:
                yield _joined(rows, cells, spans)
                rows, size = [], 0
    if len(rows) > 1:
        yield _joined(rows, cells, spans)


def _joined(rows: Sequence[int], cells: Mapping[int, bytes], spans: Mapping[int, Collection[Found]]) -> JoinedCells:
    found: list[Found] = []
    at = 0
    for row in rows:
        size = len(cells[row])
        found += [(at + start, at + min(end, size), kind) for start, end, kind in spans.get(row, ()) if start < size]
        at += size + 1
    return JoinedCells(list(rows), b"\n".join([cells[row] for row in rows]), found)
