"""Runs every detector's triggers in one Hyperscan pass."""

import threading
from collections.abc import Sequence

import hyperscan

from bastion.masking.detectors.contract import Detector, Span


class Scanner:
    def __init__(self, detectors: Sequence[Detector]) -> None:
        self._numbers = {detector.kind: number for number, detector in enumerate(detectors)}
        self._owners = [self._numbers[detector.kind] for detector in detectors for _ in detector.triggers]
        self._database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
        # Triggers that share an id have their hits at one offset merged, so each has its own.
        self._database.compile(
            [trigger for detector in detectors for trigger in detector.triggers],
            ids=list(range(len(self._owners))),
            flags=hyperscan.HS_FLAG_SOM_LEFTMOST,
        )
        self._thread = threading.local()

    def find(self, text: bytes, detectors: Sequence[Detector]) -> dict[str, list[Span]]:
        """The values in `text`, which begins with a line feed, as if nothing followed it."""
        text += b"\n"
        hits: list[list[Span]] = [[] for _ in self._numbers]
        owners = self._owners

        def note(trigger: int, start: int, end: int, flags: int, context: object) -> None:
            hits[owners[trigger]].append((start, end))

        self._database.scan(text, match_event_handler=note, scratch=self._scratch())
        return {
            detector.kind: detector.confirm(text, own)
            for detector in detectors
            if (own := hits[self._numbers[detector.kind]])
        }

    def _scratch(self) -> hyperscan.Scratch:
        # Scratch space serves one scan at a time.
        scratch: hyperscan.Scratch | None = getattr(self._thread, "scratch", None)
        if scratch is None:
            scratch = self._thread.scratch = hyperscan.Scratch(self._database)
        return scratch
