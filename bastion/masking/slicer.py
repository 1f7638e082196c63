"""Cuts a stream into slices that each take a few milliseconds to mask, whatever is in them.

There is no clock here. The triggers' hits and the finders' state give an estimate of the work before it is done.
"""

from collections.abc import Iterator

from bastion.masking.tracker import ValueTracker

# The microseconds that one slice may take in the worst case, on a slow core. Ordinary text takes far less.
_EFFORT, _SCREEN_EFFORT = 16_000, 8_000
# A slice is tried at this share of the size that would use it all, so that few have to be tried again.
_MARGIN = 0.85
_SMALLEST, _FIRST, LARGEST = 16, 8 * 1024, 256 * 1024


class Slicer:
    """Says how much of what comes next one tracker should read in one go."""

    def __init__(self, tracker: ValueTracker) -> None:
        self._tracker = tracker
        self._next = _FIRST
        # A slice that proves too long has been scanned in vain, so after one the slices grow slowly.
        self._growth = 4.0
        # The slice that is being worked on in steps.
        self._begun = b""

    def slices(self, data: bytes) -> Iterator[bytes]:
        """The tracker must read each before the next is asked for."""
        start = 0
        while start < len(data):
            yield data[start : (start := start + self.size(data, start))]

    def size(self, data: bytes, start: int = 0, *, in_steps: bool = False) -> int:
        """How many bytes from `start` on. The tracker must read just those next.

        `in_steps` allows longer slices. Zero then means that a step was taken, and that it should be asked again.
        """
        piece, self._begun = self._begun, b""
        if not (piece and data.startswith(piece, start)):
            if (left := len(data) - start) <= _SMALLEST:
                return left
            piece = self._cut(data, start, in_steps)
        if self._tracker.work_ahead(_EFFORT):
            self._begun = piece
            return 0
        if (drawn := self._tracker.draw_ahead(piece, _SCREEN_EFFORT)) < len(piece):
            self._next = min(self._next, max(drawn * 3 // 2, _SMALLEST))
        return drawn

    def _cut(self, data: bytes, start: int, in_steps: bool) -> bytes:
        left = len(data) - start
        while True:
            size = min(left, self._next)
            # At the end of a line the finders have the least to hold back.
            if size < left and (end := data.rfind(b"\n", start + size * 3 // 4, start + size)) > 0:
                size = end + 1 - start
            effort = self._tracker.effort(piece := data[start : start + size], in_steps=in_steps)
            share = _MARGIN * _EFFORT / effort
            # A short and cheap rest says nothing against a longer slice.
            if size < left or size * min(share, self._growth) > self._next or share < 1:
                self._next = min(max(int(size * min(max(share, 1 / 4), self._growth)), _SMALLEST), LARGEST)
            fits = effort <= _EFFORT or size <= _SMALLEST
            self._growth = min(self._growth * 1.25, 4) if fits else 1
            if fits:
                return piece
