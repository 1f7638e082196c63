"""Shows a live terminal in a window of another size.

Output is drawn for the user's size, so in any other it wraps and scrolls at the wrong places. It is passed on as it
is while the sizes may be the same. From then on it is drawn on a screen of the user's size, which is copied out.
"""

import copy
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

from pyte import charsets, graphics
from pyte.screens import Char

from recordings.live import TerminalSize
from recordings.sanitise import Sanitiser
from recordings.screen import ALTERNATE_MODES, Screen, Scrollback

# The screen is built from this much of the latest output.
_MOST_CHARACTERS = 128 * 1024
# Output that takes longer than this to draw is skipped, but for its last characters.
_MOST_SECONDS = 1.0
_LAST_CHARACTERS = 2048
_MOST_DEPARTED_ROWS = 5000
# No window is shorter than this.
_LINES_AT_A_TIME = 5
_STEP = re.compile(r"[^\x00-\x1f]{1,256}|[\b-\r]")
_FOREGROUNDS = {name: str(code) for code, name in (graphics.FG_ANSI | graphics.FG_AIXTERM).items()}
_BACKGROUNDS = {name: str(code) for code, name in (graphics.BG_ANSI | graphics.BG_AIXTERM).items()}


class _Departed(Scrollback):
    """The rows that have left the screen since it was last copied."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: deque[str] = deque(maxlen=_MOST_DEPARTED_ROWS)

    def add_row(self, text: str, *, wrapped: bool) -> None:
        self.rows.append(text)

    def add_lines(self, text: str) -> None:
        self.rows += text.splitlines()


class _ColouredScreen(Screen):
    def cursor_to_line(self, line: int | None = None) -> None:
        """pyte's own fails in origin mode when no margins are set."""
        self.cursor_position(line, self.cursor.x + 1)

    def draw(self, data: str) -> None:
        style = self.cursor.attrs
        if style == self.default_char:
            super().draw(data)
            return
        for char in data:
            super().draw(char)
            row, x = self.buffer[self.cursor.y], self.cursor.x - 1
            # The second half of a wide character is empty.
            for column in (x,) if row[x].data else (x - 1, x):
                if column >= 0:
                    row[column] = style._replace(data=row[column].data)


def _colour(name: str, named: dict[str, str], direct: int) -> str:
    if re.fullmatch("[0-9a-f]{6}", name):
        return ";".join(map(str, (direct, 2, *bytes.fromhex(name))))
    return named.get(name, str(direct + 1))


def _style(cell: Char) -> str:
    marks = {"1": cell.bold, "3": cell.italics, "4": cell.underscore, "7": cell.reverse}
    colours = _colour(cell.fg, _FOREGROUNDS, 38), _colour(cell.bg, _BACKGROUNDS, 48)
    return f"\x1b[0;{';'.join([*(code for code, on in marks.items() if on), *colours])}m"


class TerminalMirror:
    """A live terminal as one viewer sees it. `columns` is the width of the viewer's window, if that is known."""

    def __init__(self, columns: int | None) -> None:
        self._columns = columns
        self._size: TerminalSize | None = None
        # The latest output that was passed on, or None once the screen is being copied.
        self._passed: deque[str] | None = deque()
        self._passed_size = 0
        self._departed = _Departed()
        self._screen = self._main = _ColouredScreen(80, 24, self._departed)
        self._draws_lines = False
        self._deadline = 0.0

    def show(self, pieces: Sequence[str | TerminalSize]) -> str:
        """Blocks. Returns what to write to the viewer. The text must have been through a `Sanitiser`."""
        shown, self._deadline = [], time.thread_time() + _MOST_SECONDS
        for index, piece in enumerate(pieces, 1):
            if isinstance(piece, TerminalSize):
                self._resize(piece)
            elif self._passed is None:
                self._feed(piece, _LAST_CHARACTERS if index == len(pieces) else 0)
            else:
                shown.append(piece)
                self._passed.append(piece)
                self._passed_size += len(piece)
                while self._passed_size - len(self._passed[0]) > _MOST_CHARACTERS:
                    self._passed_size -= len(self._passed.popleft())
        return "".join(shown) + (self._frame() if self._passed is None else "")

    def _resize(self, size: TerminalSize) -> None:
        differs = size != self._size if self._size else self._columns not in (None, size.columns)
        if differs and self._passed is not None:
            self._feed("".join(self._passed), _LAST_CHARACTERS)
            self._departed.rows.clear()
            self._passed = None
        self._size = size
        for screen in {self._main, self._screen}:
            screen.resize(size.lines, size.columns)

    def _feed(self, text: str, last: int) -> None:
        """The `last` characters are drawn however long the rest has taken."""
        left, skipping = len(text), False
        for piece in Sanitiser().pieces(text):
            for step in (piece,) if piece[0] == "\x1b" else _STEP.findall(piece):
                left -= len(step)
                if left >= last and (skipping or time.thread_time() > self._deadline):
                    skipping = True
                    continue
                if skipping:
                    skipping = False
                    self._screen.next_line()
                    self._screen.draw("[skipping ahead]")
                    self._screen.next_line()
                # A terminal ignores a sequence whose numbers make no sense, where pyte raises an error.
                with suppress(TypeError, ValueError, IndexError):
                    self._step(step)

    def _step(self, step: str) -> None:
        if step[0] >= " ":
            self._screen.draw(step.translate(charsets.VT100_MAP) if self._draws_lines else step)
        elif step.startswith("\x1b("):
            self._draws_lines = step[-1] == "0"
        elif step.startswith("\x1b[?"):
            for mode in step[3:-1].split(";"):
                self._switch(int(mode), on=step[-1] == "h")
        else:
            self._screen.control(step)

    def _switch(self, mode: int, *, on: bool) -> None:
        if mode in ALTERNATE_MODES and on:
            self._screen = _ColouredScreen(self._main.columns, self._main.lines, self._departed)
            self._screen.cursor = copy.copy(self._main.cursor)
        elif mode in ALTERNATE_MODES:
            self._screen = self._main
        elif mode in (6, 7):
            (self._screen.set_mode if on else self._screen.reset_mode)(mode, private=True)

    def _row(self, y: int) -> str:
        row = self._screen.buffer[y]
        end = min(max(row, default=-1) + 1, self._screen.columns, self._columns or self._screen.columns)
        runs = groupby((row[x] for x in range(end)), lambda cell: cell[1:])
        cells = [list(run) for _, run in runs]
        return "".join(_style(run[0]) + "".join(cell.data for cell in run) for run in cells)

    def _frame(self) -> str:
        """Redraws the screen. A window that is too short scrolls, and shows the last rows that are in use."""
        screen, departed = self._screen, list(self._departed.rows)
        parts = ["\x1b[r\x1b[?6l\x1b[4l\x0f\x1b(B\x1b[0m\x1b[?7l"]
        # Rows that have left are written at the top and scrolled off, so that the viewer's scrollback has them.
        for start in range(0, len(departed), _LINES_AT_A_TIME):
            rows = departed[start : start + _LINES_AT_A_TIME]
            parts += ["\x1b[H", "\r\n".join(f"\x1b[2K{row}" for row in rows), "\x1b[999H", "\n" * len(rows)]
        self._departed.rows.clear()
        used = max(screen.used_rows(), screen.cursor.y + 1)
        parts += ["\x1b[H\x1b[J", "\r\n".join(f"{self._row(y)}\x1b[0m" for y in range(used))]
        above = used - 1 - screen.cursor.y
        parts += [f"\x1b[{above}A" * bool(above), f"\x1b[{screen.cursor.x + 1}G\x1b[?7h"]
        return "".join(parts)
