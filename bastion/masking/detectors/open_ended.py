"""Values of any length. A trigger announces one, and a reader then masks it as it comes, until it ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from bastion.masking.detectors.contract import EFFORT, Span, ValueFinder, Values, ValueSource, effort_of_reading


class ValueReader(ABC):
    """Masks one value as it arrives. It waits where it cannot tell yet, so the cuts in the text change nothing."""

    done = False
    # Whether the text that it is waiting on is masked if the stream is flushed now.
    masks_on_flush = True

    @abstractmethod
    def step(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        """Reads some of the text, and returns where it got to. None waits for a few more bytes."""


# It is given the end of a trigger, which is where the value may start.
OpenReader = Callable[[bytes, int], ValueReader | None]


def open_ended(kind: str, triggers: tuple[bytes, ...], open_reader: OpenReader, *, counted: bool = True) -> ValueSource:
    return ValueSource(frozenset([kind]), triggers, partial(_OpenEndedFinder, kind, open_reader, counted))


class _OpenEndedFinder(ValueFinder):
    def __init__(self, kind: str, open_reader: OpenReader, counted: bool) -> None:
        self._kind = kind
        self._open = open_reader
        self._counted = counted
        self._reader: ValueReader | None = None
        self._begun = False
        self._beginnings: list[Span] = []

    def effort(self, text: bytes, hits: Sequence[Span], start: int) -> float:
        if not (hits or self._reader):
            return 0
        return EFFORT * len(hits) + effort_of_reading(
            text, start if self._reader else hits[0][1], per_byte=1, per_line=8
        )

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        masked: list[Span] = []
        if hits or self._reader:
            self._beginnings = []
            self._follow(text, final, masked)
            for _, end in hits:
                if self._reader is None and end > self.tail:
                    self._reader, self._begun, self.tail = self._open(text, end), False, end
                    self._follow(text, final, masked)
        if self._reader is None:
            self.tail = len(text)
        return [Values(self._kind, masked, self._beginnings)] if masked else ()

    def _follow(self, text: bytes, final: bool, masked: list[Span]) -> None:
        reader, before = self._reader, len(masked)
        if reader is None:
            return
        while self.tail < len(text) and not reader.done:
            if (position := reader.step(text, self.tail, final, masked)) is None:
                break
            self.tail = position
        if len(masked) > before and not self._begun and self._counted:
            self._begun = True
            self._beginnings.append(masked[before])
        if reader.done:
            self._reader = None

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        waiting = self._reader and self._reader.masks_on_flush and self.tail < len(closed) - 1
        return [Values(self._kind, [(self.tail, len(closed) - 1)], [])] if waiting else ()
