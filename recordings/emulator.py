"""Drives the main and the alternate screen with a terminal's output.

`harmless.Filter` does the parsing, since pyte's parser prints the insides of sequences it does not know.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from recordings.commands import PromptTracker
from recordings.overdraw import OverdrawTracker
from recordings.sanitise import Sanitiser
from recordings.screen import Screen, Scrollback

FULL_SCREEN = "[full-screen program: see the replay]"
GAP = "[gap: this part could not be transcribed; see the replay]"

_ALTERNATE = frozenset({47, 1047, 1049})
_PASTE = 2004
_CONTROLS = {
    "\b": "backspace",
    "\t": "tab",
    "\r": "carriage_return",
    "\x1b7": "save_cursor",
    "\x1b8": "restore_cursor",
    "\x1b[s": "save_cursor",
    "\x1b[u": "restore_cursor",
    "\x1bD": "index",
    "\x1bE": "next_line",
    "\x1bM": "reverse_index",
}
_WITH_NUMBERS = {
    "@": "insert_characters",
    "A": "cursor_up",
    "B": "cursor_down",
    "C": "cursor_forward",
    "D": "cursor_back",
    "E": "cursor_down1",
    "F": "cursor_up1",
    "G": "cursor_to_column",
    "H": "cursor_position",
    "J": "erase_in_display",
    "K": "erase_in_line",
    "L": "insert_lines",
    "M": "delete_lines",
    "P": "delete_characters",
    "S": "scroll_up",
    "T": "scroll_down",
    "X": "erase_characters",
    "`": "cursor_to_column",
    "a": "cursor_forward",
    "b": "repeat",
    "d": "cursor_to_line",
    "e": "cursor_down",
    "f": "cursor_position",
    "h": "set_mode",
    "l": "reset_mode",
    "r": "set_margins",
}
# These count rows from the top of the real screen.
_ABSOLUTE = frozenset("HdfrLMST")
_STEP = re.compile(r"[^\x00-\x1f]{1,1024}|[\b-\r]")
# Anchored at the start of a line, so that a long line with no end is scanned once.
_PLAIN_LINES = re.compile(r"(?m)^(?:[^\x00-\x08\n-\x1f]*+\r\n)++")


class Emulator:
    def __init__(self, columns: int, lines: int, entered: Callable[[str], None]) -> None:
        self.gaps = 0
        self._entered = entered
        self._filter = Sanitiser(also_modes=frozenset({str(_PASTE)}))
        self._scrollback = Scrollback()
        self._failing = False
        self._start(columns, lines)

    @property
    def size(self) -> int:
        """The characters held, not counting those still on a screen."""
        return self._scrollback.size + (0 if self._screen is self._main else self._screen.scrollback.size)

    def feed(self, data: str) -> Iterator[None]:
        """Yields after each bounded step, so that the caller can stop at its limits."""
        text: list[str] = []
        for piece in self._filter.pieces(data):
            if piece[0] != "\x1b":
                text.append(piece)
            elif (piece[-1] != "m" or self._screen.stretches) and piece[1] not in "()":
                yield from self._text("".join(text))
                text.clear()
                self._guarded(self._sequence, piece)
                yield
        yield from self._text("".join(text))
        self._guarded(self._prompts.output_rests)

    def resize(self, columns: int, lines: int) -> None:
        for screen in {self._main, self._screen}:
            self._guarded(screen.resize, lines, columns)

    def pasted(self, sizes: list[int]) -> None:
        """The next lines of these sizes are the echo of a paste."""
        self._prompts.pasted(sizes)

    def unshown(self, lines: list[str]) -> None:
        """A paste of which the line editor prints only the end."""
        self._prompts.unshown = lines

    def typing(self) -> None:
        self._prompts.typing()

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
        self._prompts = PromptTracker(screen, full_screen=screen is not self._main)
        self._overflow = OverdrawTracker(screen)
        self._held_shell = False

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
        """The first line may end a command and the last ones stay in view; the rest need no screen."""
        first, *lines = block[:-2].split("\r\n")
        yield from self._steps(first + "\r\n")
        if (skipped := len(lines) - self._screen.lines) > 0 and not self._prompts.awaits_echo:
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
            if not self._screen.stretches or self._overflow.admits_text(self._prompts.editor_rows):
                self._screen.draw(step)
            self._failing = False
            return
        self._overflow.moved(step)
        if step in _CONTROLS:
            getattr(self._screen, _CONTROLS[step])()
        else:
            self._command(self._prompts.line_ends())
            self._screen.index()

    def _sequence(self, sequence: str) -> None:
        if sequence[-1] == "m":
            self._overflow.styled(sequence)
            return
        if sequence[-1] != "K":
            self._overflow.moved(sequence)
        if sequence[-1] in _ABSOLUTE:
            self._screen.shrink()
        if sequence in _CONTROLS:
            getattr(self._screen, _CONTROLS[sequence])()
        elif sequence.startswith("\x1b[?"):
            for mode in sequence[3:-1].split(";"):
                self._private_mode(int(mode), on=sequence[-1] == "h")
        elif name := _WITH_NUMBERS.get(sequence[-1]):
            getattr(self._screen, name)(*[int(number or 0) for number in sequence[2:-1].split(";")])
            if name == "cursor_position":
                self._prompts.cursor_placed()

    def _private_mode(self, mode: int, *, on: bool) -> None:
        if mode == _PASTE and on:
            self._prompts.editor_starts()
        elif mode == _PASTE:
            self._command(self._prompts.editor_stops())
        elif mode in _ALTERNATE and on and self._screen is self._main:
            self._prompts.interrupt()
            self._show(Screen(self._main.columns, self._main.height, Scrollback()))
        elif mode in _ALTERNATE and not on and self._screen is not self._main:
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
            self._scrollback.add_lines(shown if self._held_shell else FULL_SCREEN + "\n")
        self._show(self._main)

    def _command(self, entered: list[str]) -> None:
        for text in entered:
            self._held_shell = True
            self._entered(text)
