import threading
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from operator import itemgetter
from typing import Any

import hyperscan

from bastion.masking.detectors.contract import Span, ValueSource

_END = itemgetter(1)


class Scanner:
    """The triggers of all sources, compiled into one Hyperscan database. Threads may share it."""

    def __init__(self, sources: Iterable[ValueSource]) -> None:
        triggers = [(source, trigger) for source in sources for trigger in source.triggers]
        self._keys = [source.scan_key for source, _ in triggers]
        self._database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        self._thread = threading.local()
        if triggers:
            # Triggers that share an id have their hits at one offset merged, so each has its own.
            self._database.compile(
                [trigger for _, trigger in triggers],
                ids=list(range(len(triggers))),
                flags=[hyperscan.HS_FLAG_SOM_LEFTMOST * source.needs_starts for source, _ in triggers],
            )

    def find(self, text: bytes) -> Mapping[object, list[Span]]:
        """Each source's hits by its `scan_key`, in order of their ends."""
        hits: defaultdict[object, list[Span]] = defaultdict(list)
        keys = self._keys

        def note(trigger: int, start: int, end: int, flags: int, context: object) -> None:
            hits[keys[trigger]].append((start, end))

        if keys:
            self._database.scan(text, match_event_handler=note, scratch=self._scratch())
        # Hyperscan does not promise an order.
        for spans in hits.values():
            spans.sort(key=_END)
        return hits

    def hits(self, text: bytes, among: Container[object]) -> bool:
        found: list[int] = []
        if self._keys:
            self._database.scan(text, match_event_handler=_note, context=found, scratch=self._scratch())
        return bool(found) and any(self._keys[trigger] in among for trigger in found)

    def _scratch(self) -> hyperscan.Scratch:
        # Scratch space serves one scan at a time.
        scratch: hyperscan.Scratch | None = getattr(self._thread, "scratch", None)
        if scratch is None:
            scratch = self._thread.scratch = hyperscan.Scratch(self._database)
        return scratch


def _note(trigger: int, start: int, end: int, flags: int, found: Any) -> None:
    found.append(trigger)
