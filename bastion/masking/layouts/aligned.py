"""Rows whose cells are set apart only by spaces, as `column -t`, kubectl, pandas and sqlcmd print them."""

import re
from collections.abc import Sequence

from bastion.masking.detectors.contract import Span
from bastion.masking.layouts.finder import Findings
from bastion.masking.layouts.rows import Header, Rows

SEGMENT = re.compile(r"[^ ]++(?: [^ ]++)*+")
_DASHES = re.compile(r"[^ ]++")


def characters(line: bytes) -> str:
    return line.decode(errors="surrogateescape")


def _size(text: str) -> int:
    return len(text.encode(errors="surrogateescape"))


class AlignedRows(Rows):
    """The rows of a table whose cells start, or end, where their headings do."""

    def __init__(self, header: Header, places: Sequence[Span]) -> None:
        super().__init__(header)
        # Where each heading is in its line, in characters.
        self._places = tuple(places)

    def could_be_row(self, line: bytes) -> bool:
        return b" " in line

    def _rule(self, line: bytes) -> None:
        """Dashes under the headings show each column's whole width."""
        widths = tuple(dashes.span() for dashes in _DASHES.finditer(characters(line)))
        if len(widths) == len(self._places):
            self._places = widths

    def _row(self, line: bytes, cut: bool, at: int, found: Findings) -> int | None:
        if not self._at_start:
            return len(line) if self.in_table else None
        text, places = characters(line), self._places
        cells = self._cells(text)
        aligned = sum(start == places[column][0] or end == places[column][1] for column, (start, end) in cells.items())
        if aligned < 2 and not (self.in_table and self._rows and len(cells) > 1):
            return None
        if (not self._rows or not self.in_table) and aligned * 2 < len(cells):
            return None
        for column in self._header.columns:
            if column in cells:
                start, end = cells[column]
                if not line.isascii():
                    start, end = _size(text[:start]), _size(text[:end])
                found.value(self._labels(column, line[start:end]), at + start, at + end)
        return len(line)

    def _cells(self, text: str) -> dict[int, Span]:
        places = self._places
        segments = [segment.span() for segment in SEGMENT.finditer(text)]
        # With as many as there are headings, it does not matter that a wide value has pushed the others aside.
        if len(segments) == len(places) and segments[0][1] > places[0][0]:
            return dict(enumerate(segments))
        cells: dict[int, Span] = {}
        column = 0
        for start, end in segments:
            while start < end:
                while column + 1 < len(places) and (
                    start >= places[column + 1][0] or self._ends_right(column, start, end)
                ):
                    column += 1
                stop = self._boundary(text, column, start, end)
                cells[column] = cells.get(column, (start, stop))[0], stop
                start = stop + 1
        return cells

    def _ends_right(self, column: int, start: int, end: int) -> bool:
        """Whether a segment is past a heading, and reaches under the next."""
        return start >= self._places[column][1] and end > self._places[column + 1][0]

    def _boundary(self, text: str, column: int, start: int, end: int) -> int:
        """Where a cell ends, in a segment that may have one space between two cells."""
        if column + 1 == len(self._places) or end <= (following := self._places[column + 1][0]):
            return end
        own = self._places[column]
        edges = (following - 1, own[1]) if start == own[0] else (own[1], following - 1)
        return next((edge for edge in edges if start < edge < end and text[edge] == " "), end)
