"""Tables whose cells go on in the next line, as psql draws them in its `wrapped` format.

     id |   email   |    card             -[ RECORD 1 ]-----
    ----+-----------+-----------          email | ana@examp.
      1 | ana@examp.| 4111 1111.                |.le.com
        |.le.com    |. 1111 111.

Such a row is put together again, and searched as a text of its own under the table's heading.
"""

import re
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from weakref import WeakValueDictionary

from bastion.masking import fragments
from bastion.masking.detectors.contract import CONTEXT, Job, Span, ValueFinder, Values, ValueSource, effort_of_reading
from bastion.masking.finders import Finders
from bastion.masking.scanner import Scanner

_RULE_END = rb"(?:-|\xe2\x94\x80|\xe2\x95\x90){3}(?:\+|\xe2[\x94\x95][\x80-\xbf])?[\r\n]"
# `with_wrapped_cells` gives it its kinds, and a finder that has sources.
RULES = ValueSource(frozenset(), (_RULE_END,), lambda: WrappedCellFinder(lambda _: _Found(()), ()))
_RULE = re.compile(rb"(?:[-+]|\xe2[\x94\x95][\x80-\xbf]|\[ RECORD \d{1,9} \]){4,}+")
_BREAK = re.compile(rb"[\r\n]")
_BAR = re.compile(rb"\||\xe2\x94\x82|\xe2\x95\x91")
_MARKS = (b".", "…".encode())
_MARKED = re.compile(rb"(?:\.|\xe2\x80\xa6)(?:%b|\Z)" % _BAR.pattern)
_MARK_AHEAD = re.compile(rb"(?:\.|\xe2\x80\xa6)[|\xe2\r\n]")
_ROW_START = (b" ", b"|", b"\xe2", b".")
_LONGEST_LINE, _LONGEST_ROW = 1024, 16384
# A row that has grown past this is worth a thread.
_LONG_ROW = 400


@dataclass(frozen=True)
class _Found:
    """The values in a row that has been put together."""

    values: Sequence[Values]


def with_wrapped_cells(scanner: Scanner, sources: Sequence[ValueSource]) -> Sequence[ValueSource]:
    """The sources, and one more that finds their values in wrapped cells. `scanner` must know `RULES`."""
    kinds = frozenset[str]().union(*(source.kinds for source in sources))
    # A row is here only while the result of a `job` is kept.
    known: WeakValueDictionary[bytes, _Found] = WeakValueDictionary()

    def find(text: bytes) -> _Found:
        return known.get(text) or known.setdefault(text, _Found(Finders(scanner, sources).advance(text, True)))

    finder = partial(WrappedCellFinder, find, kinds)
    return [*sources, replace(RULES, kinds=kinds, finder=finder)] if sources else sources


