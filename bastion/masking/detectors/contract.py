"""What the engine needs from a detector.

Text is UTF-8, possibly invalid, without escape sequences. A stream masks the same wherever it is cut
only if each detector keeps two promises:

1. Whether a value is found depends on at most `CONTEXT` bytes before its start.
2. If more text could add, remove or change a value that starts at `s`, then `pending(text) <= s`.
"""

from collections.abc import Callable
from dataclasses import dataclass

CONTEXT = 160

Span = tuple[int, int]


@dataclass(frozen=True)
class Detector:
    kind: str

    triggers: tuple[bytes, ...]
    """Hyperscan patterns that hit at every value and seldom elsewhere.

    Hyperscan reports each offset where a match ends, with the leftmost start for that end. So a trigger
    should end in a delimiter, and shapes that can end at the same place need a trigger each.
    """

    confirm: Callable[[bytes, list[Span]], list[Span]]
    """Turns hits into values, in bounded time each. The text begins and ends with a line feed."""

    pending: Callable[[bytes], int]
    """Where the undecided tail starts, a bounded way from the end; `len(text)` if there is none."""
