"""Finds and masks the values in one string of any length, with pauses."""

import heapq
import io
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, repeat

from bastion.masking.engine import Found, Masker
from bastion.masking.json_strings import LONG, Steps, slices
from bastion.masking.json_writer import clipped
from protocols.transport.pacing import batches

# A longer value is redacted whatever its style, since a style reads the whole of it at once.
LONGEST_STYLED = 64 << 10
_SLICE = 4096
# So many spans are handled between two pauses.
BATCH = 256
# A fingerprint reads no further than this from a mask, and counts no more stars.
_NEIGHBOUR = 200


class PackedSpans:
    """A list of spans that has no object for each, since a string may have millions."""

    def __init__(self) -> None:
        self._starts, self._ends = array("l"), array("l")
        self._kinds: list[str] = []

    def __len__(self) -> int:
        return len(self._kinds)

    def __iter__(self) -> Iterator[Found]:
        return zip(self._starts, self._ends, self._kinds, strict=True)

    def __contains__(self, span: object) -> bool:
        return any(each == span for each in self)

    def extend(self, spans: Iterable[Found]) -> None:
        if columns := list(zip(*spans, strict=True)):
            self._starts.fromlist(list(columns[0]))
            self._ends.fromlist(list(columns[1]))
            self._kinds += columns[2]


def finding(masker: Masker, text: bytes, before: bytes = b"", after: bytes = b"") -> Steps[Collection[Found]]:
    """The values in a text, which the detectors read between `before` and `after`."""
    if len(text) <= LONG and not (before or after):
        yield 100 + len(text)
        return masker.find(text)
    spans, offset = PackedSpans(), len(before)
    for found in masker.find_in_slices(chain([before], slices(text, 2 * _SLICE), [after])):
        spans.extend(clipped(found, offset, len(text)))
        yield 4000 + 10 * len(found)
    return spans


def selecting(spans: Iterable[Found], keeps: Callable[[Found], bool], cost: int = 1) -> Steps[Collection[Found]]:
    kept = PackedSpans()
    for batch in batches(spans, BATCH):
        kept.extend(filter(keeps, batch))
        yield cost * len(batch)
    return kept


def merging(spans: Iterable[Found], others: Iterable[Found]) -> Steps[Collection[Found]]:
    """Adds each of `others` that does not lie inside a span of its kind. Both come in order of their starts."""
    merged, reach = PackedSpans(), dict[str, int]()
    both = heapq.merge(zip(spans, repeat(True)), zip(others, repeat(False)), key=lambda each: each[0][0])
    for batch in batches(both, BATCH):
        kept = []
        for span, stays in batch:
            if stays or span[1] > reach.get(span[2], 0):
                reach[span[2]] = max(span[1], reach.get(span[2], 0))
                kept.append(span)
        merged.extend(kept)
        yield 10 + 4 * len(batch)
    return merged


def masking(
    masker: Masker, text: bytes, spans: Collection[Found], note: Callable[[bytes, bytes], None] | None = None
) -> Steps[bytes]:
    """As `Masker.apply`. It gives `note` parts of the text with what they became, which overlap to keep neighbours."""
    if not spans:
        return text
    # A stand-in costs much more than stars do.
    cost = 16 if masker.fakes(masker.plan.faked) else 1
    if len(text) <= LONG:
        shown = masker.apply(text, list(spans))
        if note:
            note(text, shown)
        yield cost * (10 * len(spans) + len(text) // 8)
        return shown
    whole = io.BytesIO()
    earlier = latest = (b"", b"")
    for clear, shown in _masked_slices(masker, text, spans, _SLICE // cost):
        whole.write(shown)
        if note:
            latest = latest[0] + clear, latest[1] + shown
            if len(latest[0]) >= _SLICE // 4:
                _note(note, earlier, latest)
                earlier, latest = _carried(earlier, latest), (b"", b"")
        yield 50 + (len(clear) // 64 if clear == shown else len(clear) * cost)
    if note:
        _note(note, earlier, latest)
    return whole.getvalue()


def _note(note: Callable[[bytes, bytes], None], earlier: tuple[bytes, bytes], latest: tuple[bytes, bytes]) -> None:
    if (clear := earlier[0] + latest[0]) != (shown := earlier[1] + latest[1]):
        note(clear, shown)


def _carried(earlier: tuple[bytes, bytes], latest: tuple[bytes, bytes]) -> tuple[bytes, bytes]:
    """What is noted again with the next part. A mask is known by both its neighbours, however long it is."""
    if earlier[1].endswith(b"*" * _NEIGHBOUR) and not latest[1].strip(b"*"):
        return earlier
    before = earlier[1][-_NEIGHBOUR:].rpartition(b"*")[2]
    return before + latest[0], before + latest[1]


def _masked_slices(masker: Masker, text: bytes, spans: Iterable[Found], size: int) -> Iterator[tuple[bytes, bytes]]:
    """Cuts a text between its masks, and gives each slice with what it becomes."""
    # The spans that overlap from `first` to `reach` have `kinds`. Those in `group` are complete, and count from `done`.
    done = first = reach = 0
    kinds: set[str] = set()
    group: list[Found] = []
    for number, (start, end, kind) in enumerate(chain(spans, [(len(text), len(text), "")]), 1):
        if not number % 64:
            yield b"", b""
        if kind in masker.plan.reveal:
            continue
        if start < reach:
            reach = max(reach, end)
            kinds.add(kind)
            continue
        if reach - first > LONGEST_STYLED:
            yield text[done:first], masker.apply(text[done:first], group)
            for part in slices(text, _SLICE, first, reach):
                yield part, b"*" * len(part.decode(errors="surrogateescape"))
            done, group = reach, []
        else:
            for each in kinds:
                group.append((first - done, reach - done, each))
        if start - done > size or not kind:
            yield text[done:reach], masker.apply(text[done:reach], group)
            yield from ((part, part) for part in slices(text, _SLICE, reach, start))
            done, group = start, []
        first, reach, kinds = start, end, {kind}
