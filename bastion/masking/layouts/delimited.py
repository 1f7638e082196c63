"""Rows whose cells are set apart by a character: CSV and its kin, `COPY`, and tables drawn with bars."""

import re
from dataclasses import dataclass, replace
from functools import cache, partial

from bastion.masking.detectors.checks import is_found_alone
from bastion.masking.detectors.contract import effort_of_reading
from bastion.masking.labels import Strength
from bastion.masking.layouts.finder import LONGEST_SLICE, Findings
from bastion.masking.layouts.labelling import Labels
from bastion.masking.layouts.regular_rows import RegularRows
from bastion.masking.layouts.rows import NO_ROW, Header, Rows
from bastion.masking.layouts.shapes import LISTED, SHAPES, Evidence

_BOX = rb"\xe2\x94[\x82\x83]|\xe2\x95\x91"
# A cell that is open for longer than this had no closing quote.
_MOST_LINES = 1000
_QUOTED = re.compile(rb'(?:[^"\\]++|""|\\"(?![,;|\t]|\Z)|\\)*+')
_OPENING = re.compile(rb' *+"')
# What `cat -n`, `grep -n` and an editor put before a line.
LINE_NUMBER = re.compile(rb" *+\d++[ \t:]")
# psql marks a cell that goes on in the next line, at its right edge, and one that it wrapped at the left edge too.
_MARKS = (b"+", b".", "↵".encode(), "…".encode())

_FOUND_ALONE = {kind: partial(is_found_alone, kind) for kind in ("cpf", "card")}


@dataclass(frozen=True)
class Dialect:
    """How the cells of a line are set apart."""

    delimiter: re.Pattern[bytes]
    quotes: bool = True
    # Cells are padded to one width.
    drawn: bool = False
    numbered: bool = False
    # The one byte that is the delimiter in a regular row.
    byte: bytes = b""


@cache
def separated_by(delimiter: bytes, *, quotes: bool = True) -> Dialect:
    return Dialect(re.compile(re.escape(delimiter)), quotes, byte=delimiter)


DRAWN = Dialect(re.compile(rb"(?<![^ +.\xb5\xa6])\|(?![^ .\xe2])|%b" % _BOX), quotes=False, drawn=True, byte=b"|")
ONE_COLUMN = Dialect(re.compile(rb"(?!)"))


