import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import hyperscan

from bastion.masking.detectors.contract import Span, ValueSource
from bastion.masking.spans import HitCollector, Lines, note

_END = itemgetter(1)
_MANY_HITS = 3000
_SAMPLE = 1024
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


class Pattern:
    """One pattern, for when it only matters whether a long text has it. Threads may share it."""

    def __init__(self, pattern: bytes) -> None:
        self._database = _Database([(None, pattern, False)])

    def is_in(self, text: bytes) -> bool:
        try:
            self._database.scan(text, lambda *_: True, None)
        except hyperscan.ScanTerminated:
            return True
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
        if self._sign and len(text) > 4 * _SAMPLE:
            sample = self._sign.find(text[:_SAMPLE], 0, -1).get(None, [])
            if 3 * len(sample) <= 2 * text.count(b"\n", 1, _SAMPLE):
                signs = self._sign.find(text, start, most).get(None, [])
                return self._in_lines(text, signs, start, most)
        return self._collect(text, start, most)

    def _in_lines(self, text: bytes, signs: list[Span], start: int, most: int) -> _Hits:
        """Scans only the lines that end where these do."""
        lines = Lines(text, signs)
        hits = self._collect(lines.joined(), lines.index_of(start), most)
        return {key: lines.in_text(spans) for key, spans in hits.items()}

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
