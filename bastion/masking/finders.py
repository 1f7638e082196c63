"""Runs the finders of some sources over one text."""

import math
from bisect import bisect_right, insort
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter

from bastion.masking.detectors.contract import CONTEXT, Job, Span, ValueFinder, Values, ValueSource
from bastion.masking.scanner import Scanner

_EFFORT, _END = itemgetter(0), itemgetter(1)
# This much of a finder's effort is for what is done with its values, which cannot be done ahead.
_VALUES_SHARE = 0.2


# The costliest line of this length takes about as long as a step may.
_LONGEST_LINE = 400


@dataclass
class _Fork:
    """A copy of a finder, with the values that it has found in a text up to `end`."""

    finder: ValueFinder
    end: int
    values: list[Values] = field(default_factory=list)

    def advance(self, text: bytes, hits: list[Span], effort: float, most: float) -> float:
        """Reads as many lines as `most` allows, given the `effort` of them all. Returns the effort of those."""
        start, end = self.end, len(text)
        while effort > most > 0:
            aim = start + int((end - start) * 0.9 * most / effort)
            if not (shorter := text.rfind(b"\n", start, aim) + 1 or text.find(b"\n", start, end - 1) + 1):
                break
            end, hits = shorter, _until(hits, shorter)
            effort = self.finder.effort(text[:end], _after(hits, start), start)
        self.end, text = end, text[:end]
        self.values += self.finder.advance(text, text + b"\n", _after(hits, self.finder.keep_from), False)
        return effort


@dataclass
class _Ahead:
    """The work done on a text that is expected next, which `advance` need not repeat."""

    text: bytes
    closed: bytes
    start: int
    hits: Mapping[object, list[Span]]
    # What is left for `advance`, and the parts of it that forks could do, with the largest last.
    effort: float
    movable: list[tuple[float, ValueSource]]
    forks: dict[ValueSource, _Fork] = field(default_factory=dict)


@dataclass
class _Ending:
    """What forks have found in a text if nothing follows it: for the `final` advance, or else for `tentative`."""

    text: bytes
    final: bool
    forks: dict[ValueSource, _Fork] = field(default_factory=dict)

    def work_out(self, scanner: Scanner, source: ValueSource, finder: ValueFinder) -> None:
        text, closed = self.text, self.text + b"\n"
        hits = _after(scanner.find(closed).get(source.scan_key, []), finder.keep_from)
        values = finder.advance(text, closed, hits, True) if self.final else finder.tentative(closed, hits)
        self.forks[source] = _Fork(finder, len(text), list(values))


