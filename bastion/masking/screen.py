"""Follows a terminal's output on a `Grid`, and has what is drawn there read as a `ScreenText`.

Most output only adds lines, which the stream's own text shows as they are. Those are skipped in bulk, and the grid has
just the unfinished line. The whole screen is kept from when a program takes it over until lines scroll by again.
"""

import math
import re
from collections.abc import Container, Iterator, Sequence, Set
from itertools import compress, count
from operator import not_

from wcwidth import wcwidth

from bastion.masking import escapes
from bastion.masking.grid import BORDER, EMPTY, WIDE, Grid
from bastion.masking.screen_text import SENT, ScreenText

# Besides the terminal's own, the widths at which a line may have been folded, if it ends as half a value might.
_FOLDS = (40, 60, 72, 80)
_HALF = re.compile(rb"(?:\d[ ./-]?|@[\w.-]*+)\Z")
_ENDING = 40
_NOT_PLAIN = re.compile(rb"[\x1b\x08\x0e\x0f]|\r[^\r\n]")
_CONTROLS = re.compile(rb"([\x00-\x1f\x7f])")
_REST_OF_CHARACTER = re.compile(rb"[\x80-\xbf]{0,3}")
_MODES = re.compile(rb"\x1b\[\?(?:1|47|1047|1049)[hl]")
_REVERSE = re.compile(rb"\x1b\[(?:\d?;)*7(?:;[\d;]*)?m")
_NOT_REVERSE = re.compile(rb"\x1b\[(?:0*|27)(?:;[\d;]*)?m")
_STRINGS = frozenset(b"\x1b" + bytes([final]) for final in b"]PXk^_")
_STRING_END = re.compile(rb"[\x07\n]")
_SEQUENCE_END = re.compile(rb"[@-~\n]")
_BORDERS = "│┃║├┤┼"
# The same in the character set for drawing lines.
_DRAWN_BORDERS = "xtun"
_TOKENS_PER_SCAN = 512
# A long text is printed in pieces, so that reading can stop inside it. Between margins each wrap moves every row.
_PIECE, _PIECE_IN_MARGINS = 512, 16


