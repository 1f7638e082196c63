import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from operator import itemgetter
from typing import Any

import hyperscan

from bastion.masking.detectors.contract import Span, ValueSource
from bastion.masking.spans import HitCollector, note

_END = itemgetter(1)
_MANY_HITS = 3000


class Scanner:
    """The triggers of all sources, compiled for Hyperscan. Threads may share it."""

    def __init__(self, sources: Iterable[ValueSource]) -> None:
        groups = defaultdict(list)
        by_key = {source.scan_key: source for source in sources}
        self._refine = {key: source.refine for key, source in by_key.items() if source.refine}
        for source in by_key.values():
            if source.triggers:
                groups[source.scanned_apart].append(source)
        self._databases = [_Database(group) for group in groups.values()]

    def find(self, text: bytes) -> Mapping[object, list[Span]]:
        """Each source's hits by its `scan_key`, in order of their ends."""
        return self._find(text, 0, -1)

    def find_few(self, text: bytes, start: int) -> Mapping[object, list[Span]] | None:
        """The same, or None as soon as there prove to be thousands after `start`."""
        with contextlib.suppress(hyperscan.ScanTerminated):
            return self._find(text, start, _MANY_HITS)
        return None

    def _find(self, text: bytes, start: int, most: int) -> Mapping[object, list[Span]]:
        hits: dict[object, list[Span]] = {}
        for database in self._databases:
            database.scan(text, note, collector := HitCollector(hits, database.keys, start, most))
            for spans in () if collector.is_ordered() else hits.values():
                spans.sort(key=_END)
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

    def __init__(self, sources: Iterable[ValueSource]) -> None:
        triggers = [(source, trigger) for source in sources for trigger in source.triggers]
        self.keys = [source.scan_key for source, _ in triggers]
        self._database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        self._thread = threading.local()
        # Triggers that share an id have their hits at one offset merged, so each has its own.
        self._database.compile(
            [trigger for _, trigger in triggers],
            ids=list(range(len(triggers))),
            flags=[hyperscan.HS_FLAG_SOM_LEFTMOST * source.needs_starts for source, _ in triggers],
        )

    def scan(self, text: bytes, on_hit: Callable[[int, int, int, int, Any], bool | None], context: object) -> None:
        # Scratch space serves one scan at a time.
        scratch: hyperscan.Scratch | None = getattr(self._thread, "scratch", None)
        if scratch is None:
            scratch = self._thread.scratch = hyperscan.Scratch(self._database)
        self._database.scan(text, on_hit, 0, context, scratch)


def _note(trigger: int, start: int, end: int, flags: int, found: Any) -> bool:
    found.append(trigger)
    return len(found) > _MANY_HITS
