"""Statements that differ only in constants whose values decide nothing, so that one analysis serves them all.

The text is cut at whatever looks like a small integer or a plain string. That need not be right: a piece may vary only
if the parser found a constant at just that place, and any other piece of its kind is then lexed in the same way.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import accumulate

_CONSTANT = re.compile(rb"((?<![\w$.])[0-9]{1,9}(?![\w$.])|'[^'\\]*')")


def cut(sql: bytes) -> list[bytes]:
    """Cuts text into pieces. Those with odd indexes look like constants."""
    return _CONSTANT.split(sql)


def outline(pieces: list[bytes]) -> tuple[bytes, ...]:
    return tuple(pieces[::2])


@dataclass(frozen=True)
class Pattern:
    """A statement's pieces, and the indexes of those that may vary."""

    pieces: list[bytes]
    free: frozenset[int]

    @classmethod
    def of(cls, pieces: list[bytes], unread: Collection[int]) -> "Pattern":
        starts = _starts(pieces)
        return cls(pieces, frozenset(index for index in range(1, len(pieces), 2) if starts[index] in unread))

    def fits(self, pieces: list[bytes]) -> bool:
        """Whether pieces that have the same outline differ only where they may, and keep strings as strings."""
        for index in range(1, len(pieces), 2):
            ours, theirs = self.pieces[index], pieces[index]
            if ours != theirs and not (index in self.free and (ours[0] == 39) == (theirs[0] == 39)):
                return False
        return True

    def mover(self, pieces: list[bytes]) -> Callable[[int], int]:
        """Returns a function from a token's place in the pattern's text to its place in these pieces."""
        ours, theirs = _starts(self.pieces), _starts(pieces)

        def moved(place: int) -> int:
            index = bisect_right(ours, place) - 1
            return theirs[index] + place - ours[index]

        return moved


def _starts(pieces: list[bytes]) -> list[int]:
    return [0, *accumulate(map(len, pieces[:-1]))]
