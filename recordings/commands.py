"""Guesses from the screen which commands were entered. Never a basis for enforcement.

There are two signs. A line editor (bash, fish, zsh) switches bracketed paste on while it reads and off
once the line is accepted: the command is what then stands after the prompt. With any other shell,
output comes to rest on something like a prompt, and the command is the rest of that line when it ends.
"""

import re
from dataclasses import dataclass

from recordings.screen import Screen

MAX_COMMAND = 4096

PROMPT_END = re.compile(r"[$#%>❯»] \Z")
_PROMPT = re.compile(r".{0,200}?[$#%>❯»] ")
# In an editor, a bare "# " or "> " is far more often a comment or a quotation.
_SURE_PROMPT = re.compile(r"(\S.{0,200}?[^\s#][$#]|\S+@\S+ \S+>|\$) ")


@dataclass(frozen=True)
class Command:
    time: float
    text: str


class Prompts:
    """Follows one screen. `line_ends` and `editor_stops` return the command entered, or ""."""

    def __init__(self, screen: Screen, *, full_screen: bool) -> None:
        self._screen = screen
        self._full_screen = full_screen
        self._prompt = ""
        self._waiting = False
        self._editing_from: int | None = None

    def output_rests(self) -> None:
        if self._waiting or not (line := self._screen.line_to_cursor()):
            return
        found = (_SURE_PROMPT if self._full_screen else _PROMPT).match(line)
        editing = self._editing_from is not None
        if found and (editing or found[0] in (line, self._prompt)):
            self._prompt, self._waiting = found[0], True
        elif editing and line.endswith(" "):
            self._prompt, self._waiting = line, True

    def cursor_placed(self) -> None:
        """tmux redraws line by line, which looks like Enter, and then puts the cursor back at the prompt."""
        if self._full_screen and self._prompt and self._screen.cursor.x == len(self._prompt):
            self._waiting |= self._screen.line_to_cursor() == self._prompt

    def line_ends(self) -> str:
        if not self._waiting or self._editing_from is not None:
            return ""
        self._waiting = False
        line = self._lines(self._screen.line_start(self._screen.cursor.y))[0]
        return _entered(line.removeprefix(self._prompt)) if line.startswith(self._prompt) else ""

    def editor_starts(self) -> None:
        # Full-screen programs switch bracketed paste for reasons of their own.
        if not self._full_screen:
            self._editing_from = self._screen.gone + self._screen.cursor.y
            self._waiting = False

    def editor_stops(self) -> str:
        if self._editing_from is None:
            return ""
        lines = self._lines(max(0, self._editing_from - self._screen.gone))
        prompt = self._prompt if self._waiting else ""
        self.interrupt()
        # The last one, because the prompt is drawn again below a list of completions.
        for at in reversed(range(len(lines))):
            if prompt and lines[at].startswith(prompt):
                return _entered("\n".join(lines[at:]).removeprefix(prompt))
        for at, line in enumerate(lines):
            if found := _PROMPT.match(line):
                return _entered("\n".join(lines[at:])[found.end() :])
        return ""

    def interrupt(self) -> None:
        self._waiting, self._editing_from = False, None

    def _lines(self, top: int) -> list[str]:
        screen = self._screen
        lines = [screen.scrollback.open_line() if top == 0 else ""]
        for y in range(top, screen.cursor.y + 1):
            lines[-1] += screen.row_text(y)
            # Line editors may move to the next row themselves instead of letting a full one wrap.
            if not (screen.wraps(y) or screen.is_full(y)):
                lines.append("")
        return lines


def _entered(text: str) -> str:
    text = "\n".join(line.rstrip() for line in text.strip().split("\n"))
    if text.endswith("^C"):
        return ""
    return text if len(text) <= MAX_COMMAND else text[:MAX_COMMAND] + "…"
