"""Reads the regular rows of a delimited table in bulk. `DelimitedRows` has the whole rule, and reads any other line."""

from collections.abc import Callable
from typing import Any

import cython


@cython.cfunc
def _is_number(text: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.bint:
    index: cython.Py_ssize_t = start
    while index < end and 48 <= text[index] <= 57:
        index += 1
    return start < index == end


@cython.cclass
class RegularRows:
    """A reader of rows that have one line, as many cells as their header, and no escape or wrapped cell.

    `columns` has None for a column with no label. For any other it has the heading, and a test with the list to which
    the cells that pass it are added. Last comes None, or a test for the cells that are found without their label.
    """

    _delimiter: cython.int
    _quotes: cython.bint
    _drawn: cython.bint
    _longest: cython.Py_ssize_t
    _columns: list[Any]
    # For each column, the span of the latest row's cell if that is labelled and not blank.
    _cells: list[Any]
    _is_no_row: Callable[[bytes, int, int], object]

    def __init__(
        self,
        delimiter: int,
        quotes: bool,
        drawn: bool,
        longest: int,
        columns: list[Any],
        is_no_row: Callable[[bytes, int, int], object],
    ) -> None:
        self._delimiter, self._quotes, self._drawn = delimiter, quotes, drawn
        self._longest, self._columns, self._is_no_row = longest, columns, is_no_row
        self._cells = [None] * len(columns)

    def read(
        self,
        text: bytes,
        position: cython.Py_ssize_t,
        before: cython.Py_ssize_t,
        judge: Callable[[int, bytes, int], None],
    ) -> tuple[int, int]:
        """Reads the rows that start from `position` up to `before`. Returns their count, and where the last ends.

        A cell that passes no test goes to `judge`, with its column and its start.
        """
        count: cython.Py_ssize_t = 0
        line: cython.Py_ssize_t = position
        place: cython.Py_ssize_t
        start: cython.Py_ssize_t
        end: cython.Py_ssize_t
        while line < before:
            line = self._split(text, line)
            if not line:
                break
            for place in range(len(self._columns)):
                span = self._cells[place]
                if span is None:
                    continue
                column: tuple[bytes, Any, list[object], Any] = self._columns[place]
                if column[3] is not None and column[3](text, span[0], span[1]):
                    continue
                start, end = span
                value = text[start:end]
                if column[1] is not None and value != column[0] and column[1](value):
                    column[2].append(span)
                else:
                    judge(place, value, start)
            count, position = count + 1, line
            while line < before and (text[line] == 10 or text[line] == 13):
                line += 1
        return count, position

    @cython.cfunc
    def _split(self, text: bytes, line: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Notes a row's cells, and returns where the line ends. Zero if it is not regular."""
        stop: cython.Py_ssize_t = min(len(text), line + self._longest)
        index: cython.Py_ssize_t = line
        column: cython.Py_ssize_t = 0
        numbered: cython.bint = False
        byte: cython.int = 0
        while index < stop and column < len(self._columns):
            start: cython.Py_ssize_t = index
            quoted: cython.bint = self._quotes and text[index] == 34
            if quoted:
                start = index = index + 1
            closer: cython.int = 92 if quoted else self._delimiter
            while index < stop:
                byte = text[index]
                if byte == 10 or byte == 13 or byte == 34 or byte == closer:
                    break
                if byte == 0xE2 and self._drawn:
                    return 0
                index += 1
            end: cython.Py_ssize_t = index
            if quoted:
                index += 1
                if byte != 34:
                    return 0
            if index >= stop:
                return 0
            while start < end and text[start] == 32:
                start += 1
            while start < end and text[end - 1] == 32:
                end -= 1
            if not column:
                # No prompt, footer or rule starts with a number and a delimiter.
                numbered = not quoted and _is_number(text, start, end)
                # It may be the header of another table.
                if end - start == 2 and not numbered and text[start:end].lower() == b"id":
                    return 0
            self._cells[column] = (start, end) if start < end and self._columns[column] is not None else None
            column += 1
            byte = text[index]
            if byte == 10 or byte == 13:
                is_marked: cython.bint = text[line] == 46 or text[index - 1] == 46 or text[index - 1] == 43
                if column < len(self._columns) or (self._drawn and is_marked):
                    return 0
                return index if numbered or not self._is_no_row(text, line, index) else 0
            index += 1
            if byte != self._delimiter or index == stop:
                return 0
            # A bar parts two cells only with a space, or the line's end, on either side.
            if self._drawn and not (
                (index - 1 == line or text[index - 2] == 32)
                and (text[index] == 32 or text[index] == 10 or text[index] == 13)
            ):
                return 0
        return 0