class Screen:
    """The state of one terminal, as far as it decides where text lands."""

    def __init__(self, width: int, height: int, kinds: Container[str]) -> None:
        self.text = ScreenText(kinds)
        # A client that has no terminal of its own asks for a size of zero, and programs then assume this one.
        self._grid = Grid(width or 80, height or 24)
        self._widths = self._fold_widths()
        # The modes that a full-screen program has set, and the lines since the cursor was last placed.
        self._modes: set[bytes] = set()
        self._lines = 0
        # The length of the line so far, in bytes and in characters, and its last bytes.
        self._bytes = self._characters = 0
        self._ending = b""
        self._at_line_start = True
        self._returned = self._after_token = self._reverse = self._line_drawing = False
        # What ends the title or unknown sequence that is being skipped.
        self._skipping: re.Pattern[bytes] | None = None
        self._last = " "

    def resize(self, width: int, height: int) -> None:
        old, grid = self._grid, Grid(width or 80, height or 24)
        if (grid.width, grid.height) != (old.width, old.height):
            self.text.wake()
            self.text.close(old)
            grid.move(old.x, old.y)
            self._grid, self._at_line_start = grid, False
            self._widths = self._fold_widths()

    def read(self, data: bytes, *, final: bool, effort: float = math.inf) -> Iterator[None]:
        """Takes whole tokens and characters. It pauses wherever the text so far should be scanned, to bound it.

        It stops early once it has spent `effort`, and `text.end` then says how far it got.
        """
        text, limit = self.text, self.text.effort + effort
        for steps, offset in enumerate(self._steps(data), 1):
            if text.effort > limit:
                text.end = offset
                break
            if steps % _TOKENS_PER_SCAN == 0:
                yield
        else:
            text.end += len(data)
        if final:
            text.rest(self._grid)
        text.trim()
        yield

    def _steps(self, data: bytes) -> Iterator[int]:
        """Yields the offset after each token, each piece of text and each line feed that it has carried out."""
        lines, done, offset = data.split(b"\n"), 0, self.text.end
        wanted = self._not_plain(data, lines) if len(lines) > 1 else []
        for number in [*wanted, len(lines) - 1]:
            while done <= number:
                if self._at_line_start and done < number:
                    offset += sum(map(len, lines[done:number])) + number - done
                    done = number
                line = lines[done]
                done += 1
                self._at_line_start &= not line
                for place, part in enumerate(escapes.TOKEN.split(line) if escapes.has_tokens(line) else [line]):
                    for piece in (part,) if place % 2 or len(part) <= _PIECE_IN_MARGINS else self._pieces(part):
                        if place % 2:
                            self.text.reached(offset)
                            self._token(piece)
                        elif piece:
                            self._print(piece, offset)
                        offset += len(piece)
                        self.text.effort += 4 + len(piece)
                        yield offset
                if done < len(lines):
                    self._line_feed()
                    self._moved_rows()
                    offset += 1
                    yield offset

    def _pieces(self, text: bytes) -> Iterator[bytes]:
        start, size = 0, _PIECE_IN_MARGINS if self._grid.has_margins else _PIECE
        while start < len(text):
            rest = _REST_OF_CHARACTER.match(text, start + size)
            assert rest
            yield text[start : (start := rest.end())]

    def _moved_rows(self) -> None:
        """Counts the effort of a step that may have touched every row."""
        self.text.effort += self._grid.height * (2 if self._grid.has_margins else 0.5)

    def _fold_widths(self) -> frozenset[int]:
        return frozenset([self._grid.width, *(width for width in _FOLDS if width < self._grid.width)])

    def _not_plain(self, data: bytes, lines: list[bytes]) -> list[int]:
        """The numbers of the lines that may move the cursor, or are as long as a fold."""
        if 0x1B in data:
            data = escapes.STYLE.sub(b"", data)
            lines = data.split(b"\n")
        numbers: set[int] = set()
        returns, endings = data.count(b"\r"), data.count(b"\r\n")
        if returns != endings or escapes.has_tokens(data):
            numbers.update(compress(count(), map(_NOT_PLAIN.search, lines)))
        if not returns == endings == len(lines) - 1:
            lines = data.replace(b"\r", b"").replace(b"\n", b"\r\n").split(b"\n")
        likely = list(compress(count(), map({width + 1 for width in self._widths}.__contains__, map(len, lines))))
        if not data.isascii():
            likely += compress(count(), map(not_, map(bytes.isascii, lines)))
        for number in likely:
            line = lines[number][:-1]
            if self._folds(len(line), len(line.decode(errors="surrogateescape")), line[-_ENDING:]):
                numbers.add(number)
        return sorted(numbers)

    def _folds(self, size: int, characters: int, ending: bytes) -> Set[int]:
        """The widths at which a line may have been cut or folded. Some programs count bytes."""
        widths = self._widths & {size, characters}
        return widths if widths and (self._grid.width in widths or _HALF.search(ending)) else frozenset()

    def _line_feed(self) -> None:
        text, grid = self.text, self._grid
        widths = self._folds(self._bytes, self._characters, self._ending)
        self._bytes, self._characters, self._ending = 0, 0, b""
        self._skipping, self._returned, self._after_token = None, False, True
        # A line editor goes down to the next row of a long line with a line feed.
        if text.full_screen or (grid.y + 1 < grid.height and grid.rows[grid.y + 1].cells.strip(EMPTY)):
            if grid.has_margins:
                text.close(grid)
            grid.x = min(grid.x, grid.width - 1)
            grid.line_feed()
            text.moved(grid)
            self._lines += 1
            if self._modes or not text.full_screen or self._lines <= 2 * grid.height:
                return
            widths = frozenset()
        if not (widths and text.is_at_fold()):
            widths = frozenset()
            text.rest(grid)
            text.full_screen, self._at_line_start = False, True
        grid.clear()
        self._reverse = self._line_drawing = False
        if widths:
            text.fold(grid, at_margin=grid.width in widths)

    def _token(self, token: bytes) -> None:
        text, grid, final = self.text, self._grid, token[-1:]
        self._skipping, self._after_token = None, True
        if final == b"m":
            self._reverse = bool(_REVERSE.fullmatch(token)) or (self._reverse and not _NOT_REVERSE.fullmatch(token))
        elif token[1:2] == b"(" or token in b"\x0e\x0f":
            self._line_drawing = final in b"0\x0e"
        elif token in escapes.ERASERS:
            text.wake()
            grid.move(min(grid.x, grid.width - 1) - 1, grid.y)
            if len(token) > 1:
                self._draw(" ", [SENT])
                grid.move(grid.x - 1, grid.y)
        elif token in _STRINGS or token == b"\x1b[":
            self._skipping = _STRING_END if token in _STRINGS else _SEQUENCE_END
            if grid.x:
                text.wake()
        elif final in b"hl":
            self._mode(token)
        elif final == b"b" and token[2:-1].isdigit():
            repeats = min(int(token[2:-1]), grid.width)
            text.wake()
            self._draw(self._last * repeats, [SENT] * repeats)
        elif final in b"KX":
            grid.control(token)
        elif final not in b"\\tnqc=>":
            text.wake()
            if final in b"Hfdr":
                text.full_screen, self._lines = True, 0
            if final in b"JLMP@ST" or grid.has_margins:
                text.close(grid)
            grid.control(token)
            text.moved(grid)
            self._moved_rows()

    def _mode(self, token: bytes) -> None:
        text, grid = self.text, self._grid
        if token == b"\x1b[?25h" and text.full_screen:
            text.finished(grid)
        elif _MODES.fullmatch(token):
            text.wake()
            text.finished(grid)
            mode = token[3:-1]
            if mode != b"1":
                grid.clear()
            if token.endswith(b"h"):
                self._modes.add(mode)
            else:
                self._modes.discard(mode)
            text.full_screen, self._lines = bool(self._modes), 0
            self._moved_rows()

    def _print(self, data: bytes, offset: int) -> None:
        if self._skipping:
            if not (end := self._skipping.search(data)):
                return
            data, offset, self._skipping = data[end.end() :], offset + end.end(), None
        grid = self._grid
        self._ending = (self._ending + data.replace(b"\r", b"")[-_ENDING:])[-_ENDING:]
        for place, part in enumerate(_CONTROLS.split(data)):
            if part == b"\r":
                self._returned |= grid.x > 0
                grid.carriage_return()
            elif place % 2:
                self._bytes += 1
                self._characters += 1
                if part == b"\t":
                    grid.move(grid.x // 8 * 8 + 8, grid.y)
            elif part:
                self._characters_at(part, offset)
            offset += len(part)

    def _characters_at(self, data: bytes, offset: int) -> None:
        cells = data.decode(errors="surrogateescape")
        self._bytes += len(data)
        self._characters += len(cells)
        offsets: Sequence[int] = range(offset, offset + len(data))
        if not data.isascii():
            cells, offsets = _measured(cells, offset)
        if self._returned:
            self._returned = False
            self.text.wake()
        if cells:
            if self._after_token and self._is_border(cells[0]):
                self.text.bordered(self._grid)
                self._grid.rows[self._grid.y].put(self._grid.x, BORDER)
                self._grid.x += 1
                cells, offsets = cells[1:], offsets[1:]
            self._after_token = False
            self._draw(cells, offsets)

    def _is_border(self, cell: str) -> bool:
        """tmux and editors draw each cell of a border by itself. A table's bars come among its text."""
        grid = self._grid
        if not (self.text.full_screen and 0 < grid.x < grid.width and grid.rows[grid.y].cells[grid.x - 1] != BORDER):
            return False
        if self._reverse and (cell == "|" or (cell == " " and abs(grid.x - grid.width // 2) <= 1)):
            # The first is vim's. The second is GNU screen's, and anywhere else is more likely part of a bar.
            return True
        return cell in _BORDERS or (cell in _DRAWN_BORDERS and self._line_drawing)

    def _draw(self, cells: str, offsets: Sequence[int]) -> None:
        grid, done = self._grid, 0
        while done < len(cells):
            if grid.x >= grid.margin:
                if grid.has_margins:
                    self.text.close(grid)
                    self._moved_rows()
                grid.wrap()
            end, column = min(len(cells), done + self.text.room(grid)), grid.x
            grid.rows[grid.y].put(column, cells[done:end])
            grid.x += end - done
            self.text.drawn(column, offsets[done:end], highlighted=self._reverse)
            done, self._last = end, cells[-1]
            self.text.effort += 10


def _measured(text: str, offset: int) -> tuple[str, list[int]]:
    """The cells that a text takes, and the offset of each. A combining mark takes none."""
    cells, offsets = [], []
    for character in text:
        width = 1 if character < "\u0300" else wcwidth(character)
        if width:
            cells.append(character + WIDE if width == 2 else character)
            offsets += [offset, SENT] if width == 2 else [offset]
        offset += len(character.encode(errors="surrogateescape"))
    return "".join(cells), offsets
