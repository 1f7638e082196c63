"""A window on the text that a person would read, with the way back to the bytes it came from.

An *index* is a place in `text`; an *offset* is a place in the whole stream.
"""

import re
from bisect import bisect_right

from bastion.masking import escapes
from bastion.masking.detectors.contract import Span
from bastion.masking.spans import shifted

# A longer run of tokens breaks the line, or one undecided letter could keep any number of bytes buffered.
_LONGEST_GAP = 256
_REGION = re.compile(rb"\x1b\[\d+;\d+r")
_POSITION = re.compile(rb"\x1b\[(?:\d+;(\d+))?H")
_SCROLL = re.compile(rb"\x1b\[\d*S|\n")


class _TmuxCursorTracker:
    """Follows one series of tmux's cursor moves, to tell whether it ends where it began.

    tmux draws a pane one read at a time, and a read can end inside a value. It then resets the scrolling region and
    parks the cursor where the text stopped. For the next read it scrolls, and returns to the same column. If the region
    needed no reset, the parking is left out. Either way both halves are on one screen line, so they must be scanned as
    one.
    """

    def __init__(self) -> None:
        self.is_back = False
        """Whether text that came now would continue the line."""
        self._column: int | None = None
        self._scrolled = False

    @staticmethod
    def starts_with(token: bytes) -> bool:
        return _REGION.fullmatch(token) is not None

    def continues_with(self, token: bytes) -> bool:
        if position := _POSITION.fullmatch(token):
            column = int(position[1] or 1)
            if self._column is None:
                self._column = column
            self.is_back = column > 1 and (column == self._column or (self._column == 1 and self._scrolled))
            return True
        # Editors scroll too, but restore the region before they draw.
        if _REGION.fullmatch(token):
            self.is_back = self._scrolled = False
            return True
        # A line feed from the parked cursor is the real end of the line.
        if _SCROLL.fullmatch(token) and self._column is not None and not self.is_back:
            self._scrolled = True
            return True
        return False


class VisibleText:
    """The recent text of a stream without its escapes, with a map from its indices to the stream's offsets."""

    def __init__(self) -> None:
        self.text = b"\n"
        self.end = 0
        """The offset up to which the stream has been read."""
        # From each of these indices to the next, offset = index + shift.
        self._indices = [0]
        self._shifts = [-1]
        self._gap = 0
        self._tmux: _TmuxCursorTracker | None = None

    def extend(self, parts: list[bytes]) -> bytes:
        """Reads alternating text and tokens, and returns the text that they add."""
        pieces = []
        index, offset = len(self.text), self.end
        is_token = True
        for part in parts:
            is_token = not is_token
            if is_token:
                piece = self._reading(part)
            else:
                if self._tmux is not None and part:
                    scrolls, apart = self._end_cursor_move(self._tmux, part)
                    part = part[scrolls:]
                    offset += scrolls
                    if apart:
                        self._map(index, offset)
                        pieces.append(b"\r")
                        index += 1
                piece = part
            if piece:
                self._gap = 0
                self._map(index, offset)
                pieces.append(piece)
                index += len(piece)
            offset += len(part)
        added = b"".join(pieces)
        self.text += added
        self.end = offset
        return added

    def erase(self, token: bytes) -> None:
        """Reads a backspace, which takes the last character of the line away."""
        self.end += len(token)
        index = len(self.text) - 1
        while index > max(1, len(self.text) - 4) and self.text[index] & 0xC0 == 0x80:
            index -= 1
        if self.text[index] in b"\r\n":
            return
        self.text = self.text[:index]
        kept = bisect_right(self._indices, index - 1)
        del self._indices[kept:], self._shifts[kept:]

    def forget(self, count: int) -> None:
        """Moves every index down by `count`. The text still begins with a line feed."""
        self.text = b"\n" + self.text[count + 1 :]
        if len(self._shifts) == 1:
            self._shifts[0] += count
            return
        first = bisect_right(self._indices, count) - 1
        self._indices = [0] + [index - count for index in self._indices[first + 1 :]]
        self._shifts = [shift + count for shift in self._shifts[first:]]

    def offset(self, index: int) -> int:
        if index >= len(self.text):
            return self.end
        return index + self._shifts[bisect_right(self._indices, index) - 1]

    @property
    def shift(self) -> int | None:
        """What an index needs to be an offset, if that is the same for all."""
        return self._shifts[0] if len(self._shifts) == 1 else None

    @property
    def follows_cursor(self) -> bool:
        """Whether text without tokens may yet be read otherwise than it is written."""
        return self._tmux is not None

    def offsets(self, spans: list[Span]) -> list[Span]:
        if len(self._shifts) == 1:
            return shifted(spans, self._shifts[0])
        return [(self.offset(start), self.offset(end - 1) + 1) for start, end in spans]

    edges = offsets

    def _map(self, index: int, offset: int) -> None:
        if offset - index != self._shifts[-1]:
            self._indices.append(index)
            self._shifts.append(offset - index)

    def _reading(self, token: bytes) -> bytes:
        self._gap += len(token)
        if self._gap <= _LONGEST_GAP:
            reading = escapes.reading(token)
            if not reading:
                return b""
            if self._tmux is None:
                if not _TmuxCursorTracker.starts_with(token):
                    return reading
                self._tmux = _TmuxCursorTracker()
            if self._tmux.continues_with(token):
                return b""
        self._tmux = None
        return b"\r"

    def _end_cursor_move(self, tmux: _TmuxCursorTracker, text: bytes) -> tuple[int, bool]:
        """How many line feeds at the start of `text` only scroll, and whether the rest is on another line."""
        scrolls = 0
        while text.startswith(b"\n", scrolls) and self._gap < _LONGEST_GAP and tmux.continues_with(b"\n"):
            scrolls += 1
            self._gap += 1
        if scrolls == len(text):
            return scrolls, False
        self._tmux = None
        return scrolls, not tmux.is_back
