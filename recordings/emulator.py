"""Drives the main and the alternate screen with a terminal's output.

A `Sanitiser` does the parsing, since pyte's parser prints the insides of sequences it does not know.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from recordings.commands import PromptTracker
from recordings.sanitise import Sanitiser
from recordings.screen import ALTERNATE_MODES, Screen, Scrollback

FULL_SCREEN = "[full-screen program: see the replay]"
GAP = "[gap: this part could not be transcribed; see the replay]"

_BRACKETED_PASTE = 2004
# These count rows from the top of the real screen.
_ABSOLUTE = frozenset("HdfrLMST")
_STEP = re.compile(r"[^\x00-\x1f]{1,1024}|[\b-\r]")
# This is anchored at the start of a line, so that a long line with no end is scanned once.
_PLAIN_LINES = re.compile(r"(?m)^(?:[^\x00-\x08\n-\x1f]*+\r\n)++")


class Emulator:
    """A terminal that turns output into text, and calls `entered` with each command that it finds."""

    def __init__(self, columns: int, lines: int, entered: Callable[[str], None]) -> None:
        self.gaps = 0
        self._entered = entered
        self._sanitiser = Sanitiser(also_modes=frozenset({str(_BRACKETED_PASTE)}))
        self._scrollback = Scrollback()
        self._failing = False
        self._start(columns, lines)

    @property
    def size(self) -> int:
        """The number of characters in the scrollback. Those that are still on a screen do not count."""
        return self._scrollback.size + (0 if self._screen is self._main else self._screen.scrollback.size)

    def feed(self, data: str) -> Iterator[None]:
        """Yields after each bounded step, so that the caller can stop at its limits."""
        text: list[str] = []
        for piece in self._sanitiser.pieces(data):
            if piece[0] != "\x1b":
                text.append(piece)
            elif (piece[-1] != "m" or self._screen.stretches) and piece[1] not in "()":
                yield from self._text("".join(text))
                text.clear()
                self._guarded(self._sequence, piece)
                yield
        yield from self._text("".join(text))
        self._guarded(self.prompts.output_rests)

    def resize(self, columns: int, lines: int) -> None:
        for screen in {self._main, self._screen}:
            self._guarded(screen.resize, lines, columns)

    def mark(self, line: str) -> None:
        """Puts a line after all that was shown so far, and goes on with a fresh screen."""
        self._keep_screens()
        self._scrollback.add_lines(line + "\n")
        self._start(self._main.columns, self._main.height)

    def finish(self) -> str:
        self._keep_screens()
        return self._scrollback.text()

    def _start(self, columns: int, lines: int) -> None:
        self._main = Screen(columns, lines, self._scrollback)
        self._show(self._main)

    def _show(self, screen: Screen) -> None:
        self._screen = screen
        self.prompts = PromptTracker(screen, full_screen=screen is not self._main)
        self._overdraw = _OverdrawTracker(screen)
        self._had_commands = False

    def _keep_screens(self) -> None:
        # This is also the way out of an emulator error, so it must not raise one.
        with suppress(Exception):
            self._main.wipe()
            if self._screen is not self._main:
                self._screen.wipe()
                self._scrollback.add_lines(self._screen.scrollback.text())

    def _guarded(self, step: Callable[..., None], *arguments: object) -> None:
        try:
            step(*arguments)
        except Exception:
            # Errors with no text between them are one gap.
            if not self._failing:
                self.gaps += 1
                self.mark(GAP)
            self._failing = True

    def _text(self, text: str) -> Iterator[None]:
        at = 0
        for block in _PLAIN_LINES.finditer(text) if text.count("\n") > 2 * self._screen.lines else ():
            yield from self._steps(text[at : block.start()])
            yield from self._plain_lines(block[0])
            at = block.end()
        yield from self._steps(text[at:])

    def _plain_lines(self, block: str) -> Iterator[None]:
        """The first line may end a command, and the last ones stay in view. The rest skip the screen."""
        first, *lines = block[:-2].split("\r\n")
        yield from self._steps(first + "\r\n")
        if (skipped := len(lines) - self._screen.lines) > 0 and not self.prompts.awaits_echo:
            text = "".join([line.expandtabs().rstrip(" ") + "\n" for line in lines[:skipped]])
            if self._screen.skip_ahead(text):
                del lines[:skipped]
        yield from self._steps("".join([line + "\r\n" for line in lines]))

    def _steps(self, text: str) -> Iterator[None]:
        for step in _STEP.finditer(text):
            self._guarded(self._step, step[0])
            yield

    def _step(self, step: str) -> None:
        if step[0] >= " ":
            if not self._screen.stretches or self._overdraw.admits_text(self.prompts.editor_rows):
                self._screen.draw(step)
            self._failing = False
            return
        self._overdraw.moved(step)
        if step in "\n\v\f":
            self._command(self.prompts.line_ends())
        self._screen.control(step)

    def _sequence(self, sequence: str) -> None:
        if sequence[-1] == "m":
            self._overdraw.styled(sequence)
            return
        if sequence[-1] != "K":
            self._overdraw.moved(sequence)
        if sequence[-1] in _ABSOLUTE:
            self._screen.shrink()
        if sequence.startswith("\x1b[?"):
            for mode in sequence[3:-1].split(";"):
                self._private_mode(int(mode), on=sequence[-1] == "h")
        else:
            self._screen.control(sequence)
            if sequence[-1] in "Hf":
                self.prompts.cursor_placed()

    def _private_mode(self, mode: int, *, on: bool) -> None:
        if mode == _BRACKETED_PASTE and on:
            self.prompts.editor_starts()
        elif mode == _BRACKETED_PASTE:
            self._command(self.prompts.editor_stops())
        elif mode in ALTERNATE_MODES and on and self._screen is self._main:
            self.prompts.interrupt()
            self._show(Screen(self._main.columns, self._main.height, Scrollback()))
        elif mode in ALTERNATE_MODES and not on and self._screen is not self._main:
            self._leave_alternate()
        elif mode == 7:
            (self._screen.set_mode if on else self._screen.reset_mode)(mode, private=True)

    def _leave_alternate(self) -> None:
        """An editor's or a pager's frames are left out. Those of tmux, known by its commands, are kept."""
        self._screen.wipe()
        shown = self._screen.scrollback.text()
        if shown.strip():
            self._main.wipe()
            self._main.cursor_position()
            self._scrollback.add_lines(shown if self._had_commands else FULL_SCREEN + "\n")
        self._show(self._main)

    def _command(self, entered: list[str]) -> None:
        for text in entered:
            self._had_commands = True
            self._entered(text)


class _OverdrawTracker:
    """A watcher of what a line editor prints on a stretched screen, which gives each overdrawn line its own row.

    readline moves no further down than the screen is high. Each later line is printed after a bare carriage return,
    over the one before it. A line that is highlighted as a part of the paste is printed again, plainly, at the next
    key.
    """

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._highlighting = self._row_highlighted = False
        # The last thing printed was text; or text and then a carriage return.
        self._after_text = self._returned = False
        self._skipping = False

    def styled(self, sequence: str) -> None:
        self._highlighting = sequence == "\x1b[7m"

    def moved(self, control: str) -> None:
        self._returned = control == "\r" and (self._after_text or self._returned)
        self._after_text = self._skipping = False

    def admits_text(self, rows: int) -> bool:
        """Moves to a new row if the text needs one. `rows` is how far down the editor has come."""
        if self._returned and rows >= self._screen.height:
            self._skipping = self._highlighting
            if not (self._highlighting or self._row_highlighted):
                self._screen.next_row()
        self._after_text, self._returned = True, False
        self._skipping &= self._highlighting
        if not self._skipping:
            self._row_highlighted = self._highlighting
        return not self._skipping
