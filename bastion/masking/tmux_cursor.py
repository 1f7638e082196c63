"""Follows tmux's cursor when it leaves a half-drawn line and comes back to it.

tmux draws a pane one read at a time, and a read can end inside a value. It then resets the scrolling
region and parks the cursor where the text stopped. For the next read it scrolls, and returns to the same
column. If the region needed no reset, the parking is left out. Either way both halves are on one screen
line, so they must be scanned as one.
"""

import re

_REGION = re.compile(rb"\x1b\[\d+;\d+r")
_POSITION = re.compile(rb"\x1b\[(?:\d+;(\d+))?H")
_SCROLL = re.compile(rb"\x1b\[\d*S|\n")


class TmuxCursorTracker:
    """Follows one series of tmux's cursor moves, to tell whether it ends where it began."""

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
