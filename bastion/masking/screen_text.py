"""The lines of a screen as a person reads them: a pane at a time, wrapped rows joined, and no line numbers.

Text is read when it is drawn, together with what already stands before and after it in its line. So whichever piece
completes a value is found, in whatever order a program draws. What stood there already has gone out, and has no offset.
"""

import re
from collections.abc import Container, Sequence

from bastion.masking import fragments
from bastion.masking.detectors.contract import CONTEXT, Span, Values
from bastion.masking.grid import EMPTY, WIDE, Grid, Row

SENT = -1
# How many cells of the rows above and below are read again with a row.
_ABOVE, _BELOW = 320, 80
# Past so many rows in a block of the stream, none is read again, or a flood of small changes would stall the relay.
_ROWS_PER_BLOCK, _BLOCK = 2048, 8192
_BYTE_EFFORT, _ROW_EFFORT = 8, 30
_BLANKS = " " + EMPTY
_UNDECIDED = re.compile(r" *\d*")
# What people have an editor draw at the start of a row that goes on from the one above.
_WRAP_MARK = re.compile(r" *[↪↳⤷→…>+]+ ?")
_LINE_NUMBER = re.compile(r" *\d+ ")
# An editor that wraps at words pads the row after one of these, or else after a space.
_BREAKS = b"@.-+/ \n"


