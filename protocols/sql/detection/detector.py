from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from protocols.contract import FieldMasks
from protocols.sql import ir
from protocols.sql.catalogue import LazyCatalogue
from protocols.sql.detection.following import by_words, follow_detected
from protocols.sql.detection.result import Detection
from protocols.sql.detection.rules import DetectedRules
from protocols.sql.detection.samples import Sampler
from protocols.sql.detection.tables import Allowance, Copies, KnownTables
from protocols.transport.pacing import offload

C = TypeVar("C", bound=LazyCatalogue)


class ColumnDetector:
    """One session's finder of detected columns."""

    def __init__(self, known: KnownTables, sampler: Sampler) -> None:
        self.known = known
        # Where no listed field has the catalogue checked for each statement, this says when it is.
        self.checks = Allowance(burst=8, every=0.25)
        # As `Detection.settings`, after all the statements so far.
        self.settings = frozenset[str]()
        self._sampler = sampler
        # Another session may make a temporary table of the same name, so this one's copies are kept here too.
        self._copies = Copies()

    async def detect(
        self,
        script: ir.Script,
        text: str,
        fields: FieldMasks,
        catalogue: Callable[[], C],
        variables: frozenset[str] = frozenset(),
    ) -> tuple[Detection, C]:
        """Follows a statement, and again if a sample of one of its tables then tells something new.

        `variables` are the kinds in the session's variables that it names.
        """
        judge = fields.judge
        assert judge

        def follow(used: C) -> Detection | None:
            rules = DetectedRules(fields, judge, self.known, self._copies, variables, self.settings)
            return follow_detected(script, used, rules)

        async def attempt() -> tuple[Detection, C]:
            generation = self.known.generation
            detection, used = await catalogue().settle(follow)
            if detection is None:
                detection = await offload(len(text), by_words, text, judge)
            return replace(detection, generation=generation, stored=self.known.stored), used

        first = await attempt()
        return await attempt() if await self.is_outdated(first[0]) else first

    async def is_outdated(self, detection: Detection) -> bool:
        """Reads the samples that are due, and returns whether anything has been learnt since it was worked out."""
        for table, shown in detection.tables:
            if table.is_due(shown):
                changed = await table.sample(self._sampler)
                self.known.generation += changed
        return detection.generation != self.known.generation

    def permitted(self, detection: Detection | None) -> None:
        """Notes the copies that a statement is about to make. It may yet fail, which leaves a mask too many."""
        if detection and not detection.settings <= self.settings:
            self.settings |= detection.settings
            self.known.generation += 1
        if detection and detection.copies:
            self.known.generation += self._copies.note(detection.copies) | self.known.copies.note(detection.copies)