class Finders:
    """One finder of each source. They see the same window on a text, which begins with a line feed."""

    def __init__(self, scanner: Scanner, sources: Sequence[ValueSource]) -> None:
        self._scanner = scanner
        self._sources = sources
        # They are made at first need. A text that comes whole needs only those whose triggers it sets off.
        self._finders: dict[ValueSource, ValueFinder] = {}
        # At a line's end, a finder that is `within_lines` and has no hits is left out. Its `tail` is then `_rest`.
        self._awake: dict[ValueSource, ValueFinder] = {}
        self._rest: int | None = None
        self._ahead: _Ahead | None = None
        self._ending: _Ending | None = None

    def effort(self, text: bytes, start: int, *, in_steps: bool) -> float:
        """The finders' `effort`, if the window grew from `start` to be this text.

        It is their sum, or `in_steps` the least that `work_ahead` can bring it down to.
        """
        closed, longer, self._ahead = text + b"\n", self._ahead, None
        hits: Mapping[object, list[Span]] | None
        if longer and text.endswith(b"\n") and longer.text.startswith(text):
            # A slice that proved too long has the hits of its first lines.
            hits = {key: kept for key, spans in longer.hits.items() if (kept := _until(spans, len(text)))}
        elif (hits := self._scanner.find_few(closed, start)) is None:
            return math.inf
        total, movable = 0.0, []
        for source, finder in self._all().items():
            if not (own := hits.get(source.scan_key)) and source.within_lines:
                continue
            if effort := finder.effort(text, _after(own, start) if own else (), start):
                total += effort
                if in_steps and finder.forks:
                    movable.append((effort, source))
        movable.sort(key=_EFFORT)
        self._ahead = _Ahead(text, closed, start, hits, total, movable)
        if not movable:
            return total
        largest, last = movable[-1][0], total * _VALUES_SHARE + total - sum(map(_EFFORT, movable))
        # A fork can stop after any line.
        return last if largest <= last or max(map(len, text[start:].split(b"\n"))) <= _LONGEST_LINE else largest

    def work_ahead(self, most: float) -> bool:
        """Does about `most` of the effort on that text, unless `advance` has no more than that left. Says if it did.

        Forks do the work, so nothing has changed if that text never comes.
        """
        ahead = self._ahead
        if not (ahead and ahead.movable) or ahead.effort <= most:
            return False
        spent = 0.0
        while ahead.movable and ahead.effort > most and (not spent or spent + ahead.movable[-1][0] <= most):
            effort, source = ahead.movable.pop()
            if not (fork := ahead.forks.get(source)):
                fork = ahead.forks[source] = _Fork(self._finders[source].fork(), ahead.start)
                if self._rest is not None and source not in self._awake:
                    fork.finder.tail = self._rest
            hits = ahead.hits.get(source.scan_key, [])
            taken = fork.advance(ahead.text, hits, effort, most)
            spent += taken
            ahead.effort += taken * _VALUES_SHARE - effort
            if fork.end < len(ahead.text):
                left = fork.finder.effort(ahead.text, _after(hits, fork.end), fork.end)
                insort(ahead.movable, (left, source), key=_EFFORT)
                ahead.effort += left
        return True

    def jobs(self, text: bytes, coming: Callable[[], bytes] | None, final: bool) -> list[Job]:
        """As `ValueFinder.job`. They work on forks, so the finders may go on meanwhile."""
        jobs = [job for finder in self._awake.values() if (job := finder.job(text, coming, final))]
        if coming is None:
            self._ending = ending = _Ending(text, final)
            for source, finder in self._awake.items():
                if finder.forks and len(text) - finder.tail > _LONGEST_LINE:
                    jobs.append(partial(ending.work_out, self._scanner, source, finder.fork()))
        return jobs

    def _take_ending(self, text: bytes, final: bool) -> dict[ValueSource, _Fork]:
        ending, self._ending = self._ending, None
        return dict(ending.forks) if ending and ending.final == final and ending.text == text else {}

    def advance(self, text: bytes, final: bool) -> list[Values]:
        ahead, self._ahead = self._ahead, None
        if ahead and ahead.text == text:
            closed, hits, forks = ahead.closed, ahead.hits, ahead.forks
        else:
            hits, forks = self._scanner.find(closed := text + b"\n"), {}
        if final:
            forks = self._take_ending(text, True)
        self._ending = None
        if final and not self._finders:
            finders = {each: each.finder() for each in self._sources if each.scan_key in hits or not each.triggers}
            self._finders = finders
        else:
            finders = self._all()
        found: list[Values] = []
        ends_line, awake = not final and text.endswith(b"\n"), {}
        for source, finder in finders.items():
            if ends_line and source.within_lines and source.scan_key not in hits:
                continue
            if fork := forks.get(source):
                finder = finders[source] = awake[source] = fork.finder
                found += fork.values
                if fork.end == len(text):
                    continue
            elif self._rest is not None and source not in self._awake:
                finder.tail = self._rest
            # Another finder may keep the window far longer than this one needs it.
            own = _after(hits[source.scan_key], finder.keep_from) if source.scan_key in hits else ()
            found += finder.advance(text, closed, own, final)
            awake[source] = finder
        self._awake, self._rest = awake, len(text) if len(awake) < len(finders) else None
        return found

    def tentative(self, text: bytes) -> list[Values]:
        """The values that are undecided, if nothing follows."""
        self._wake()
        if not (waiting := [(source, finder) for source, finder in self._finders.items() if finder.tail < len(text)]):
            return []
        hits = self._scanner.find(closed := text + b"\n")
        forks = self._take_ending(text, False)
        found: list[Values] = []
        for source, finder in waiting:
            own = _after(hits.get(source.scan_key, []), finder.keep_from)
            found += forks[source].values if source in forks else finder.tentative(closed, own)
        return found

    def tail(self, text: bytes, kinds: Set[str] | None = None) -> int:
        """The index before which no further value can start, or none of these kinds."""
        index = len(text) if self._rest is None else min(self._rest, len(text))
        for source, finder in self._awake.items():
            if finder.tail < index and (kinds is None or not source.kinds.isdisjoint(kinds)):
                index = finder.tail
        return index

    def shift(self, text: bytes) -> int:
        """Returns how many bytes after its first the window can drop, and moves the finders' indices down by that."""
        if len(self._finders) < len(self._sources):
            return 0
        needed = [finder.keep_from for finder in self._awake.values()]
        if self._rest is not None:
            needed.append(self._rest - CONTEXT)
        if spare := max(min(needed, default=len(text)) - 1, 0):
            for finder in self._awake.values():
                finder.shift(spare)
            if self._rest is not None:
                self._rest -= spare
        return spare

    def rewind(self, text: bytes) -> None:
        self._ahead = self._ending = None
        self._wake()
        for finder in self._finders.values():
            finder.rewind(text)

    def _wake(self) -> None:
        if self._rest is not None:
            for source in self._finders.keys() - self._awake:
                self._finders[source].tail = self._rest
            self._awake, self._rest = dict(self._finders), None

    def _all(self) -> dict[ValueSource, ValueFinder]:
        if len(self._finders) < len(self._sources):
            self._finders = {source: self._finders.get(source) or source.finder() for source in self._sources}
            self._awake = dict(self._finders)
        return self._finders


def _until(hits: list[Span], index: int) -> list[Span]:
    return hits[: bisect_right(hits, index, key=_END)]


def _after(hits: list[Span], index: int) -> list[Span]:
    return hits[bisect_right(hits, index, key=_END) :] if hits and hits[0][1] <= index else hits