class DelimitedRows(Rows):
    """The rows of a delimited table. A cell may be longer than a slice, and a quoted one may have several lines."""

    def __init__(self, header: Header, dialect: Dialect) -> None:
        super().__init__(header)
        self._dialect = dialect
        self._column = self._quoted_lines = 0
        self._in_quotes = False
        # The labels of the cell that the last slice ended in.
        self._open: Labels | None = None
        # The cells of a drawn table that go on in the next line.
        self._wrapped: tuple[tuple[int, Labels], ...] = ()
        # The reader of regular rows, with the findings that it adds to.
        self._regular: tuple[Findings, RegularRows] | None = None

    @property
    def in_record(self) -> bool:
        return self._in_quotes

    def could_be_row(self, line: bytes) -> bool:
        return self._dialect is ONE_COLUMN or self._dialect.delimiter.search(line) is not None

    def _rule(self, line: bytes) -> None:
        if not self._rows and b"=" not in line:
            self._header = replace(self._header, trusted=Evidence.POSSIBLE)

    def may_mask(self, text: bytes, position: int) -> bool:
        if not super().may_mask(text, position):
            return False
        passed = len(self._dialect.delimiter.findall(text[position:]))
        return not self._at_start or self._in_quotes or passed >= min(self._header.columns)

    def effort(self, text: bytes, start: int) -> float | None:
        if not self._dialect.byte or self._dialect.drawn:
            return None
        cells = text.count(self._dialect.byte, start)
        return 2 * cells + effort_of_reading(text, start, per_byte=0.3, per_line=10 + 12 * len(self._header.columns))

    def _regular_rows(self, text: bytes, position: int, before: int, found: Findings) -> tuple[int, int]:
        dialect = self._dialect
        # Until a cell has been accepted, any row may end the table.
        if not (self._accepted and dialect.byte) or dialect.numbered or self._in_quotes or self._wrapped:
            return 0, position
        if self._regular is None or self._regular[0] is not found:
            self._regular = found, self._regular_reader(found)
        count, end = self._regular[1].read(text, position, before, partial(self._judge, found))
        if count:
            self._column, self._open, self._quoted_lines = len(self._header.names) - 1, None, 0
        return count, end

    def _regular_reader(self, found: Findings) -> RegularRows:
        header, dialect = self._header, self._dialect
        columns: list[object] = [None] * len(header.names)
        for column, (label, *_) in header.columns.items():
            # A value that a sure label accepts has no other label, and says nothing of the values after it.
            is_sure = label.strength == Strength.SURE and label.shape != LISTED
            shape = SHAPES[label.shape]
            test = (header.trusted == Evidence.POSSIBLE and shape.plain) or shape.tests[header.trusted]
            alone = _FOUND_ALONE.get(label.kind) if label.kind == label.shape else None
            columns[column] = (
                (header.names[column], test, found.whole(label.kind), alone) if is_sure else (b"", None, [], None)
            )
        return RegularRows(ord(dialect.byte), dialect.quotes, dialect.drawn, LONGEST_SLICE, columns, NO_ROW.match)

    def _judge(self, found: Findings, column: int, value: bytes, start: int) -> None:
        found.value(self._labels(column, value), start, start + len(value))

    def _row(self, line: bytes, cut: bool, at: int, found: Findings) -> int | None:
        start = 0
        if is_new := self._at_start and not self._in_quotes:
            self._column, self._open, self._quoted_lines = 0, None, 0
            if self._dialect.numbered and (number := LINE_NUMBER.match(line)):
                start = number.end()
        elif self._at_start:
            self._quoted_lines += 1
            self.done = self._quoted_lines > _MOST_LINES
        first, was_open = self._column, self._open
        cells, taken = self._split(line, start, cut)
        if is_new and line[cells[0][0] : cells[0][1]].lower() == b"id":
            # It is the header of another table, which has no labels.
            self.done = True
            return None
        if is_new and not (cut or self._in_quotes or self._fits(len(cells))):
            return None
        is_open = self._in_quotes or (cut and taken == len(line) and self._column < first + len(cells))
        wrapped, self._wrapped, self._open = dict(self._wrapped), (), () if is_open else None
        for column in self._header.columns:
            if not 0 <= (index := column - first) < len(cells):
                continue
            begin, end = cells[index]
            goes_on = is_open and index == len(cells) - 1
            if index == 0 and was_open is not None:
                labels = was_open
                found.piece(labels, at + begin, at + end)
            elif self._dialect.drawn:
                labels = self._drawn(column, line[begin:end], wrapped.get(column), at + begin, found)
            else:
                labels = self._plain(column, line[begin:end], at + begin, goes_on, found)
            if goes_on:
                self._open = labels
            if self._dialect is ONE_COLUMN and not labels and self._header.trusted != Evidence.POSSIBLE:
                self.done = True
        return taken

    def _fits(self, count: int) -> bool:
        """A row may be ragged or cut at a margin, but only an exact one starts the table or resumes it."""
        expected = len(self._header.names)
        if self._dialect is ONE_COLUMN and not self.in_table and self._header.trusted == Evidence.POSSIBLE:
            self.done = True
            return False
        if count == expected:
            return True
        return count > 1 and (self.in_table or count > max(2, expected // 2)) and bool(self._rows or expected > 3)

    def _split(self, line: bytes, position: int, cut: bool) -> tuple[list[tuple[int, int]], int]:
        """The cells of a slice without their quotes, and how much of it they take."""
        cells: list[tuple[int, int]] = []
        dialect, continues = self._dialect, self._open is not None
        while True:
            begin, end = position, None
            if not self._in_quotes and not continues and dialect.quotes and (opening := _OPENING.match(line, position)):
                self._in_quotes, begin = True, opening.end()
            if self._in_quotes:
                body = _QUOTED.match(line, begin)
                assert body
                end = body.end()
                # A quote at the end of a cut slice may be half of a pair.
                self._in_quotes = end >= len(line) - cut
            delimiter = None if self._in_quotes else dialect.delimiter.search(line, begin if end is None else end)
            if delimiter is None and cut and cells:
                self._in_quotes = False
                return cells, position
            stop = delimiter.start() if delimiter else len(line)
            cells.append((begin, stop if end is None else end))
            if delimiter is None:
                return cells, max(1, end) if self._in_quotes and end is not None else len(line)
            position, continues = delimiter.end(), False
            self._column += 1

    def _plain(self, column: int, cell: bytes, at: int, goes_on: bool, found: Findings) -> Labels:
        value = cell.strip(b" ")
        if labels := self._labels(column, value):
            start = at + cell.index(value)
            found.start(labels, start, at + len(cell) if goes_on else start + len(value), goes_on=goes_on)
        return labels

    def _drawn(self, column: int, cell: bytes, wrapped: Labels | None, at: int, found: Findings) -> Labels:
        """A piece of a wrapped value need not look like one."""
        mark = next((mark for mark in _MARKS if cell.endswith(mark)), b"")
        value = cell.removesuffix(mark).removeprefix(b".").removeprefix(_MARKS[3]).strip(b" ")
        start = at + cell.index(value)
        if labels := wrapped:
            found.piece(labels, start, start + len(value))
        else:
            sure = (label for label in self._header.columns[column][:1] if mark and label.strength == Strength.SURE)
            labels = self._labels(column, value) or tuple(sure)
            found.value(labels, start, start + len(value))
        if mark and labels:
            self._wrapped += ((column, labels),)
        return labels
