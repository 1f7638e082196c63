"""Runs the finders over a window on a text as it grows."""

from collections.abc import Callable, Sequence, Set
from typing import Protocol

from bastion.masking.detectors.contract import CONTEXT, Job, Span, Values, ValueSource
from bastion.masking.finders import Finders
from bastion.masking.scanner import Scanner

# The window is moved up only once it is this much longer than it need be, so that a keystroke seldom pays for it.
_SLACK = 64


class Window(Protocol):
    """The recent part of a text, with the way from its indices back to the stream's offsets."""

    @property
    def text(self) -> bytes: ...

    def forget(self, count: int) -> None: ...

    def offset(self, index: int) -> int: ...

    def offsets(self, spans: list[Span]) -> list[Span]: ...

    def edges(self, spans: list[Span]) -> list[Span]:
        """The offsets at which each span starts and ends: -1 and 0 where that byte has gone out already."""


class Search:
    """The finders' progress through one window."""

    def __init__(self, scanner: Scanner, sources: Sequence[ValueSource], window: Window) -> None:
        self.window = window
        self._finders = Finders(scanner, sources)

    def effort(self, added: bytes, *, in_steps: bool) -> float:
        """What the finders would spend on this text, if it came next."""
        text = self.window.text
        return self._finders.effort(text + added, len(text), in_steps=in_steps)

    def work_ahead(self, most: float) -> bool:
        return self._finders.work_ahead(most)

    def jobs(self, coming: Callable[[], bytes] | None, final: bool) -> list[Job]:
        return self._finders.jobs(self.window.text, coming, final)

    def advance(self, take: Callable[[Window, Values], None], *, final: bool) -> None:
        """Passes each value that has become certain to `take`, and then moves the window up."""
        text = self.window.text
        for values in self._finders.advance(text, final):
            take(self.window, values)
        if len(text) > _SLACK + CONTEXT and (spare := self._finders.shift(text)):
            self.window.forget(spare)

    def certain(self, kinds: Set[str]) -> int:
        """The offset before which no further value of these kinds can start."""
        return self.window.offset(self._finders.tail(self.window.text, kinds))

    def tentative(self) -> list[Values]:
        """The values that are undecided, if nothing follows."""
        return self._finders.tentative(self.window.text)

    def rewind(self) -> None:
        self._finders.rewind(self.window.text)
