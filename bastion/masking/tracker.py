from collections.abc import Callable, Container, Sequence, Set
from operator import itemgetter

from bastion.masking import escapes
from bastion.masking.detectors.contract import CONTEXT, Span, Values, ValueSource
from bastion.masking.scanner import Scanner
from bastion.masking.styles import Styles, hidden_length
from bastion.masking.visible import VisibleText

# Past either limit a backspace only breaks the line. The first keeps endless retyping from stalling the
# stream; the second is there because each backspace costs a scan.
_LONGEST_EDIT = 2048
_EDITS_PER_BLOCK, _BLOCK = 128, 8192

# The window is moved up only once it is this much longer than it need be, so that a keystroke seldom pays for it.
_SLACK = 64

_START = itemgetter(0)


class ValueTracker:
    """Finds where a stream's values are. One is taken when its finder's undecided tail has moved past its start."""

    def __init__(self, scanner: Scanner, sources: Sequence[ValueSource], styles: Styles, *, terminal: bool) -> None:
        self.kinds = frozenset[str]().union(*(source.kinds for source in sources))
        self.partial = styles.partial & self.kinds
        self.counts: dict[str, int] = {}
        self.end = 0
        """The offset that has been read. An unfinished token or character may follow it."""
        self.taken: dict[str, list[Span]] = {}
        self.wanted: dict[str, list[bytes]] = {}
        """Whole values of the kinds that are listed here are added to it."""
        self._scanner = scanner
        self._styles = styles
        self._finders = [(source.scan_key, source.kinds, source.finder()) for source in sources]
        self._terminal = terminal
        self._visible = VisibleText()
        self._unread = b""
        # For the kinds in the style `partial`, the hidden part of each value.
        self._narrowed: dict[str, list[Span]] = {}
        self._counted: dict[str, set[int]] = {}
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
        self._scan(final=final)
        self.end = self._visible.end
        return added

    def certain(self, kinds: Set[str]) -> int:
        """The offset before which no further value of these kinds can start."""
        index = len(self._visible.text)
        for _, its_kinds, finder in self._finders:
            if finder.tail < index and not its_kinds.isdisjoint(kinds):
                index = finder.tail
        return self._visible.offset(index)

    def values(self, kinds: Container[str], *, shown: bool = False, tentative: bool = False) -> list[Span]:
        """In order of their starts. `tentative` adds those that are values only if nothing follows."""
        values: list[Span] = []
        for kind, spans in self.taken.items():
            if kind in kinds:
                values += self._narrowed.get(kind, ()) if shown and kind in self.partial else spans
        if tentative:
            for kind, spans, _ in self._tentative():
                if kind in kinds:
                    values += self._visible.offsets(spans)
        values.sort(key=_START)
        return values

    def forget(self, offset: int) -> None:
        """Drops the values that end by `offset`."""
        if self.taken:
            self._counted = {kind: set(filter(offset.__le__, starts)) for kind, starts in self._counted.items()}
            self.taken, self._narrowed = (
                {
                    kind: kept
                    for kind, spans in by_kind.items()
                    if (kept := [span for span in spans if span[1] > offset])
                }
                for by_kind in (self.taken, self._narrowed)
            )

    def _scan(self, *, final: bool) -> None:
        text = self._visible.text
        closed = text + b"\n"
        hits = self._scanner.find(closed)
        for key, _, finder in self._finders:
            for values in finder.advance(text, closed, hits.get(key, ()), final):
                self._take(self._not_allowed(values))
        if len(text) > _SLACK + CONTEXT:
            spare = min((finder.keep_from for _, _, finder in self._finders), default=len(text)) - 1
            if spare > 0:
                self._visible.forget(spare)
                for _, _, finder in self._finders:
                    finder.shift(spare)

    def _tentative(self) -> list[Values]:
        closed = self._visible.text + b"\n"
        hits = self._scanner.find(closed)
        return [
            self._not_allowed(values)
            for key, _, finder in self._finders
            if finder.tail < len(closed) - 1
            for values in finder.tentative(closed, hits.get(key, ()))
        ]

    def _value(self, span: Span) -> str:
        return self._visible.text[span[0] : span[1]].decode(errors="surrogateescape")

    def _not_allowed(self, values: Values) -> Values:
        kind, spans, beginnings = values
        if beginnings is None and kind in self._styles.allowed:
            return Values(kind, [span for span in spans if not self._styles.is_allowed(kind, self._value(span))])
        return values

    def _take(self, values: Values) -> None:
        kind, spans, beginnings = values
        whole = beginnings is None
        if not spans:
            return
        taken, offsets = self.taken.setdefault(kind, []), self._visible.offsets(spans)
        begun = offsets if beginnings is None else self._visible.offsets(beginnings)
        # A value may be found in two ways, or again in each version as it is edited, but is one value.
        starts = self._counted.setdefault(kind, set())
        known = len(starts)
        starts.update(map(_START, begun))
        if len(starts) > known:
            self.counts[kind] = self.counts.get(kind, 0) + len(starts) - known
        taken += offsets
        if whole and kind in self.wanted:
            self.wanted[kind] += [self._visible.text[start:end] for start, end in spans]
        if kind in self.partial:
            narrowed = self._visible.offsets([self._narrow(kind, span) for span in spans]) if whole else offsets
            self._narrowed.setdefault(kind, []).extend(narrowed)

    def _narrow(self, kind: str, span: Span) -> Span:
        value = self._value(span)
        return span[0], span[0] + len(value[: hidden_length(kind, value)].encode(errors="surrogateescape"))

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
                self._scan(final=False)
                flush()
                self._erase(token)
                first = number + 1
        added.append(self._visible.extend(parts[first:]))
        return b"".join(added)

    def _erase(self, token: bytes) -> None:
        # What is about to be erased has been on the screen, so it counts as found.
        for values in self._tentative():
            if values.beginnings is None:
                self._take(values)
        if self._visible.end - self.certain(self.kinds) > _LONGEST_EDIT:
            self._visible.extend([b"", token])
            return
        self._visible.erase(token)
        for _, _, finder in self._finders:
            finder.rewind(self._visible.text)
