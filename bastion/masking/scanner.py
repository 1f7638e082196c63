"""Runs every detector's triggers in one Hyperscan pass."""

import threading
from collections import defaultdict
from collections.abc import Sequence

import hyperscan

from bastion.masking.detectors.contract import Detector, Span


class Scanner:
    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._kinds = [detector.kind for detector in detectors for _ in detector.triggers]
        self._database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        # Triggers that share an id have their hits at one offset merged, so each has its own.
        self._database.compile(
            [trigger for detector in detectors for trigger in detector.triggers],
            ids=list(range(len(self._kinds))),
            flags=hyperscan.HS_FLAG_SOM_LEFTMOST,
        )
        self._thread = threading.local()

    def find(self, text: bytes, detectors: Sequence[Detector]) -> dict[str, list[Span]]:
        """The values in `text`, which begins with a line feed, as if nothing followed it."""
        text += b"\n"
        hits: defaultdict[str, list[Span]] = defaultdict(list)
        kinds = self._kinds

        def note(trigger: int, start: int, end: int, flags: int, context: object) -> None:
            hits[kinds[trigger]].append((start, end))

        self._database.scan(text, match_event_handler=note, scratch=self._scratch())
        if not hits:
            return {}
        return {
            detector.kind: detector.confirm(text, hits[detector.kind])
            for detector in detectors
            if detector.kind in hits
        }

    def _scratch(self) -> hyperscan.Scratch:
        # Scratch space serves one scan at a time.
        scratch: hyperscan.Scratch | None = getattr(self._thread, "scratch", None)
        if scratch is None:
            scratch = self._thread.scratch = hyperscan.Scratch(self._database)
        return scratch
