"""Follows a stream, and says at which offsets its values are and up to where that is certain."""

from collections.abc import Callable, Container, Iterable, Sequence
from operator import itemgetter

from bastion.masking import escapes
from bastion.masking.detectors.contract import CONTEXT, Detector, Span
from bastion.masking.scanner import Scanner
from bastion.masking.visible import Visible

# Past either limit a backspace only breaks the line. The first keeps endless retyping from holding the
# stream up; the second is there because each backspace costs a scan.
_LONGEST_EDIT = 2048
_EDITS_PER_BLOCK, _BLOCK = 256, 8192

_START = itemgetter(0)


class Tracker:
    """A value is taken when its detector's undecided tail has moved past its start."""

    def __init__(self, scanner: Scanner, detectors: Sequence[Detector], *, terminal: bool) -> None:
        self.counts: dict[str, int] = {}
        self.end = 0
        """The offset that has been read. An unfinished token or character may follow it."""
        self._scanner = scanner
        self._detectors = detectors
        self._terminal = terminal
        self._visible = Visible()
        self._unread = b""
        self._tails = {detector.kind: 1 for detector in detectors}
        self._taken: dict[str, list[Span]] = {}
        self._last_start: dict[str, int] = {}
        self._block = self._edits = 0

    def read(self, data: bytes, flush: Callable[[], None], *, final: bool = False) -> bytes:
        """Takes the next bytes, and returns the text in them.

        A backspace can move `certain` back. `flush` is called before each, so that what was certain
        goes out whether or not a chunk happened to end there.
        """
        data = self._unread + data
        parts, self._unread = escapes.split(data, final=final)
        edited = self._terminal and 0x08 in data
        added = self._edit(parts, flush) if edited else self._visible.extend(parts)
        self._settle(final=final)
        self.end = self._visible.end
        return added

    def certain(self, kinds: Iterable[str]) -> int:
        """The offset before which no further value of these kinds can start."""
        index = len(self._visible.text)
        for kind in kinds:
            if self._tails[kind] < index:
                index = self._tails[kind]
        return self._visible.offset(index)

    def values(self, kinds: Container[str], *, tentative: bool = False) -> list[Span]:
        """In order of their starts. `tentative` adds those that hold only if nothing follows."""
        values = []
        for kind, spans in self._taken.items():
            if kind in kinds:
                values += spans
        if tentative:
            for kind, spans in self._tentative().items():
                if kind in kinds:
                    values += spans
        values.sort(key=_START)
        return values

    def forget(self, offset: int) -> None:
        """Drops the values that end by `offset`."""
        if self._taken:
            self._taken = {
                kind: kept
                for kind, spans in self._taken.items()
                if (kept := [span for span in spans if span[1] > offset])
            }

    def _settle(self, *, final: bool) -> None:
        text = self._visible.text
        old, new = self._tails, {}
        first = len(text)
        for detector in self._detectors:
            tail = len(text) if final else detector.pending(text)
            if tail < old[detector.kind]:
                tail = old[detector.kind]
            if tail < first:
                first = tail
            new[detector.kind] = tail
        self._tails = new
        for kind, spans in self._scanner.find(text, self._detectors).items():
            low, high = old[kind], new[kind]
            self._take(kind, self._visible.offsets(spans, low, high))
        spare = first - CONTEXT - 1
        if spare > 0:
            self._visible.forget(spare)
            for kind in new:
                new[kind] -= spare

    def _tentative(self) -> dict[str, list[Span]]:
        text = self._visible.text
        return {
            kind: self._visible.offsets(spans, self._tails[kind], len(text))
            for kind, spans in self._scanner.find(text, self._detectors).items()
        }

    def _take(self, kind: str, spans: list[Span]) -> None:
        if not spans:
            return
        self._taken.setdefault(kind, []).extend(spans)
        # A value that is edited is taken again in each of its versions, but is one value.
        again = spans[0][0] == self._last_start.get(kind)
        self.counts[kind] = self.counts.get(kind, 0) + len(spans) - again
        self._last_start[kind] = spans[-1][0]

    def _edit(self, parts: list[bytes], flush: Callable[[], None]) -> bytes:
        added = []
        first, offset = 0, self._visible.end
        for number in range(1, len(parts), 2):
            token = parts[number]
            offset += len(parts[number - 1]) + len(token)
            if token not in escapes.ERASERS:
                continue
            if offset // _BLOCK != self._block:
                self._block, self._edits = offset // _BLOCK, 0
            self._edits += 1
            if self._edits <= _EDITS_PER_BLOCK:
                added.append(self._visible.extend(parts[first:number]))
                self._settle(final=False)
                flush()
                self._erase(token)
                first = number + 1
        added.append(self._visible.extend(parts[first:]))
        return b"".join(added)

    def _erase(self, token: bytes) -> None:
        # What is about to be rubbed out has been on the screen.
        for kind, spans in self._tentative().items():
            self._take(kind, spans)
        if self._visible.end - self.certain(self._tails) > _LONGEST_EDIT:
            self._visible.extend([b"", token])
            return
        self._visible.erase(token)
        self._tails = {detector.kind: detector.pending(self._visible.text) for detector in self._detectors}
