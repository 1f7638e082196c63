"""Runs the finders over a window on a text as it grows."""

from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import Protocol

from bastion.masking.detectors.contract import CONTEXT, Span, Values, ValueSource
from bastion.masking.scanner import Scanner
from bastion.masking.wrapped_cells import RULES, WrappedCellFinder

# The window is moved up only once it is this much longer than it need be, so that a keystroke seldom pays for it.
_SLACK = 64


class Window(Protocol):
    """The recent part of a text, with the way from its indices back to the stream's offsets."""

    @property
    def text(self) -> bytes: ...

    def forget(self, count: int) -> None: ...

    def offset(self, index: int) -> int: ...

    def offsets(self, spans: list[Span]) -> list[Span]: ...

    def starts(self, spans: list[Span]) -> list[int]: ...


class Search:
    """One finder of each source, and their progress through one window."""

    def __init__(self, scanner: Scanner, sources: Sequence[ValueSource], kinds: frozenset[str], window: Window) -> None:
        self.window = window
        self._scanner = scanner
        self._finders = [(source.scan_key, source.kinds, source.finder()) for source in sources]
        if sources:
            cells = WrappedCellFinder(partial(_in_whole_text, scanner, sources), kinds)
            self._finders.append((RULES.scan_key, kinds, cells))

    def advance(self, take: Callable[[Window, Values], None], *, final: bool) -> None:
        """Passes each value that has become certain to `take`, and then moves the window up."""
        text = self.window.text
        closed = text + b"\n"
        hits = self._scanner.find(closed)
        for key, _, finder in self._finders:
            for values in finder.advance(text, closed, hits.get(key, ()), final):
                take(self.window, values)
        if len(text) > _SLACK + CONTEXT:
            spare = min((finder.keep_from for _, _, finder in self._finders), default=len(text)) - 1
            if spare > 0:
                self.window.forget(spare)
                for _, _, finder in self._finders:
                    finder.shift(spare)

    def certain(self, kinds: Set[str]) -> int:
        """The offset before which no further value of these kinds can start."""
        index = len(self.window.text)
        for _, its_kinds, finder in self._finders:
            if finder.tail < index and not its_kinds.isdisjoint(kinds):
                index = finder.tail
        return self.window.offset(index)

    def tentative(self) -> list[Values]:
        """The values that are undecided, if nothing follows."""
        closed = self.window.text + b"\n"
        if not (waiting := [(key, finder) for key, _, finder in self._finders if finder.tail < len(closed) - 1]):
            return []
        hits = self._scanner.find(closed)
        return [values for key, finder in waiting for values in finder.tentative(closed, hits.get(key, ()))]

    def rewind(self) -> None:
        for _, _, finder in self._finders:
            finder.rewind(self.window.text)


def _in_whole_text(scanner: Scanner, sources: Sequence[ValueSource], text: bytes) -> list[Values]:
    """The text begins with a line feed."""
    closed = text + b"\n"
    hits = scanner.find(closed)
    return [
        values for each in sources for values in each.finder().advance(text, closed, hits.get(each.scan_key, ()), True)
    ]
