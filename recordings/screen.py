"""A terminal's screen, and the text that has left it. Only text matters, so cells have no colours and are shared."""

from collections.abc import Iterable
from typing import Any

import pyte
from pyte import modes
from pyte.screens import Char, Margins
from wcwidth import wcwidth

MAX_COLUMNS = 1000
MAX_LINES = 300
_MAX_CELL = 8
_MAX_STRETCHED = 20_000
ALTERNATE_MODES = frozenset({47, 1047, 1049})

# The method that carries out each control character or fixed sequence, and each sequence that takes numbers.
_CONTROLS = {
    **pyte.Stream.basic,
    **{f"\x1b{final}": name for final, name in pyte.Stream.escape.items()},
    "\x1bE": "next_line",
    "\x1b[s": "save_cursor",
    "\x1b[u": "restore_cursor",
}
_WITH_NUMBERS = {**pyte.Stream.csi, "S": "scroll_up", "T": "scroll_down", "b": "repeat", "`": "cursor_to_column"}

_ASCII = tuple(Char(chr(code)) for code in range(128))
_EMPTY = Char("")
# A row that runs on into the next has _WRAPPED at this column, so that the flag moves when pyte moves the row.
_FLAG = -1
_WRAPPED = Char("")


class Scrollback:
    """Text that has left the screen, with wrapped rows joined."""

    def __init__(self) -> None:
        self.size = 0
        self._parts: list[str] = []
        self._open_line: list[str] = []

    def add_row(self, text: str, *, wrapped: bool) -> None:
        self._open_line.append(text)
        self.size += len(text) + 1
        if not wrapped:
            self._parts.append("".join(self._open_line).rstrip(" ") + "\n")
            self._open_line.clear()

    def add_lines(self, text: str) -> None:
        if self._open_line:
            self.add_row("", wrapped=False)
        self._parts.append(text)
        self.size += len(text)

    def open_line(self) -> str:
        """The start of the line that goes on in the screen's top row, or its last hundred rows."""
        return "".join(self._open_line[-100:])

    def text(self) -> str:
        return "".join(self._parts + self._open_line)


