"""Guesses from the screen which commands were entered. Never a basis for enforcement.

There are two signs. A line editor (bash, fish, zsh) switches bracketed paste on while it reads and off
once the line is accepted: the command is what then stands after the prompt. With any other shell,
output comes to rest on something like a prompt, and the command is the rest of that line when it ends.
Such a shell prints no prompts among the lines of a paste, so those are known by the markers of `pastes`.
"""

import re
from collections import deque
from dataclasses import dataclass

from recordings.pastes import ELLIPSIS, size_of
from recordings.screen import Screen

MAX_COMMAND = 4096
_MOST_AWAITED = 20_000

PROMPT_END = re.compile(r"[$#%>❯»] \Z")
_PROMPT = re.compile(r".{0,200}?[$#%>❯»] ")
# In an editor, a bare "# " or "> " is far more often a comment or a quotation.
_SURE_PROMPT = re.compile(r"(\S.{0,200}?[^\s#][$#]|\S+@\S+ \S+>|\$) ")


@dataclass(frozen=True)
class EnteredCommand:
    time: float
    text: str


class PromptTracker:
    """Follows one screen. `line_ends` and `editor_stops` return the commands entered."""

    def __init__(self, screen: Screen, *, full_screen: bool) -> None:
        self._screen = screen
        self._full_screen = full_screen
        self._prompt = ""
        self._waiting = False
        self._editing_from: int | None = None
        # The lines of a paste whose start the editor has left out.
        self.unshown: list[str] = []
        # zsh stops its editor before it leaves the line, which must not pass for a new prompt.
        self._accepted = False
        # The sizes of the pasted lines whose echo is still to come.
        self._echoes: deque[int] = deque(maxlen=_MOST_AWAITED)
        # A paste began at a prompt. It is `_ahead` if the terminal echoed it before the shell had read it: the prompts
        # that follow then have output after them, and no commands.
        self._pasting = self._ahead = False

    @property
    def awaits_echo(self) -> bool:
        return bool(self._echoes)

    @property
    def editor_rows(self) -> int:
        """How far the cursor is below the row where the line editor began."""
        return 0 if self._editing_from is None else self._screen.gone + self._screen.cursor.y - self._editing_from

    def pasted(self, sizes: list[int]) -> None:
        self._echoes.extend(sizes)

    def typing(self) -> None:
        self._pasting = self._ahead = False
        self._echoes.clear()

    def output_rests(self) -> None:
        if self._waiting or self._accepted or not (line := self._screen.line_to_cursor()):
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

    def line_ends(self) -> list[str]:
        self._accepted = False
        if self._editing_from is not None:
            if self._echoes:
                self._echoes.popleft()
            return []
        if not (self._waiting or self._echoes):
            return []
        waiting, self._waiting = self._waiting, False
        line = self._lines(self._screen.line_start(self._screen.cursor.y))[0]
        if self._echoes and (pasted := self._pasted(line, waiting)) is not None:
            return _entered(pasted)
        return _entered(self._after_prompts(line)) if waiting and not self._ahead else []

    def _after_prompts(self, line: str) -> str:
        """After a paste, there is one for each of its lines."""
        found = re.match(f"(?:{re.escape(self._prompt)})+", line)
        return line[found.end() :] if found else ""

    def _pasted(self, line: str, waiting: bool) -> str | None:
        """If the line is the next echo, the command in it, or "" where the paste was not made at a prompt."""
        size = self._echoes[0]
        if not self._pasting:
            found = (_SURE_PROMPT if self._full_screen or not waiting else _PROMPT).match(line)
            if size_of(line) < size:
                return None
            self._echoes.popleft()
            if found:
                self._pasting, self._prompt = True, found[0]
            return self._after_prompts(line) if found else ""
        starts = [found.start() for found in re.finditer(r"\S", line)]
        if not 0 < size <= len(starts):
            return None
        before = line[: starts[-size]].strip()
        if before and not PROMPT_END.search(before + " "):
            return None
        self._echoes.popleft()
        self._ahead |= not before
        return line[starts[-size] :]

    def editor_starts(self) -> None:
        # Full-screen programs switch bracketed paste for reasons of their own.
        if not self._full_screen:
            self._screen.shrink()
            self._editing_from = self._screen.gone + self._screen.cursor.y
            self._waiting = self._accepted = self._pasting = self._ahead = False
            self._screen.stretches = True

    def editor_stops(self) -> list[str]:
        if self._editing_from is None:
            return []
        lines = self._lines(max(0, self._editing_from - self._screen.gone))
        prompt = self._prompt if self._waiting else ""
        if self.unshown:
            lines = self._with_unshown(lines)
        self.interrupt()
        self._accepted = bool(self._screen.line_to_cursor().strip())
        # The last one, because the prompt is drawn again below a list of completions.
        for at in reversed(range(len(lines))):
            if prompt and lines[at].startswith(prompt):
                return _entered("\n".join(lines[at:]).removeprefix(prompt))
        for at, line in enumerate(lines):
            if found := _PROMPT.match(line):
                return _entered("\n".join(lines[at:])[found.end() :])
        return []

    def _with_unshown(self, lines: list[str]) -> list[str]:
        """The lines on the screen stand, as they may have been edited. The first may be a line's end only."""
        paste, self.unshown, screen = self.unshown, [], self._screen
        at = next((at for at, line in enumerate(lines) if ELLIPSIS in line), None)
        if at is None:
            return lines
        shown = [line for line in lines[at + 1 :] if line.strip()][1:]
        left_out = [line for line in paste if line.strip()][: -len(shown) or None]
        # The rows above the editor's go first, so that the lines are in their place in the transcript.
        above = min(max((self._editing_from or 0) - screen.gone, 0), screen.cursor.y)
        if above:
            screen.scroll_up(above)
            screen.cursor.y -= above
        screen.scrollback.add_lines("".join(f"{line}\n" for line in left_out))
        return [lines[at].partition(ELLIPSIS)[0], *left_out, *shown]

    def interrupt(self) -> None:
        self._waiting, self._editing_from = False, None
        self._echoes.clear()
        self._screen.stretches = False
        self._screen.shrink()

    def _lines(self, top: int) -> list[str]:
        screen = self._screen
        lines = [screen.scrollback.open_line() if top == 0 else ""]
        for y in range(top, screen.cursor.y + 1):
            lines[-1] += screen.row_text(y)
            # Line editors may move to the next row themselves instead of letting a full one wrap.
            if not (screen.wraps(y) or screen.is_full(y)):
                lines.append("")
        return lines


def _entered(text: str) -> list[str]:
    """A command a line, apart from those that a backslash continues."""
    text = "\n".join(line.strip() for line in text.strip().split("\n"))
    return [] if text.endswith("^C") else [line for line in re.split(r"(?<!\\)\n", text) if line]
