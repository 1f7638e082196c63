"""Runs the finders of some sources over one text."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence, Set
from operator import itemgetter

from bastion.masking.detectors.contract import Span, ValueFinder, Values, ValueSource
from bastion.masking.scanner import Scanner

_END = itemgetter(1)


class Finders:
    """One finder of each source. They see the same window on a text, which begins with a line feed."""

    def __init__(self, scanner: Scanner, sources: Sequence[ValueSource]) -> None:
        self._scanner = scanner
        self._sources = sources
        # They are made at first need. A text that comes whole needs only those whose triggers it sets off.
        self._finders: dict[ValueSource, ValueFinder] = {}
        # The scan that `effort` made, which `advance` need not repeat.
        self._scanned: tuple[bytes, Mapping[object, list[Span]]] | None = None

    def effort(self, text: bytes, start: int) -> float:
        """The sum of the finders' `effort`, if the window grew from `start` to be this text."""
        closed = text + b"\n"
        if (hits := self._scanner.find_few(closed, start)) is None:
            return math.inf
        self._scanned = closed, hits
        return sum(
            finder.effort(text, _after(hits[source.scan_key], start) if source.scan_key in hits else (), start)
            for source, finder in self._all().items()
        )

    def advance(self, text: bytes, final: bool) -> list[Values]:
        scanned, self._scanned = self._scanned, None
        if scanned and len(scanned[0]) == len(text) + 1 and scanned[0].startswith(text):
            closed, hits = scanned
        else:
            hits = self._scanner.find(closed := text + b"\n")
        if final and not self._finders:
            finders = {each: each.finder() for each in self._sources if each.scan_key in hits or not each.triggers}
            self._finders = finders
        else:
            finders = self._all()
        found: list[Values] = []
        for source, finder in finders.items():
            # Another finder may keep the window far longer than this one needs it.
            own = _after(hits[source.scan_key], finder.keep_from) if source.scan_key in hits else ()
            found += finder.advance(text, closed, own, final)
        return found

    def tentative(self, text: bytes) -> list[Values]:
        """The values that are undecided, if nothing follows."""
        if not (waiting := [(source, finder) for source, finder in self._finders.items() if finder.tail < len(text)]):
            return []
        hits = self._scanner.find(closed := text + b"\n")
        return [
            values
            for source, finder in waiting
            for values in finder.tentative(closed, _after(hits.get(source.scan_key, []), finder.keep_from))
        ]

    def tail(self, text: bytes, kinds: Set[str] | None = None) -> int:
        """The index before which no further value can start, or none of these kinds."""
        index = len(text)
        for source, finder in self._finders.items():
            if finder.tail < index and (kinds is None or not source.kinds.isdisjoint(kinds)):
                index = finder.tail
        return index

    def shift(self, text: bytes) -> int:
        """Returns how many bytes after its first the window can drop, and moves the finders' indices down by that."""
        if len(self._finders) < len(self._sources):
            return 0
        spare = max(min((finder.keep_from for finder in self._finders.values()), default=len(text)) - 1, 0)
        for finder in self._finders.values() if spare else ():
            finder.shift(spare)
        return spare

    def rewind(self, text: bytes) -> None:
        for finder in self._finders.values():
            finder.rewind(text)

    def _all(self) -> dict[ValueSource, ValueFinder]:
        if len(self._finders) < len(self._sources):
            self._finders = {source: self._finders.get(source) or source.finder() for source in self._sources}
        return self._finders


def _after(hits: list[Span], index: int) -> list[Span]:
    return hits[bisect_right(hits, index, key=_END) :] if hits and hits[0][1] <= index else hits
