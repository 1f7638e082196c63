"""Recovers the lines of a paste that readline draws over one another.

readline moves no further down than the screen is high. Each later line is printed after a bare carriage return, over
the one before it. A line that is highlighted as a part of the paste is printed again, plainly, at the next key.
"""

from recordings.screen import Screen


class OverdrawTracker:
    """A watcher of what a line editor prints on a stretched screen, which gives each overdrawn line its own row."""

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