class ScreenText:
    """A window on the text of the lines that are drawn, with the offset in the stream of each of its bytes.

    While it is idle, the line is one that the stream's own text shows as well, and is kept out of the window.
    """

    def __init__(self, kinds: Container[str]) -> None:
        self.end = 0
        self.pieces: list[Values] = []
        """The pieces of values that were found at margins. The tracker takes them away."""
        self.effort = 0.0
        """The microseconds that drawing and searching may have taken so far, as a finder estimates them."""
        self._kinds = kinds
        self._text = bytearray(b"\n")
        self._offsets = [SENT]
        self._idle_from: int | None = 1
        self._scanned = 1
        # The row that is being drawn, its pane, and the offsets of the cells that are new in it.
        self._row: Row | None = None
        self._y = self._left = self._right = self._drawn = 0
        self._new: list[int] = []
        # The column up to which it has been read. This is None until it is known how the row begins.
        self._read: int | None = None
        # If it may go on from the row above: what stands between the two, and whether the terminal wrapped there.
        self._joint: str | None = None
        self._wrapped = False
        # Whether the text ends at a margin, and whether this program seems to cut its rows there.
        self._cut = self._cuts_rows = False
        self._block = self._rows = 0
        # The index of the row's first character, while that may be the end of a value.
        self._head: int | None = None
        # The offsets of the rows that were added above, while the start of their line may still come.
        self._waiting: dict[Row, list[int]] = {}
        # Whether the program has shown that it makes the terminal wrap wherever a line goes on.
        self._marks_wraps = False
        self._number = ""
        self._number_width = 0
        self.full_screen = False

    @property
    def text(self) -> bytes:
        return bytes(self._text[: self._idle_from])

    def take_changed(self) -> bool:
        """Whether the window has grown since this was last asked."""
        scanned, self._scanned = self._scanned, self._idle_from or len(self._text)
        return scanned != self._scanned

    @property
    def is_idle(self) -> bool:
        return self._idle_from is not None

    def offset(self, index: int) -> int:
        """The offset of the first byte that is new from this index on, or that a margin may yet make a piece of."""
        offsets = self._offsets[index : self._idle_from] + self._offsets[self._pending() :]
        if self._row and self._read is None:
            cells = self._row.cells[self._left : self._drawn]
            offsets += [new for new, cell in zip(self._new[self._left :], cells, strict=False) if cell not in _BLANKS]
        offsets += next(iter(self._waiting.values()), ())
        return min(filter(SENT.__ne__, offsets), default=self.end)

    def offsets(self, spans: list[Span]) -> list[Span]:
        """Each run of new bytes. Spaces are left out, since they may be padding."""
        runs: list[Span] = []
        for start, end in spans:
            for offset, byte in zip(self._offsets[start:end], self._text[start:end], strict=True):
                if offset != SENT and byte != 0x20:
                    runs.append((runs.pop()[0] if runs and runs[-1][1] == offset else offset, offset + 1))
        return runs

    def edges(self, spans: list[Span]) -> list[Span]:
        return [(self._offsets[start], self._offsets[end - 1] + 1) for start, end in spans]

    def forget(self, count: int) -> None:
        self._text[: count + 1], self._offsets[: count + 1] = b"\n", [SENT]
        self._scanned -= count
        if self._idle_from is not None:
            self._idle_from -= count
        if self._head is not None:
            self._head -= count

    def tentative(self) -> list[Values]:
        """The piece at the margin, if nothing follows."""
        at_margin = self.full_screen and (self._cut or self._is_at_margin())
        return self._before_cut() if at_margin else []

    def reached(self, offset: int) -> None:
        if offset // _BLOCK != self._block:
            self._block, self._rows = offset // _BLOCK, 0

    def wake(self) -> None:
        """Adds the line so far to the window. All but its last word may have gone out."""
        if self._idle_from is not None:
            self.trim()
            sent = self._pending() - self._idle_from
            self._offsets[self._idle_from : self._idle_from + sent] = [SENT] * sent
            self.effort += _BYTE_EFFORT * (len(self._text) - self._idle_from)
            self._idle_from = None

    def trim(self) -> None:
        if self._idle_from is not None:
            del self._text[self._idle_from : -CONTEXT], self._offsets[self._idle_from : -CONTEXT]

    def rest(self, grid: Grid) -> None:
        """Ends the line, and becomes idle."""
        if self._idle_from is None:
            self.close(grid)
        else:
            del self._text[self._idle_from :], self._offsets[self._idle_from :]
        self._row, self._joint, self._cut = None, None, False
        self._marks_wraps = False
        self._waiting.clear()
        self._idle_from, self._cuts_rows, self._number_width = len(self._text), False, 0

    def room(self, grid: Grid) -> int:
        """Prepares for text at the cursor, and returns how many cells there are before its pane's edge."""
        x, y, row = grid.x, grid.y, grid.rows[grid.y]
        self._marks_wraps |= row is self._row and self._wrapped and self._read is None and (x, self._drawn) == (0, 1)
        if row is not self._row or not (self._read or self._left) <= x < self._right:
            left, right = row.pane(x)
            # An editor draws its left window first, and each row's border after the row.
            if y and (upper := grid.rows[y - 1].pane(x))[0] == left:
                right = min(right, upper[1])
            if (left, right) == (self._left, self._right) and self._is_below(grid):
                self._end_row()
                self._waiting.clear()
            else:
                self.close(grid)
                self._left, self._right = left, right
                if y or not row.added_above or row.cells.strip(EMPTY) or len(self._waiting) >= grid.height:
                    self._waiting.clear()
                top = y
                reach = _ABOVE if self._rows < _ROWS_PER_BLOCK else 0
                while top and (y - top) * (right - left) < reach and self._goes_on(grid.rows[top - 1]):
                    top -= 1
                for above in range(top, y):
                    self._open(grid, above)
                    self._end_row()
            self._open(grid, y)
            if row.added_above and not y and self.full_screen and not row.cells.strip(EMPTY):
                self._waiting[row] = self._new
        return min(self._right, grid.margin) - x

    def drawn(self, column: int, offsets: Sequence[int], *, highlighted: bool) -> None:
        """Reads the cells that were drawn after a call of `room`."""
        end = column + len(offsets)
        self._new[column:end] = offsets
        self._new[end : self._drawn] = [SENT] * (self._drawn - end)
        self._drawn = end
        # A pager's prompt stands where the rest of the line would be.
        self._wrapped &= not highlighted
        self._read_to(self._drawn, final=False)

    def finished(self, grid: Grid) -> None:
        """The program has drawn all that it means to, so nothing need wait for more."""
        self.close(grid)
        self._waiting.clear()
        self._marks_wraps = False

    def bordered(self, grid: Grid) -> None:
        """A border is about to be drawn at the cursor."""
        if grid.rows[grid.y] is self._row and self._left < grid.x < self._right:
            if grid.x < self._drawn:
                self.close(grid)
            else:
                self._right = grid.x

    def moved(self, grid: Grid) -> None:
        if self._row and grid.rows[grid.y] is not self._row and not self._is_below(grid):
            self.close(grid)

    def is_at_fold(self) -> bool:
        """Whether the row is drawn up to its end, with no padding."""
        return self._row is not None and bool(self._row.cells[max(0, self._drawn - 2) : self._drawn].strip(_BLANKS))

    def fold(self, grid: Grid, *, at_margin: bool) -> None:
        """Ends a line at a width to which programs cut or fold. The grid's top row may go on from it."""
        self.wake()
        self._right = self._drawn
        self._end_row()
        self._cut, self._joint = at_margin, " " * (self._read != self._right)
        self._left, self._right = 0, grid.width
        self._open(grid, 0)

    def close(self, grid: Grid) -> None:
        """Ends the line with what stands in the rest of it."""
        if (row := self._row) is None:
            return
        self._end_typing(repainted=grid.rows[grid.y] is row and grid.x < (self._read or 0))
        self._end_row()
        self._wrapped = False
        y = self._y if grid.rows[self._y] is row else grid.rows.index(row) if row in grid.rows else grid.height
        reach = 1 + max(len(self._waiting), _BELOW // (self._right - self._left))
        for below in range(y + 1, min(grid.height, y + 1 + reach)):
            if self._joint is None or self._rows >= _ROWS_PER_BLOCK:
                break
            self._open(grid, below)
            self._end_row()
        self._end_line()
        self._row = None

    def _is_below(self, grid: Grid) -> bool:
        above = grid.rows[grid.y - 1]
        return grid.y > 0 and above is self._row and self._goes_on(above)

    def _goes_on(self, row: Row) -> bool:
        """Whether the row fills the pane, so that the next may be more of its line."""
        if row.pane(self._left) != (self._left, self._right) or self._right - self._left < 2:
            return False
        if row.wraps and self._right == len(row.cells):
            return True
        if self._marks_wraps and self._right - self._left == len(row.cells) and not row.added_above:
            return False
        before, last = row.cells[self._right - 2], row.cells[self._right - 1]
        return before.isdigit() if last == EMPTY else before not in _BLANKS if last == " " else last != ">"

    def _is_at_margin(self) -> bool:
        return self._row is not None and self._read is not None and self._read >= self._right - 1

    def _open(self, grid: Grid, y: int) -> None:
        self._row, self._y, self._drawn, self._read = grid.rows[y], y, self._left, None
        self._new = self._waiting.get(self._row) or [SENT] * grid.width
        self._rows += self.full_screen
        self.effort += _ROW_EFFORT

    def _end_row(self) -> None:
        assert self._row
        self._read_to(self._right, final=True)
        self._end_head()
        self._cut = self._is_at_margin()
        self._wrapped = self._row.wraps
        self._cuts_rows |= self._cut and not self._wrapped and self._right - self._left == len(self._row.cells)
        padded = self._read != self._right and self._text[-1] not in _BREAKS
        self._joint = " " * padded if self._goes_on(self._row) else None

    def _end_line(self) -> None:
        self._end_margin()
        self._joint = None
        if self._text[-1] != 0x0A:
            self._text += b"\n"
            self._offsets.append(SENT)

    def _end_margin(self) -> None:
        if self._cut and not self.is_idle:
            self.pieces += self._before_cut()
        self._cut = False

    def _end_typing(self, *, repainted: bool) -> None:
        """Masks a number that is half typed, if it is being drawn a piece at a time, or again for each key."""
        if self.is_idle or self._text[-1] not in fragments.NUMERIC:
            return
        start, tail = self._tail()
        for piece in _from(start, fragments.half_typed(tail, self._kinds)):
            if repainted or self._offsets[piece.spans[0][0]] == SENT:
                self.pieces.append(piece)

    def _tail(self) -> tuple[int, bytes]:
        start = max(0, len(self._text) - CONTEXT // 4)
        return start, bytes(self._text[start:])

    def _before_cut(self) -> list[Values]:
        start, tail = self._tail()
        return _from(start, fragments.before_cut(fragments.without_mark(tail), self._kinds))

    def _pending(self) -> int:
        start, tail = self._tail()
        if self._cut or self._is_at_margin():
            tail = fragments.without_mark(tail)
        return start + fragments.pending(tail)

    def _end_head(self) -> None:
        start, self._head = self._head, None
        if start is not None and self._text[start + 1 : start + 2] in fragments.NUMERIC:
            head = bytes(self._text[start : start + 32])
            self.pieces += _from(start, fragments.after_cut(head, self._kinds, bare=self._cuts_rows))

    def _read_to(self, end: int, *, final: bool) -> None:
        assert self._row
        if self._read is None:
            head = self._row.cells[self._left : end].replace(EMPTY, " ")
            # To make the terminal wrap, editors and pagers draw one cell of the next row, and then draw over it.
            if not final and (_UNDECIDED.fullmatch(head) or (self._joint is not None and len(head) < 2)):
                return
            if not final and self._wrapped and self.full_screen and _WRAP_MARK.fullmatch(head):
                return
            self._read = self._left + self._begin_row(head)
        if cells := self._row.cells[self._read : end].rstrip(_BLANKS):
            self._add(cells.replace(EMPTY, " "), self._new[self._read : self._read + len(cells)])
            self._read += len(cells)
        # Later spaces may be padding. The first ends a word, and so a prompt need not wait.
        if self._row.cells.startswith(" ", self._read, end) and self._text[-1] not in _BREAKS:
            self._add(" ", [SENT])
            self._read += 1
        if self._head is not None and not fragments.is_open(bytes(self._text[self._head :])):
            self._end_head()

    def _begin_row(self, head: str) -> int:
        """Joins the row to the line or starts another, and returns how many of its cells are not the line's."""
        blanks, gutter = len(head) - len(head.lstrip(" ")), len(self._number)
        found = _LINE_NUMBER.match(head)
        # Four digits after one space are more likely a group of a card.
        indented = found and blanks and (blanks, found.end()) != (1, 6)
        number = found[0] if found and found.end() > 2 and (indented or found.end() == self._number_width) else ""
        wrapped = self._wrapped
        if self._joint is None or blanks == len(head) or (number != self._number and len(number) == gutter):
            self._end_line()
            self._number = number if self.full_screen else ""
            self._number_width = len(self._number) or self._number_width
            skipped, wrapped = len(self._number), False
        else:
            if wrapped:
                self._cut = False
            self._end_margin()
            self._add(self._joint, [SENT] * len(self._joint))
            skipped = gutter if blanks >= gutter or number == self._number else 0
            if blanks > skipped + 1 and self.full_screen:
                skipped = blanks
            if wrapped and self.full_screen and (mark := _WRAP_MARK.match(head)):
                skipped = mark.end()
        if self.full_screen and not wrapped:
            self._head = len(self._text)
        return skipped

    def _add(self, cells: str, offsets: list[int]) -> None:
        self.effort += 0 if self.is_idle else _BYTE_EFFORT * len(cells)
        if cells.isascii() and WIDE not in cells:
            self._text += cells.encode()
            self._offsets += offsets
            return
        for cell, offset in zip(cells, offsets, strict=True):
            if cell != WIDE:
                encoded = cell.encode(errors="surrogateescape")
                self._text += encoded
                self._offsets += [SENT] * len(encoded) if offset == SENT else range(offset, offset + len(encoded))


def _from(start: int, pieces: list[Values]) -> list[Values]:
    return [Values(kind, [(start + low, start + high) for low, high in spans], []) for kind, spans, _ in pieces]
