"""Detected columns in a MySQL session, with the catalogue that is kept for them where no other is read."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from cachetools import FIFOCache

from protocols.contract import Code, FieldMasks, Refused
from protocols.mysql.analysis.catalogue import StatementCatalogue
from protocols.mysql.analysis.facts import Fact, FactReader, Rows
from protocols.mysql.analysis.statements import Translation
from protocols.sql import ir
from protocols.sql.catalogue import Ask
from protocols.sql.detection.detector import ColumnDetector
from protocols.sql.detection.following import by_words, moves_values
from protocols.sql.detection.result import Detection
from protocols.sql.detection.tables import LONGEST_UNCHECKED
from protocols.transport.pacing import offload
from protocols.transport.scanning import finditer, search

_CACHED_STATEMENTS = 256
_CACHED_LENGTH = 8_000
_MOST_FACTS = 2_000
_MOST_VARIABLES = 10_000
_MOST_TABLES = 20
# Statements that read or write rows, even when they cannot be followed, and those that may change the catalogue.
_WITH_ROWS = re.compile(
    r"SELECT|WITH|INSERT|REPLACE|UPDATE|DELETE|VALUES|TABLE|EXECUTE|BEGIN|IF|CASE|FOR|WHILE|LOOP|REPEAT|\("
)
_DEFINING = re.compile(r"CREATE|ALTER|DROP|RENAME|CALL|EXECUTE")
_SOURCE = re.compile(r"\b(?:from|join|update|into)\s++`?(\w++)`?(?:\.`?(\w++))?", re.IGNORECASE)
_VARIABLE = re.compile(r"""@(?<![\w@]@)[`'"]?([\w$.]{1,64})""")
_STATEMENT = re.compile(r"\b(?:prepare|execute)\s++`?([\w$]{1,64})", re.IGNORECASE)


class SessionDetector:
    """The finder of detected columns in one session's statements."""

    def __init__(self, detector: ColumnDetector, ask: Ask) -> None:
        self._ask = ask
        self._detector = detector
        # When a fact changes, this becomes another dictionary, which outdates what was detected by the old one.
        self._facts: dict[Fact, Rows] = {}
        self._checked: dict[Fact, float] = {}
        # The kinds that each user variable has been given.
        self._variables: FIFOCache[str, frozenset[str]] = FIFOCache(_MOST_VARIABLES)
        # The SQL that PREPARE has been given, or that a user variable has, by the statement's or the variable's name.
        self._texts: FIFOCache[str, str] = FIFOCache(_CACHED_STATEMENTS)

    async def detect(
        self, translation: Translation, text: str, fields: FieldMasks, listed: StatementCatalogue
    ) -> tuple[Detection, StatementCatalogue | None]:
        """Also returns the catalogue that it went by, if it needed one.

        `listed` is the catalogue in which listed fields were followed. Any facts that it has are fresh.
        """
        assert fields.judge
        script, stored = translation.script, self._detector.known.stored
        names = await offload(len(text), _variables_in, text)
        variables = frozenset(kind for name in names for kind in self._variables.get(name, ()))
        is_lost = any(isinstance(step, ir.Doubt) for step in script.steps) and script.query is None
        if is_lost and _WITH_ROWS.fullmatch(translation.kind):
            prepared = await offload(len(text), _statement_in, text)
            text = " ".join((text, *(self._texts.get(name, "") for name in (*names, prepared))))
            script = await offload(len(text), _reading, text)
        elif moves_values(script):
            is_lost = False
        else:
            return Detection(stored=stored), None
        reader = FactReader(self._ask, listed.notes.dialect.mariadb)

        def catalogue() -> StatementCatalogue:
            return StatementCatalogue(reader, listed.state, listed.notes, self._facts, listed.inline)

        self._learn(listed.facts or {})
        try:
            detection, used = await self._detector.detect(script, text, fields, catalogue, variables)
            if listed.facts is None and await self._has_changed(detection, used):
                detection, used = await self._detector.detect(script, text, fields, catalogue, variables)
        except Refused as refusal:
            # A login may be limited to one connection, and nothing else here needs a second.
            if refusal.code == Code.ENDED or listed.facts is not None:
                raise
            blind = partial(StatementCatalogue, reader, listed.state, listed.notes, None, listed.inline)
            detection, used = await self._detector.detect(script, text, fields, blind, variables)
        if is_lost:
            detection = replace(
                await offload(len(text), by_words, text, fields.judge, detection.columns), stored=stored
            )
        return detection, used

    async def is_current(self, detection: Detection, used: StatementCatalogue, *, checked: bool) -> bool:
        """Whether what `detect` gave still holds. With `checked`, the statement's catalogue is checked elsewhere."""
        try:
            if used.facts is not self._facts or await self._detector.is_outdated(detection):
                return False
        except Refused as refusal:
            if refusal.code == Code.ENDED or checked:
                raise
            return False
        return checked or not await self._has_changed(detection, used)

    def _learn(self, fresh: Mapping[Fact, Rows]) -> None:
        if len(self._facts) > _MOST_FACTS:
            self._forget()
        if any(self._facts.get(fact, rows) != rows for fact, rows in fresh.items()):
            self._facts = dict(self._facts)
        self._facts |= fresh

    async def _has_changed(self, detection: Detection, used: StatementCatalogue) -> bool:
        """While no connection is to be had, the facts that were read before are better than none."""
        try:
            if not (self._is_due(detection, used) and await used.refresh()):
                return False
        except Refused as refusal:
            if refusal.code == Code.ENDED:
                raise
            return False
        self._facts = dict(self._facts)
        return True

    def _is_due(self, detection: Detection, catalogue: StatementCatalogue) -> bool:
        now = time.monotonic()
        ages = [now - self._checked.setdefault(fact, now) for fact in catalogue.used]
        if not any(ages):
            return False
        if is_due := detection.unresolved or max(ages) >= LONGEST_UNCHECKED or self._detector.checks.take():
            self._checked.update(dict.fromkeys(catalogue.used, now))
        return is_due

    def ran(self, translation: Translation, text: str, detection: Detection | None, ok: bool) -> None:
        self._detector.permitted(detection if ok else None)
        escaped = detection.escaped if detection else frozenset()
        names = _variables_in(text) if escaped or translation.kind in ("SET", "PREPARE") else []
        for name in names if escaped else ():
            # Which of a statement's variables was given which value is not followed.
            self._variables[name] = self._variables.get(name, frozenset()) | escaped
        if translation.kind == "SET" and _SOURCE.search(text, 0, _CACHED_LENGTH):
            self._texts.update(dict.fromkeys(names, text[:_CACHED_LENGTH]))
        elif translation.kind == "PREPARE":
            parts = (text[:_CACHED_LENGTH], *(self._texts.get(name, "") for name in names[:1]))
            self._texts[_statement_in(text)] = " ".join(parts)
        if _DEFINING.fullmatch(translation.kind):
            self._forget()

    def _forget(self) -> None:
        self._facts, self._checked = {}, {}


def _variables_in(text: str) -> list[str]:
    return list(dict.fromkeys(f"@{found[1].lower()}" for found in finditer(_VARIABLE, text))) if "@" in text else []


def _statement_in(text: str) -> str:
    return found[1].lower() if (found := search(_STATEMENT, text)) else ""


def _reading(text: str) -> ir.Script:
    """A query of all the columns of the tables that a text seems to name."""
    names = list(dict.fromkeys(tuple(filter(None, found.groups())) for found in finditer(_SOURCE, text)))[:_MOST_TABLES]
    return ir.Script(query=ir.Query(ir.Select((ir.STAR,), tuple(map(ir.Table, names)))))
