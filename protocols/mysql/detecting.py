"""Detected columns in a MySQL session, with the catalogue that is kept for them where no other is read."""

import re
import time
from dataclasses import replace

from cachetools import FIFOCache

from protocols.contract import Code, FieldMasks, Refused
from protocols.mysql.analysis.catalogue import Fact, Rows, StatementCatalogue
from protocols.mysql.analysis.statements import Translation
from protocols.sql import ir
from protocols.sql.detection.detector import ColumnDetector
from protocols.sql.detection.following import by_words, moves_values
from protocols.sql.detection.result import Detection
from protocols.sql.detection.tables import LONGEST_UNCHECKED

_CACHED_STATEMENTS = 256
_CACHED_LENGTH = 8_000
_MOST_FACTS = 2_000
# Statements that read or write rows, even when they cannot be followed, and those that may change the catalogue.
_WITH_ROWS = re.compile(r"SELECT|WITH|INSERT|REPLACE|UPDATE|DELETE|VALUES|TABLE|\(")
_DEFINING = re.compile(r"CREATE|ALTER|DROP|RENAME|CALL|EXECUTE")


class SessionDetector:
    """The finder of detected columns in one session's statements."""

    def __init__(self, detector: ColumnDetector) -> None:
        self._detector = detector
        self._facts: dict[Fact, Rows] = {}
        self._checked: dict[Fact, float] = {}
        self._detected: FIFOCache[object, tuple[Detection, StatementCatalogue]] = FIFOCache(_CACHED_STATEMENTS)

    async def detect(
        self, translation: Translation, text: str, fields: FieldMasks, listed: StatementCatalogue
    ) -> Detection:
        """`listed` is the catalogue in which listed fields were followed. Any facts that it has are fresh."""
        assert fields.judge
        script, stored = translation.script, self._detector.known.stored
        is_lost = any(isinstance(step, ir.Doubt) for step in script.steps) and script.query is None
        if is_lost and _WITH_ROWS.fullmatch(translation.kind):
            return replace(by_words(text, fields.judge), stored=stored)
        if not moves_values(script):
            return Detection(stored=stored)
        try:
            return await self._current(script, text, fields, listed)
        except Refused as refusal:
            # A login may be limited to one connection, and nothing else here needs a second.
            if refusal.code == Code.ENDED or listed.facts is not None:
                raise
            return replace(by_words(text, fields.judge), stored=stored)

    async def _current(self, script: ir.Script, text: str, fields: FieldMasks, listed: StatementCatalogue) -> Detection:
        if len(self._facts) > _MOST_FACTS:
            self._forget()
        if listed.facts and any(self._facts.get(fact) != rows for fact, rows in listed.facts.items()):
            self._facts |= listed.facts
            self._detected.clear()

        def catalogue() -> StatementCatalogue:
            return StatementCatalogue(listed.ask, listed.state, listed.notes, self._facts, listed.inline)

        key = (script, fields, listed.state.database, listed.state.temporary) if len(text) <= _CACHED_LENGTH else None
        known = self._detected.get(key)
        if known is None or await self._detector.is_outdated(known[0]):
            known = await self._detector.detect(script, text, fields, catalogue)
        if listed.facts is None and self._is_due(*known) and await known[1].refresh():
            self._detected.clear()
            known = await self._detector.detect(script, text, fields, catalogue)
        if key:
            self._detected[key] = known
        return known[0]

    def _is_due(self, detection: Detection, catalogue: StatementCatalogue) -> bool:
        now = time.monotonic()
        ages = [now - self._checked.setdefault(fact, now) for fact in catalogue.used]
        if not any(ages):
            return False
        if is_due := detection.unresolved or max(ages) >= LONGEST_UNCHECKED or self._detector.checks.take():
            self._checked.update(dict.fromkeys(catalogue.used, now))
        return is_due

    def ran(self, translation: Translation, detection: Detection | None) -> None:
        """`detection` is None if the statement failed."""
        self._detector.permitted(detection)
        if _DEFINING.fullmatch(translation.kind):
            self._forget()

    def _forget(self) -> None:
        self._facts, self._checked = {}, {}
        self._detected.clear()
