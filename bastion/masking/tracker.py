"""Follows a stream, and says at which offsets its values are and up to where that is certain."""

from collections.abc import Iterable, Sequence

from bastion.masking import escapes
from bastion.masking.detectors.contract import CONTEXT, Detector, Span
from bastion.masking.scanner import Scanner
from bastion.masking.visible import Visible

# A backspace this far into an undecided tail breaks the line, so that endless retyping holds nothing up.
_LONGEST_EDIT = 2048


class Tracker:
    """A value is taken once: when its detector's undecided tail has moved past its start."""

    def __init__(self, scanner: Scanner, detectors: Sequence[Detector], *, terminal: bool) -> None:
        self.counts: dict[str, int] = {}
        self._scanner = scanner
        self._detectors = detectors
        self._terminal = terminal
        self._visible = Visible()
        self._unread = b""
        self._tails = {detector.kind: 1 for detector in detectors}
        self._taken: dict[str, list[Span]] = {kind: [] for kind in self._tails}
        self._tentative: dict[str, list[Span]] = {}
        self._edited: dict[str, int] = {}

    @property
    def end(self) -> int:
        """The offset that has been read. An unfinished token or character may follow it."""
        return self._visible.end

    def read(self, data: bytes, *, final: bool) -> bytes:
        """Takes the next bytes, and returns the text in them."""
        parts, self._unread = escapes.split(self._unread + data, final=final)
        added = []
        first = 0
        if self._terminal:
            for number in range(1, len(parts), 2):
                if parts[number] in escapes.ERASERS:
                    added.append(self._visible.extend(parts[first:number]))
                    self._erase(parts[number])
                    first = number + 1
        added.append(self._visible.extend(parts[first:]))
        self._scan(final=final)
        return b"".join(added)

    def certain(self, kinds: Iterable[str]) -> int:
        """The offset before which no further value of these kinds can start."""
        return self._visible.offset(
            min([self._tails[kind] for kind in kinds], default=len(self._visible.text))
        )

    def values(self, kinds: Iterable[str], *, tentative: bool = False) -> list[Span]:
        """In order of their starts. `tentative` adds those that hold only if nothing follows."""
        spans = []
        for kind in kinds:
            spans += self._taken[kind]
            if tentative:
                spans += self._visible.offsets(self._tentative.get(kind, []))
        spans.sort()
        return spans

    def forget(self, offset: int) -> None:
        """Drops the values that end by `offset`."""
        for kind, spans in self._taken.items():
            if spans:
                self._taken[kind] = [span for span in spans if span[1] > offset]

    def _scan(self, *, final: bool) -> None:
        text = self._visible.text
        found = self._scanner.find(text, self._detectors)
        tails = self._tails
        self._tentative = {}
        for detector in self._detectors:
            kind = detector.kind
            old = tails[kind]
            new = tails[kind] = len(text) if final else max(old, detector.pending(text))
            if spans := found.get(kind):
                self._take(kind, [span for span in spans if old <= span[0] < new])
                self._tentative[kind] = [span for span in spans if span[0] >= new]
        spare = min(tails.values(), default=len(text)) - CONTEXT - 1
        if spare > 0:
            self._visible.forget(spare)
            for kind in tails:
                tails[kind] -= spare
            for kind, spans in self._tentative.items():
                self._tentative[kind] = [(start - spare, end - spare) for start, end in spans]

    def _take(self, kind: str, spans: list[Span]) -> None:
        if not spans:
            return
        spans = self._visible.offsets(spans)
        self._taken[kind] += spans
        # A value that is edited is taken again in each of its versions, but is one value.
        edited = self._edited.get(kind)
        count = len(spans) if edited is None else sum(start != edited for start, _ in spans)
        if count:
            self.counts[kind] = self.counts.get(kind, 0) + count

    def _erase(self, token: bytes) -> None:
        self._scan(final=False)
        # What is about to be rubbed out has been on the screen.
        for kind, spans in self._tentative.items():
            if spans:
                self._take(kind, spans)
                self._edited[kind] = self._taken[kind][-1][0]
        if self.end - self.certain(self._tails) > _LONGEST_EDIT:
            self._visible.extend([b"", token])
            return
        self._visible.erase(token)
        for detector in self._detectors:
            self._tails[detector.kind] = detector.pending(self._visible.text)