class Screen(pyte.Screen):
    """A pyte screen that forgets nothing: rows that scroll off or are cleared go to a scrollback."""

    def __init__(self, columns: int, lines: int, scrollback: Scrollback) -> None:
        self.scrollback = scrollback
        # How many rows have left by the top: `rows_scrolled + y` names a row wherever it moves.
        self.rows_scrolled = 0
        self._last_drawn = ""
        # While it is set, rows are added below instead of scrolling, so that all of a long paste stays in reach.
        self.stretches = False
        super().__init__(*_clamped(columns, lines))
        # The terminal's own height, which `lines` exceeds while the screen is stretched.
        self.height = self.lines

    def control(self, sequence: str) -> None:
        """Carries out a control character, or a sequence from a `Sanitiser` that does not switch a private mode."""
        if name := _CONTROLS.get(sequence):
            getattr(self, name)()
        elif sequence.startswith("\x1b[") and (name := _WITH_NUMBERS.get(sequence[-1])):
            getattr(self, name)(*[int(number or 0) for number in sequence[2:-1].split(";")])

    def shrink(self) -> None:
        """Returns a stretched screen to the terminal's height."""
        if (excess := self.lines - self.height) > 0:
            self.scroll_up(excess)
            self.cursor.y = max(0, self.cursor.y - excess)
            self.lines = self.height

    def row_text(self, y: int) -> str:
        row = self.buffer[y]
        return "".join([row[x].data for x in range(max(row, default=-1) + 1)])

    def wraps(self, y: int) -> bool:
        return self.buffer[y].get(_FLAG) is _WRAPPED

    def is_full(self, y: int) -> bool:
        return self.columns - 1 in self.buffer[y]

    def line_start(self, y: int) -> int:
        while y > 0 and self.wraps(y - 1):
            y -= 1
        return y

    def line_to_cursor(self) -> str:
        x, y = self.cursor.x, self.cursor.y
        top = self.line_start(y)
        parts = [self.scrollback.open_line() if top == 0 else "", *map(self.row_text, range(top, y))]
        row = self.buffer[y]
        return "".join(parts + [row[column].data for column in range(x)])

    def used_rows(self) -> int:
        return next((y + 1 for y in reversed(range(self.lines)) if self.row_text(y).strip(" ")), 0)

    def wipe(self, rows: int | None = None) -> None:
        """Blanks the screen. Its top rows, by default all those in use, go to the scrollback."""
        self._save_rows(range(self.used_rows() if rows is None else rows))
        self.scrollback.add_lines("")
        self.buffer.clear()

    def skip_ahead(self, lines: str) -> bool:
        """Puts whole lines straight in the scrollback, if nothing on the screen would mix with them.

        The cursor is left at the top of a blank screen, which the caller must then fill.
        """
        y = self.cursor.y
        if (
            self.cursor.x
            or self.stretches
            or self.margins not in (None, (0, self.lines - 1))
            or modes.DECAWM not in self.mode
            or self.used_rows() > y
            or self.line_start(y) != y
        ):
            return False
        self.wipe(y)
        self.scrollback.add_lines(lines)
        self.cursor.y = 0
        return True

    def draw(self, data: str) -> None:
        """pyte's own is slow, does not note wrapping, and drops what follows a zero-width character."""
        if data.isascii() and modes.IRM not in self.mode:
            self._draw_ascii(data)
        else:
            for char in data:
                self._draw_one(char)
        self._last_drawn = data[-1:]

    def repeat(self, count: int = 1) -> None:
        self.draw(self._last_drawn * (count or 1))

    def insert_characters(self, count: int | None = None) -> None:
        super().insert_characters(count)
        # pyte leaves a cell beyond the right edge.
        self.buffer[self.cursor.y].pop(self.columns, None)

    def index(self) -> None:
        self._last_drawn = ""
        if self.stretches and not self.margins and self.cursor.y + 1 == self.lines:
            self.lines += 1
            if self.lines > _MAX_STRETCHED:
                self.stretches = False
                self.shrink()
        top, bottom = self._region()
        if self.cursor.y == bottom:
            self._save_rows([top])
        super().index()

    def next_line(self) -> None:
        self.carriage_return()
        self.index()

    def next_row(self) -> None:
        """Starts a new row for a line editor that has returned to the left edge because it had no room for one."""
        if self.is_full(self.cursor.y):
            self.buffer[self.cursor.y][_FLAG] = _WRAPPED
        self.next_line()

    def scroll_up(self, count: int = 1) -> None:
        top, bottom = self._region()
        count = min(count or 1, bottom - top + 1)
        self._save_rows(range(top, top + count))
        self._shift(top, bottom, count)

    def scroll_down(self, count: int = 1) -> None:
        self._shift(*self._region(), -(count or 1))

    def delete_lines(self, count: int | None = None) -> None:
        """pyte's own leaves a row in place when the one to replace it was never drawn on."""
        top, bottom = self._region()
        if top <= self.cursor.y <= bottom:
            self._shift(self.cursor.y, bottom, count or 1)
            self.carriage_return()

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        x, y = self.cursor.x, self.cursor.y
        row = self.buffer[y]
        if how == 1:
            row.update(dict.fromkeys(range(x + 1), self.default_char))
            return
        start = x if how == 0 else 0
        for column in [column for column in row if column >= start or column == _FLAG]:
            del row[column]
        # fish and zsh reach a fresh line by padding with spaces until it wraps, then erase it.
        if start == 0 and y > 0 and self.row_text(y - 1).endswith("  "):
            self.buffer[y - 1].pop(_FLAG, None)

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        y = self.cursor.y
        if how == 2 or (how == 0 and y == self.cursor.x == 0):
            self.wipe()
            return
        for other in range(y + 1, self.lines) if how == 0 else range(y):
            self.buffer.pop(other, None)
        self.erase_in_line(how)

    def set_margins(self, top: int | None = None, bottom: int | None = None) -> None:
        super().set_margins(top or 1, bottom or self.lines)

    def save_cursor(self) -> None:
        # A terminal remembers one position; pyte would stack them without end.
        self.savepoints.clear()
        super().save_cursor()

    def restore_cursor(self) -> None:
        super().restore_cursor()
        self.save_cursor()

    def resize(self, lines: int | None = None, columns: int | None = None) -> None:
        """Unlike pyte's, loses no text: long rows stay long, and rows that no longer fit are kept."""
        columns, self.height = _clamped(columns or self.columns, lines or self.height)
        lines = max(self.height, self.lines) if self.stretches else self.height
        self.margins = None
        if (excess := max(self.used_rows(), self.cursor.y + 1) - lines) > 0:
            self.scroll_up(excess)
            self.cursor.y = max(0, self.cursor.y - excess)
        self.columns, self.lines = columns, lines
        self.cursor.x = min(self.cursor.x, columns)
        self.tabstops = set(range(8, columns, 8))

    def _region(self) -> Margins:
        return self.margins or Margins(0, self.lines - 1)

    def _shift(self, top: int, bottom: int, up: int) -> None:
        rows = {y - up: self.buffer.pop(y) for y in range(top, bottom + 1) if y in self.buffer}
        self.buffer.update({y: row for y, row in rows.items() if top <= y <= bottom})

    def _save_rows(self, rows: Iterable[int]) -> None:
        for y in rows:
            self.scrollback.add_row(self.row_text(y), wrapped=self.wraps(y))
            self.rows_scrolled += 1

    def _make_room(self, width: int) -> None:
        if self.cursor.x + width <= self.columns:
            return
        if modes.DECAWM in self.mode:
            self.buffer[self.cursor.y][_FLAG] = _WRAPPED
            self.next_line()
        else:
            self.cursor.x = self.columns - width

    def _draw_ascii(self, data: str) -> None:
        cells = [_ASCII[code] for code in data.encode()]
        at = 0
        while at < len(cells):
            self._make_room(1)
            x = self.cursor.x
            part = cells[at : at + self.columns - x]
            self.buffer[self.cursor.y].update(enumerate(part, x))
            self.cursor.x += len(part)
            at += len(part)

    def _draw_one(self, char: str) -> None:
        width = wcwidth(char)
        if width > 0:
            self._make_room(width)
            if modes.IRM in self.mode:
                self.insert_characters(width)
            row, x = self.buffer[self.cursor.y], self.cursor.x
            row[x] = Char(char)
            if width == 2:
                row[x + 1] = _EMPTY
            self.cursor.x += width
        elif self.cursor.x:
            row, x = self.buffer[self.cursor.y], self.cursor.x - 1
            row[x] = Char((row[x].data + char)[:_MAX_CELL])


def _clamped(columns: int, lines: int) -> tuple[int, int]:
    return min(columns if columns > 1 else 80, MAX_COLUMNS), min(lines if lines > 0 else 24, MAX_LINES)
