"""Values of any length. Something announces one, and a reader then masks it as it comes, until it ends."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bastion.masking.detectors.contract import Finder, Span


class ValueReader(ABC):
    """What it masks must not depend on where the text was cut. Where it cannot tell yet, it waits."""

    done = False
    # Whether what it is waiting on must be masked if it has to be shown now.
    wary = True

    @abstractmethod
    def step(self, text: bytes, position: int, final: bool, masked: list[Span]) -> int | None:
        """Reads some of the text, and returns where it got to. None waits for a few more bytes."""


@dataclass(frozen=True, eq=False)
class Opener:
    kind: str
    triggers: tuple[bytes, ...]
    # Given where a trigger ends, which is where the value may start.
    open: Callable[[bytes, int], ValueReader | None]
    counted: bool = True
    needs_starts = False

    def finder(self) -> Finder:
        return _Following(self)


class _Following(Finder):
    whole = False

    def __init__(self, opener: Opener) -> None:
        super().__init__()
        self._opener = opener
        self._reader: ValueReader | None = None
        self._begun = False
        self._beginnings: list[Span] = []

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> list[Span]:
        masked: list[Span] = []
        if hits or self._reader:
            self._beginnings = []
            self._follow(text, final, masked)
            for _, end in hits:
                if self._reader is None and end > self.tail:
                    self._reader, self._begun, self.tail = self._opener.open(text, end), False, end
                    self._follow(text, final, masked)
        if self._reader is None:
            self.tail = len(text)
        return masked

    def _follow(self, text: bytes, final: bool, masked: list[Span]) -> None:
        reader, before = self._reader, len(masked)
        if reader is None:
            return
        while self.tail < len(text) and not reader.done:
            if (position := reader.step(text, self.tail, final, masked)) is None:
                break
            self.tail = position
        if len(masked) > before and not self._begun and self._opener.counted:
            self._begun = True
            self._beginnings.append(masked[before])
        if reader.done:
            self._reader = None

    def beginnings(self, spans: list[Span]) -> list[Span]:
        return self._beginnings

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> list[Span]:
        waiting = self._reader and self._reader.wary and self.tail < len(closed) - 1
        return [(self.tail, len(closed) - 1)] if waiting else []

    def rewind(self, text: bytes) -> None:
        self.tail = min(self.tail, len(text))
