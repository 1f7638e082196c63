"""Markers that say which lines of a terminal's output are the echo of a paste.

A shell with no line editor leaves echoing to the terminal, which prints all the lines at once with no prompts, so
the screen alone cannot tell them from output. A marker contains no input: only the sizes of lines that were echoed.

zsh prints only the end of a paste that is taller than its screen. That one paste is kept as text, once it is seen to
have gone to zsh's line editor, which hides nothing that fits.
"""

import re
from collections import deque
from itertools import islice

# This marks the first input after a paste that was echoed.
TYPING = "typing"
# UNSHOWN begins a marker with the text of a paste whose start zsh did not print. zsh prints ELLIPSIS in its place.
UNSHOWN = "pasted text\n"
ELLIPSIS = ">...."
_PASTED = re.compile(r"pasted((?: [0-9]{1,6})+)")
_LINE_END = re.compile(rb"\r\n?|\n")
_LINE = re.compile(rb"\S[^\r\n]*+")
_BRACKETED, _BRACKETED_END = b"\x1b[200~", b"\x1b[201~"
_STYLE = re.compile(rb"\x1b\[[0-9;]*m")
_LARGEST_SCREEN = 32 * 1024
_LONGEST_PASTE = 128 * 1024
_MOST_LINES = 10_000
_LONGEST_LINE = 8192
# This many lines in a row may go without an echo, as a password does.
_LOOKAHEAD = 4


def size_of(line: str) -> int:
    """Counts a line's characters apart from white space. Neither masks nor the expansion of tabs change that."""
    return sum(map(len, line.split()))


def sizes_in(label: str) -> list[int]:
    found = _PASTED.fullmatch(label)
    return [int(size) for size in found[1].split()] if found else []


class PasteTracker:
    """A matcher of a terminal's pasted input to its echo. It sees both before they are masked."""

    def __init__(self) -> None:
        self._awaited: deque[bytes] = deque()
        # The unfinished last line of a paste, and of the output.
        self._rest = self._shown = b""
        self._marked = False

    def typed(self, data: bytes) -> bool:
        """Notes input, and returns whether a `TYPING` marker is due."""
        text = self._rest + data
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        rest, first = text[end:], _LINE_END.search(text, 0, end)
        is_key = len(data) <= 4 and not first
        continues = bool(self._rest or self._awaited) and not is_key
        if _BRACKETED not in data and (continues or (first and first.end() < len(text))):
            lines = islice(_LINE.finditer(text, 0, end), _MOST_LINES - len(self._awaited))
            self._awaited.extend(line[0].rstrip() for line in lines)
            self._rest = rest[-_LONGEST_LINE:]
        else:
            continues, self._rest = False, b""
            self._awaited.clear()
        due = self._marked and not continues
        self._marked &= continues
        return due

    def echoed(self, data: bytes) -> str | None:
        """Notes output, and returns the label of the marker that must come before it, if any."""
        if not (self._awaited or self._rest):
            self._shown = b""
            return None
        *lines, shown = (self._shown + data).split(b"\n")
        self._shown, sizes = shown[-_LONGEST_LINE:], []
        for line in map(bytes.rstrip, lines):
            ahead = enumerate(islice(self._awaited, _LOOKAHEAD))
            if (at := next((at for at, awaited in ahead if _echoes(line, awaited, first=not at)), None)) is not None:
                echoed = [self._awaited.popleft() for _ in range(at + 1)][-1]
                sizes.append(size_of(echoed.decode(errors="replace")))
        self._marked |= bool(sizes)
        return f"pasted {' '.join(map(str, sizes))}" if sizes else None


class TallPasteTracker:
    """A buffer for the latest bracketed paste, which it keeps until the next key."""

    def __init__(self) -> None:
        self._paste = self._shown = b""
        self._open = False

    def typed(self, data: bytes) -> None:
        if _BRACKETED in data:
            self._paste, self._shown, self._open, data = b"", b"", True, data.rpartition(_BRACKETED)[2]
        if self._open:
            self._paste, ended, _ = (self._paste + data).partition(_BRACKETED_END)
            self._open = not ended
            if len(self._paste) > _LONGEST_PASTE:
                self._paste, self._open = b"", False
        elif self._shown:
            self._paste = self._shown = b""

    def unshown(self, data: bytes) -> str | None:
        """Returns the paste, not yet masked, if this output shows that its start was left out."""
        if self._open or not self._paste:
            return None
        self._shown += data
        if ELLIPSIS.encode() not in self._shown:
            self._shown = self._shown[-len(ELLIPSIS) :]
            return None
        shown = _STYLE.sub(b"", self._shown).partition(ELLIPSIS.encode())[2]
        lines = _LINE_END.split(self._paste.strip()) if shown else []
        found = len(lines) > 1 and lines[-1].strip().split(b"\t")[0][:24] in shown
        if found or len(self._shown) > _LARGEST_SCREEN:
            self._paste = self._shown = b""
        return b"\n".join(lines).decode(errors="replace") if found else None


def _echoes(line: bytes, typed: bytes, *, first: bool) -> bool:
    return line.endswith(typed) and (first or line[: -len(typed)][-1:] in (b"", b" "))
