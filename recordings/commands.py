"""Guesses from the screen which commands were entered. Never a basis for enforcement.

There are two signs. A line editor (bash, fish, zsh) switches bracketed paste on while it reads and off
once the line is accepted: the command is what then stands after the prompt. With any other shell,
output comes to rest on something like a prompt, and the command is the rest of that line when it ends.
Such a shell prints no prompts among the lines of a paste, so those are known by the markers of `pastes`.
"""

import re
from collections import deque
from dataclasses import dataclass

from recordings.cast import script_lines
from recordings.pastes import ELLIPSIS, TYPING, UNSHOWN, size_of, sizes_in
from recordings.screen import Screen

MAX_COMMAND = 4096
_MOST_AWAITED = 20_000

PROMPT_END = re.compile(r"[$#%>❯»] \Z")
_PROMPT = re.compile(r".{0,200}?[$#%>❯»] ")
# In an editor, a bare "# " or "> " is far more often a comment or a quotation.
_SURE_PROMPT = re.compile(r"(\S.{0,200}?[^\s#][$#]|\S+@\S+ \S+>|\$) ")


@dataclass(frozen=True)
class EnteredCommand:
    """A command that a recording shows, with its time in seconds from the start."""

    time: float
    text: str


class PromptTracker:
    """A watcher of one screen's prompts. `line_ends` and `editor_stops` return the commands that were entered."""

    def __init__(self, screen: Screen, *, full_screen: bool) -> None:
        self._screen = screen
        self._full_screen = full_screen
        self._prompt = ""
        self._at_prompt = False
        self._editing_from: int | None = None
        # The lines of a paste whose start the editor has left out.
        self._unshown: list[str] = []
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
        return (
            0 if self._editing_from is None else self._screen.rows_scrolled + self._screen.cursor.y - self._editing_from
        )

    def note_marker(self, label: str) -> bool:
        """Takes in a marker of the recording, and returns whether it was one of those from `pastes`."""
        if label == TYPING:
            self._pasting = self._ahead = False
            self._echoes.clear()
        elif sizes := sizes_in(label):
            self._echoes.extend(sizes)
        elif label.startswith(UNSHOWN):
            self._unshown = script_lines(label.removeprefix(UNSHOWN))
        else:
            return False
        return True

    def output_rests(self) -> None:
        if self._at_prompt or self._accepted or not (line := self._screen.line_to_cursor()):
            return
        found = (_SURE_PROMPT if self._full_screen else _PROMPT).match(line)
        editing = self._editing_from is not None
        if found and (editing or found[0] in (line, self._prompt)):
            self._prompt, self._at_prompt = found[0], True
        elif editing and line.endswith(" "):
            self._prompt, self._at_prompt = line, True

    def cursor_placed(self) -> None:
        """tmux redraws line by line, which looks like Enter, and then puts the cursor back at the prompt."""
        if self._full_screen and self._prompt and self._screen.cursor.x == len(self._prompt):
            self._at_prompt |= self._screen.line_to_cursor() == self._prompt

    def line_ends(self) -> list[str]:
        self._accepted = False
        if self._editing_from is not None:
            if self._echoes:
                self._echoes.popleft()
            return []
        if not (self._at_prompt or self._echoes):
            return []
        at_prompt, self._at_prompt = self._at_prompt, False
        line = self._lines(self._screen.line_start(self._screen.cursor.y))[0]
        if self._echoes and (pasted := self._pasted(line, at_prompt)) is not None:
            return _entered(pasted)
        return _entered(self._after_prompts(line)) if at_prompt and not self._ahead else []

    def _after_prompts(self, line: str) -> str:
        """Strips the prompts from the start of a line. After a paste, there is one for each pasted line."""
        found = re.match(f"(?:{re.escape(self._prompt)})+", line)
        return line[found.end() :] if found else ""

    def _pasted(self, line: str, at_prompt: bool) -> str | None:
        """Returns the command if the line is the next echo, "" if it was not pasted at a prompt, or else None."""
        size = self._echoes[0]
        if not self._pasting:
            found = (_SURE_PROMPT if self._full_screen or not at_prompt else _PROMPT).match(line)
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
            self._editing_from = self._screen.rows_scrolled + self._screen.cursor.y
            self._at_prompt = self._accepted = self._pasting = self._ahead = False
            self._screen.stretches = True

    def editor_stops(self) -> list[str]:
        if self._editing_from is None:
            return []
        lines = self._lines(max(0, self._editing_from - self._screen.rows_scrolled))
        prompt = self._prompt if self._at_prompt else ""
        if self._unshown:
            lines = self._with_unshown(lines)
        self.interrupt()
        self._accepted = bool(self._screen.line_to_cursor().strip())
        # The last prompt counts, because the prompt is drawn again below a list of completions.
        for at in reversed(range(len(lines))):
            if prompt and lines[at].startswith(prompt):
                return _entered("\n".join(lines[at:]).removeprefix(prompt))
        for at, line in enumerate(lines):
            if found := _PROMPT.match(line):
                return _entered("\n".join(lines[at:])[found.end() :])
        return []

    def _with_unshown(self, lines: list[str]) -> list[str]:
        """Adds the pasted lines that zsh left out. Those on the screen win, as they may have been edited."""
        paste, self._unshown, screen = self._unshown, [], self._screen
        at = next((at for at, line in enumerate(lines) if ELLIPSIS in line), None)
        if at is None:
            return lines
        shown = [line for line in lines[at + 1 :] if line.strip()][1:]
        left_out = [line for line in paste if line.strip()][: -len(shown) or None]
        # The rows above the editor's go first, so that the lines are in their place in the transcript.
        above = min(max((self._editing_from or 0) - screen.rows_scrolled, 0), screen.cursor.y)
        if above:
            screen.scroll_up(above)
            screen.cursor.y -= above
        screen.scrollback.add_lines("".join(f"{line}\n" for line in left_out))
        return [lines[at].partition(ELLIPSIS)[0], *left_out, *shown]

    def interrupt(self) -> None:
        self._at_prompt, self._editing_from = False, None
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
    """Splits text into one command for each line, apart from lines that a backslash continues."""
    text = "\n".join(line.strip() for line in text.strip().split("\n"))
    return [] if text.endswith("^C") else [line for line in re.split(r"(?<!\\)\n", text) if line]