class WrappedCellFinder(ValueFinder):
    """Follows a table from its rule to the first line of another shape. A row with a wrap mark is not finished."""

    def __init__(self, find: Callable[[bytes], _Found], kinds: Container[str]) -> None:
        self._find = find
        self._kinds = kinds
        # The table's heading and rule, or None outside a table, and the rule's width.
        self._heading: bytes | None = None
        self._width = 0
        # Where the next line starts, and the lines of the unfinished row.
        self._line = 1
        self._row: list[Span] = []
        # Where the line before that starts, which may be a heading.
        self._above = 1

    @property
    def keep_from(self) -> int:
        return min(self.tail - CONTEXT, self._above - 1)

    def shift(self, count: int) -> None:
        self.tail -= count
        self._line -= count
        self._above -= count
        self._row = [(start - count, end - count) for start, end in self._row]

    def rewind(self, text: bytes) -> None:
        self.tail, self._line = min(self.tail, len(text)), min(self._line, len(text))

    def effort(self, text: bytes, hits: Sequence[Span], start: int) -> float:
        if not hits and self._heading is None:
            return 0
        wraps = self._row or _MARK_AHEAD.search(text, start - 1)
        return effort_of_reading(text, start, per_byte=12 if wraps else 0.1, per_line=8)

    def job(self, text: bytes, coming: Callable[[], bytes] | None, final: bool) -> Job | None:
        if not self._row or len(text) - self._row[0][0] <= _LONG_ROW:
            return None
        twin, found = self.fork(), []

        def find(joined: bytes) -> _Found:
            found.append(self._find(joined))
            return _Found(())

        def search() -> object:
            if coming:
                longer = text + coming()
                # It goes a line at a time, so as to stop at the row's end.
                for each in _BREAK.finditer(longer, twin._line):
                    twin._follow(longer, each.end())
                    if not twin._row:
                        break
                if len(longer) - twin._line > _LONGEST_LINE:
                    twin._end_table(longer)
            elif final:
                twin.advance(text, text + b"\n", (), True)
            else:
                twin.tentative(text + b"\n", ())
            return found

        twin._row, twin._find = list(self._row), find
        return search

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        values: list[Values] = []
        if hits or self._heading is not None:
            lines = closed if final else text
            for _, end in hits:
                values += self._follow(lines, end)
                if self._heading is None and self._line < end <= len(lines):
                    self._begin(lines, end - 1)
            values += self._follow(lines, len(lines))
            if final or len(text) - self._line > _LONGEST_LINE:
                values += self._end_table(text)
        if self._heading is None:
            self.tail = len(text)
            self._line = _line_start(text, len(text))
        else:
            self.tail = self._row[0][0] if self._row else _cells_from(text, self._line, len(text))
        self._above = _line_above(text, self._line)[0]
        return values

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        return self._values(closed, self._row) if self._row else ()

    def _begin(self, text: bytes, end: int) -> None:
        """Starts a table if the line that ends here is a rule."""
        start = _line_start(text, end)
        if _RULE.fullmatch(rule := text[start:end]):
            above = b"" if b"[" in rule else text[slice(*_line_above(text, start))]
            self._heading = b"%b\n%b\n" % (above, rule)
            self._width, self._line = len(rule.decode(errors="replace")), end + 1

    def _follow(self, text: bytes, limit: int) -> list[Values]:
        """Reads the table's lines that end before `limit`."""
        values: list[Values] = []
        while self._heading is not None and (found := _BREAK.search(text, self._line, limit)):
            start, end, self._line = self._line, found.start(), found.end()
            if end - start > _LONGEST_LINE or (self._row and end - self._row[0][0] > _LONGEST_ROW):
                values += self._end_table(text)
            elif start == end:
                continue
            elif _RULE.fullmatch(text, start, end):
                values += self._end_row(text)
                self._begin(text, end)
            elif (has_bar := _BAR.search(text, start, end)) or text.startswith(_ROW_START, start, end):
                marked = _MARKED.search(text, start, end) and (
                    has_bar or len(text[start:end].decode(errors="replace")) == self._width
                )
                if marked or self._row:
                    self._row.append((start, end))
                if self._row and not marked:
                    values += self._end_row(text)
            # A pager's prompt or a status line is drawn over, and the table goes on after it.
            elif text.startswith((b"\n", b"\r\n"), end):
                values += self._end_table(text)
            elif end + 1 == len(text):
                self._line = start
                break
        return values

    def _end_table(self, text: bytes) -> list[Values]:
        values = self._end_row(text)
        self._heading = None
        return values

    def _end_row(self, text: bytes) -> list[Values]:
        row, self._row = self._row, []
        return self._values(text, row) if row else []

    def _values(self, text: bytes, row: list[Span]) -> list[Values]:
        joined, cut = bytearray(b"\n" + (self._heading or b"")), []
        # The index in `text` of each byte of `joined`, or zero.
        indices = [0] * len(joined)
        for number, column in enumerate(zip_longest(*(_cells(text, *line) for line in row))):
            added = b"| " if number else b" " * text.startswith(b" ", row[0][0])
            joined += added
            indices += [0] * len(added)
            goes_on = False
            for start, end, goes_on in filter(None, column):  # noqa: B007
                joined += text[start:end]
                indices += range(start, end)
            if goes_on:
                cut += fragments.before_cut(bytes(joined), self._kinds)
            joined += b" "
            indices.append(0)
        first, values = _cells_from(text, *row[0]), []
        for kind, spans, _ in [*self._find(bytes(joined) + b"\n").values, *cut]:
            for start, end in spans:
                if pieces := _runs([index for index in indices[start:end] if index >= first]):
                    values.append(Values(kind, pieces, pieces[:1]))
        return values


def _line_start(text: bytes, end: int) -> int:
    low = max(0, end - _LONGEST_LINE)
    start = max(low, text.rfind(b"\n", low, end))
    return max(start, text.rfind(b"\r", start, end)) + 1


def _line_above(text: bytes, start: int) -> Span:
    low = max(1, start - 8)
    end = low + len(text[low:start].rstrip(b"\r\n"))
    return _line_start(text, end), end


def _cells_from(text: bytes, start: int, end: int) -> int:
    """Where the cells of a line start that may wrap. A record's label does not, and a prompt is no row."""
    if text.startswith(_ROW_START, start, end):
        return start
    bar = _BAR.search(text, start, end)
    return bar.start() if bar else end


def _cells(text: bytes, start: int, end: int) -> list[tuple[int, int, bool]]:
    """Where the text of each cell of a line is, and whether it goes on in the next."""
    bars = list(_BAR.finditer(text, start, end))
    cells = []
    for low, high in zip([start, *(bar.end() for bar in bars)], [*(bar.start() for bar in bars), end], strict=True):
        cell = text[low:high]
        opening = next((len(mark) for mark in _MARKS if cell.startswith(mark)), 0)
        closing = next((len(mark) for mark in _MARKS if cell[opening:].endswith(mark)), 0)
        first = low + (opening or len(cell) - len(cell.lstrip(b" ")))
        cells.append((first, max(first, high - closing if closing else low + len(cell.rstrip(b" "))), bool(closing)))
    return cells


def _runs(indices: list[int]) -> list[Span]:
    runs: list[Span] = []
    for index in indices:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == index else index, index + 1))
    return runs
