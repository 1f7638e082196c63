"""Places in a document's values what the detectors found in it as plain text, where they see more distant keywords."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator

from bastion.masking.engine import Found
from bastion.masking.json_reader import Value
from bastion.masking.json_spans import BATCH, merging
from bastion.masking.json_strings import Steps
from protocols.transport.pacing import batches


class KnownSpans:
    """The spans of one whole document, in order. Its values must be asked about in order too."""

    def __init__(self, spans: Iterable[Found]) -> None:
        self._coming = iter(spans)
        self._next = next(self._coming, None)
        # The spans that began before the latest value ended, and go on after it.
        self._open: deque[Found] = deque()

    def __bool__(self) -> bool:
        return bool(self._next or self._open)

    def reaches(self, value: Value) -> bool:
        return bool(self._open) or (self._next is not None and self._next[0] < value.end)

    def add_to(self, text: bytes, value: Value, spans: Collection[Found]) -> Steps[Collection[Found]]:
        """The spans of a value's text, with the known ones that they lack."""
        if not value.is_long:
            self._pass_found(value, spans)
        if not self.reaches(value):
            return spans
        offset, end = value.start + value.is_string, value.end - value.is_string
        known = ((max(each[0] - offset, 0), min(each[1], end) - offset, each[2]) for each in self._before(value.end))
        if text.find(b"\\", value.start, value.end) < 0:
            # The spans that miss the value stay in the merge, as empty ones, so that passing them is paced too.
            return (yield from merging(spans, (each if each[0] < each[1] else (0, 0, "") for each in known)))
        # Escapes shift the offsets, so the whole string is masked unless the value was found in it too.
        missing: set[str] = set()
        for batch in batches(known, BATCH):
            missing.update(kind for first, last, kind in batch if first < last)
            yield len(batch)
        for batch in batches(spans, BATCH):
            missing.difference_update(kind for _, _, kind in batch)
            yield len(batch)
        return (yield from merging(spans, [(0, len(value.text), kind) for kind in sorted(missing)]))

    def _pass_found(self, value: Value, spans: Collection[Found]) -> None:
        """Most often the same spans were found in the value itself, and they need no merge."""
        offset = value.start + value.is_string
        for start, end, kind in spans:
            if self._next == (offset + start, offset + end, kind):
                self._next = next(self._coming, None)

    def _before(self, end: int) -> Iterator[Found]:
        for _ in range(len(self._open)):
            yield (span := self._open.popleft())
            if span[1] > end:
                self._open.append(span)
        while self._next is not None and self._next[0] < end:
            span, self._next = self._next, next(self._coming, None)
            if span[1] > end:
                self._open.append(span)
            yield span
