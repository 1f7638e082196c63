import contextlib
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

import hyperscan

from bastion.masking.detectors.contract import Span, ValueSource
from bastion.masking.spans import HitCollector, note

_END = itemgetter(1)
_MANY_HITS = 3000
_SAMPLE = 2048
_Hits = dict[object, list[Span]]


class Scanner:
    """The triggers of all sources, compiled for Hyperscan. Threads may share it.

    A text begins and ends with a line feed.
    """

    def __init__(self, sources: Iterable[ValueSource]) -> None:
        groups = defaultdict(list)
        by_key = {source.scan_key: source for source in sources}
        for key, source in by_key.items():
            for trigger in source.spelt_out or source.triggers:
                groups[source.scanned_apart, source.sign].append((key, trigger, source.needs_starts))
        self._refine = {key: source.refine for key, source in by_key.items() if source.refine}
        self._databases = [_Database(triggers, sign) for (_, sign), triggers in groups.items()]

    def find(self, text: bytes) -> Mapping[object, list[Span]]:
        """Each source's hits by its `scan_key`, in order of their ends."""
        return self._find(text, 0, -1)

    def find_few(self, text: bytes, start: int) -> Mapping[object, list[Span]] | None:
        """The same, or None as soon as there prove to be thousands after `start`."""
        with contextlib.suppress(hyperscan.ScanTerminated):
            return self._find(text, start, _MANY_HITS)
        return None

    def _find(self, text: bytes, start: int, most: int) -> Mapping[object, list[Span]]:
        hits: _Hits = {}
        for database in self._databases:
            hits |= database.find(text, start, most)
        for key, refine in self._refine.items():
            if key in hits:
                hits[key] = refine(text, hits[key])
        return hits

    def hits(self, text: bytes, among: Container[object]) -> bool:
        """It also says yes as soon as any triggers have hit thousands of times, which bounds its work."""
        found: list[int] = []
        for database in self._databases:
            try:
                database.scan(text, _note, found)
            except hyperscan.ScanTerminated:
                return True
            if found and any(database.keys[trigger] in among for trigger in found):
                return True
            found.clear()
        return False


class _Database:
    """One Hyperscan database, with each trigger's `scan_key`."""

    def __init__(self, triggers: Sequence[tuple[object, bytes, bool]], sign: bytes = b"") -> None:
        """Each trigger comes with its key, and with whether its starts are needed."""
        self.keys = [key for key, _, _ in triggers]
        self._sign = _Database([(None, sign, False)]) if sign else None
        self._database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        self._thread = threading.local()
        # Triggers that share an id have their hits at one offset merged, so each has its own.
        self._database.compile(
            [trigger for _, trigger, _ in triggers],
            ids=list(range(len(triggers))),
            flags=[hyperscan.HS_FLAG_SOM_LEFTMOST * needs_starts for _, _, needs_starts in triggers],
        )

    def find(self, text: bytes, start: int, most: int) -> _Hits:
        """Raises ScanTerminated at the `most`th hit after `start`."""
        # Where most lines have the sign, as the first few show, looking for it would only add work.
        if self._sign and len(text) > 2 * _SAMPLE:
            sample = self._sign.find(text[:_SAMPLE], 0, -1).get(None, [])
            if 3 * len(sample) <= 2 * text.count(b"\n", 1, _SAMPLE):
                signs = self._sign.find(text, start, most).get(None, [])
                return self._in_lines(text, [end for _, end in signs], start, most)
        return self._collect(text, start, most)

    def _in_lines(self, text: bytes, ends: list[int], start: int, most: int) -> _Hits:
        """Scans only the lines that have these ends."""
        lines = [b"\n", *[text[text.rfind(b"\n", 0, end - 1) + 1 : end] for end in ends]]
        edges = list(accumulate(map(len, lines)))
        shifts = [0, *[end - edge for end, edge in zip(ends, edges[1:], strict=True)]]
        following = bisect_left(ends, start) + 1
        hits = self._collect(b"".join(lines), start - shifts[following] if following < len(shifts) else edges[-1], most)
        for spans in hits.values():
            spans[:] = [(low + (shift := shifts[bisect_left(edges, high)]), high + shift) for low, high in spans]
        return hits

    def _collect(self, text: bytes, start: int, most: int) -> _Hits:
        hits: _Hits = {}
        self.scan(text, note, collector := HitCollector(hits, self.keys, start, most))
        for spans in () if collector.is_ordered() else hits.values():
            spans.sort(key=_END)
        return hits

    def scan(self, text: bytes, on_hit: Callable[[int, int, int, int, Any], bool | None], context: object) -> None:
        # Scratch space serves one scan at a time.
        scratch: hyperscan.Scratch | None = getattr(self._thread, "scratch", None)
        if scratch is None:
            scratch = self._thread.scratch = hyperscan.Scratch(self._database)
        self._database.scan(text, on_hit, 0, context, scratch)


def _note(trigger: int, start: int, end: int, flags: int, found: Any) -> bool:
    found.append(trigger)
    return len(found) > _MANY_HITS
