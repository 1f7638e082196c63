"""The characters on a terminal, kept only so that text which is drawn can be read beside its neighbours.

It follows the part of ECMA-48 and xterm that moves the cursor or the text. Colours and scrollback are not kept.
"""

import re
from dataclasses import dataclass

# A cell that was never drawn or has been erased, one of a pane's border, and the right half of a wide character.
EMPTY, BORDER, WIDE = "\t", "\0", "\1"
_MOST_COLUMNS, _MOST_ROWS = 1000, 300
_NUMBERS = re.compile(rb"\x1b\[([\d;]*)[@-~]")
_AS_SEQUENCE = {b"\x1b7": b"\x1b[s", b"\x1b8": b"\x1b[u"}


@dataclass(slots=True, eq=False)
class Row:
    """One row of the screen, with a character for each cell. It keeps its identity when it scrolls."""

    cells: str
    # Whether the terminal itself carried text from its end to the next row.
    wraps: bool = False
    # Whether it was added at the top, as by a pager that scrolls back and so draws the rows of a line last to first.
    added_above: bool = False

    def pane(self, column: int) -> tuple[int, int]:
        """The first column of the pane that this column is in, and the one after its last."""
        right = self.cells.find(BORDER, column + 1)
        return self.cells.rfind(BORDER, 0, column) + 1, len(self.cells) if right < 0 else right

    def put(self, column: int, cells: str) -> None:
        end = column + len(cells)
        self.cells = self.cells[:column] + cells + self.cells[end:]
        if end == len(self.cells):
            self.wraps = False


class Grid:
    """A screen's rows and its cursor. After the last column has been drawn, `x` is one past it."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = min(max(width, 2), _MOST_COLUMNS), min(max(height, 2), _MOST_ROWS)
        self._blank = EMPTY * self.width
        self.rows = [Row(self._blank) for _ in range(self.height)]
        self.x = self.y = 0
        self._saved = 0, 0
        self._top, self._bottom = 0, self.height
        self._left, self._right = 0, self.width

    @property
    def has_margins(self) -> bool:
        """Whether only some columns scroll, so that text moves from one `Row` to another."""
        return self._right - self._left < self.width

    @property
    def margin(self) -> int:
        """The column at which text that is drawn now wraps."""
        return self._right if self.x <= self._right else self.width

    def clear(self) -> None:
        """Starts afresh. The rows that had text are left as they are, for whoever still holds them."""
        blank = self._blank
        self.rows = [
            row if row.cells is blank and not (row.wraps or row.added_above) else Row(blank) for row in self.rows
        ]
        self.x = self.y = self._top = self._left = 0
        self._saved, self._bottom, self._right = (0, 0), self.height, self.width

    def wrap(self) -> None:
        self.rows[self.y].wraps = not self.has_margins
        self.carriage_return()
        self.line_feed()

    def carriage_return(self) -> None:
        self.x = self._left if self.x >= self._left else 0

    def line_feed(self) -> None:
        if self.y == self._bottom - 1 and self.has_margins:
            self._scroll(self._top, 1)
        elif self.y == self._bottom - 1:
            del self.rows[self._top]
            self.rows.insert(self.y, Row(self._blank))
        elif self.y < self.height - 1:
            self.y += 1

    def move(self, x: int, y: int) -> None:
        self.x, self.y = min(max(x, 0), self.width - 1), min(max(y, 0), self.height - 1)

    def control(self, token: bytes) -> None:
        """Carries out an escape sequence. One that is not known here changes nothing."""
        x, y = min(self.x, self.width - 1), self.y
        if found := _NUMBERS.fullmatch(_AS_SEQUENCE.get(token, token)):
            first, second, *_ = (int(number or 0) for number in (found[1] + b";").split(b";"))
            final = chr(found[0][-1])
            if not self._moves(final, first or 1, second or 1, x, y):
                self._edits(final, first, second, x)
        elif token == b"\x1bM" and y == self._top:
            self._scroll(y, -1)
            self.rows[y].added_above = True
        elif token == b"\x1bM":
            self.move(x, y - 1)
        elif token in (b"\x1bD", b"\x1bE"):
            self.x = x if token == b"\x1bD" else 0
            self.line_feed()

    def _moves(self, final: str, count: int, second: int, x: int, y: int) -> bool:
        match final:
            case "H" | "f":
                self.move(second - 1, count - 1)
            case "A" | "F":
                self.move(x if final == "A" else 0, y - count)
            case "B" | "E":
                self.move(x if final == "B" else 0, y + count)
            case "C" | "D":
                self.move(x + count if final == "C" else x - count, y)
            case "G" | "`":
                self.move(count - 1, y)
            case "d":
                self.move(x, count - 1)
            case "u":
                self.move(*self._saved)
            case _:
                return False
        return True

    def _edits(self, final: str, first: int, second: int, x: int) -> None:
        row, count = self.rows[self.y], first or 1
        room = self._blank[: min(count, self.width - x)]
        match final:
            case "K" | "J" if first < 3:
                start, end = self.x if first == 0 else 0, x + 1 if first == 1 else self.width
                if start < end:
                    row.put(start, self._blank[start:end])
                if final == "J":
                    for other in self.rows[self.y + 1 if first == 0 else 0 : self.y if first == 1 else None]:
                        other.put(0, self._blank)
            case "X":
                row.put(x, room)
            case "P":
                row.put(x, row.cells[x + len(room) :] + room)
            case "@":
                row.put(x, room + row.cells[x : self.width - len(room)])
            case "L" | "M" if self._top <= self.y < self._bottom:
                self._scroll(self.y, count if final == "M" else -count)
            case "S" | "T":
                self._scroll(self._top, count if final == "S" else -count)
            case "r" if count < (bottom := min(second or self.height, self.height)):
                self._top, self._bottom = count - 1, bottom
                self.move(0, 0)
            case "s" if count < (right := min(second, self.width)):
                self._left, self._right = count - 1, right
                self.move(0, 0)
            case "s":
                self._saved, self._left, self._right = (x, self.y), 0, self.width

    def _scroll(self, top: int, count: int) -> None:
        """Moves the rows from `top` to the region's end up, or down if `count` is negative."""
        rows = self.rows[top : self._bottom]
        new = [Row(self._blank) for _ in range(min(abs(count), len(rows)))]
        moved = rows[len(new) :] + new if count > 0 else new + rows[: len(rows) - len(new)]
        if self.has_margins:
            for row, cells in zip(rows, [row.cells[self._left : self._right] for row in moved], strict=True):
                row.put(self._left, cells)
        else:
            self.rows[top : self._bottom] = moved
