"""Describes a session's statements, and caches what it has found for as long as that is true."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from protocols.contract import FieldMasks
from protocols.postgres.analysis import lookups, statements
from protocols.postgres.analysis.catalogue import CatalogueCache, StatementCatalogue
from protocols.postgres.analysis.definitions import computes_column
from protocols.postgres.analysis.functions import LARGE_OBJECT_READS
from protocols.postgres.analysis.parsing import WEIGHT, Statement, parse, split
from protocols.postgres.analysis.tree import Node, unwrap
from protocols.postgres.detecting import BOUNDARIES, CatalogueWatch, shows_free_text, transaction_step
from protocols.postgres.shapes import cut, exact_shape, shape_of
from protocols.postgres.statement_analysis import (
    NO_CHECK,
    StatementAnalysis,
    StatementPlan,
    analysis_of,
    needs_whole_tree,
    not_understood,
    unfollowed_text,
)
from protocols.sql import ir
from protocols.sql.analysis import must_hide_literals, with_detection, with_unread_routines
from protocols.sql.catalogue import Ask
from protocols.sql.detection.detector import ColumnDetector
from protocols.sql.detection.following import moves_values
from protocols.sql.detection.result import Detection, computed_from
from protocols.sql.lineage import Lineage
from protocols.sql.plans import LONGEST_PLANNED, Plans
from protocols.sql.schema import OWN_ROUTINES
from protocols.transport.copying import fast_replace
from protocols.transport.pacing import offload

NameKind = Literal["statement", "portal"]

_WITH_HOLD = 0x20
# In any other statement, a plan serves only the very same text.
_VARYING = (*statements.QUERIES, "ExecuteStmt")
# The server takes their locks only when it runs them, not when it binds them.
_LOCKING_LATE = ("DeclareCursorStmt", "ExplainStmt", "CreateTableAsStmt", "CopyStmt", "ExecuteStmt", "CallStmt")


@dataclass(frozen=True)
class _Followed:
    """What the passes over one script have found, each with the catalogue that it used."""

    lineage: Lineage
    catalogue: StatementCatalogue
    detection: Detection | None = None
    detected_in: StatementCatalogue | None = None


class Describer:
    """The describer of one session's statements, with its plans. `query` runs an internal query in that session."""

    def __init__(self, query: Ask, detector: ColumnDetector | None = None) -> None:
        self._ask = query
        self._detector = detector
        self._watch = CatalogueWatch()
        self._cache = CatalogueCache()
        # `_forget` drops the plans together with the facts that they were worked out from.
        self._plans: Plans[StatementPlan] = Plans()
        # The masks of the latest statement, and whether it required analysis.
        self._latest = FieldMasks(), False
        self._prepared: dict[str, Statement] = {}
        self._portals: dict[str, StatementAnalysis] = {}
        # The latest statement is still to be checked against the catalogue. If it is refused, it never will be.
        self.unchecked = False
        # The session has changed what names mean, perhaps in a transaction that is still open.
        self._has_redefined = False
        # The latest statement's detection did not come from a plan.
        self._is_new = False

    def split(self, sql: bytes) -> list[Statement]:
        """Splits text as `parsing.split` does, but does not parse a statement that has a plan."""
        known = self.recognise(sql)
        return [known] if known else split(sql.decode(errors="replace"))

    def recognise(self, sql: bytes) -> Statement | None:
        """Returns the one statement in the text, if that has a plan."""
        if len(sql) > LONGEST_PLANNED or 0 in sql:
            return None
        own = sql.strip()
        if own[-1:] == b";" and b"--" not in own:
            own = own[:-1].rstrip()
        if (plan := self._plans.find(self._latest[0], cut(own), self._latest[1])) is None:
            return None
        try:
            return fast_replace(plan.analysis.statement, text=own.decode(), offset=0, plan=plan)
        except UnicodeError:
            return None

    async def describe(self, statement: Statement, fields: FieldMasks, *, requires_analysis: bool) -> StatementAnalysis:
        if self.unchecked:
            # The last statement was refused before its check, perhaps because of a fact that is out of date.
            self._forget()
        if self._watch.may_have_changed(statement) and fields.judge and not requires_analysis:
            self._forget()
        self._is_new, had_facts = False, bool(self._cache.stamps)
        analysis = await self._describe(statement, fields, requires_analysis)
        is_wronged = had_facts and await self._is_refused_by_old_facts(analysis, fields)
        if is_wronged or await self._is_outdated(analysis, requires_analysis):
            analysis = await self._describe(statement, fields, requires_analysis)
        if self._detector and self._detector.settings and shows_free_text(statement):
            analysis = replace(analysis, detection=Detection(rest=computed_from(self._detector.settings)), plan=None)
        self.unchecked = analysis.needs_check
        if analysis.catalogue and analysis.catalogue.hides:
            # A statement that was prepared while the hidden relation was in view would go on using that one.
            await self._ask("DISCARD PLANS")
        step = transaction_step(statement)
        # The end of a transaction may undo what the session has redefined in it.
        may_undo = self._has_redefined and step in ("COMMIT", "ROLLBACK", "ROLLBACK_TO")
        if (redefines := _redefines(statement, analysis)) or may_undo:
            self._forget()
        self._has_redefined = redefines or (self._has_redefined and step not in BOUNDARIES)
        return analysis

    async def _is_refused_by_old_facts(self, analysis: StatementAnalysis, fields: FieldMasks) -> bool:
        """A statement that is refused is never checked, so one that will be is checked here. Old facts are dropped."""
        action, catalogue = analysis.action, analysis.catalogue
        is_refused = action.leak or not (action.understood or action.kept_read_only or fields.runs_opaque)
        if not (is_refused and catalogue) or await catalogue.unchanged_in_full():
            return False
        self._forget()
        return True

    async def _is_outdated(self, analysis: StatementAnalysis, requires_analysis: bool) -> bool:
        """Whether its detection must be worked out again. If so, what that went by is forgotten."""
        detection, catalogue, detector = analysis.detection, analysis.detected_in, self._detector
        if not (detection and catalogue and detector):
            return False
        # Under `requires_analysis`, the catalogue is checked when the statement is bound.
        is_due = not requires_analysis and self._watch.is_due(catalogue, detector.checks, always=detection.unresolved)
        if is_due and not await catalogue.unchanged_in_full():
            self._forget()
            return True
        if self._is_new or not await detector.is_outdated(detection):
            return False
        self._plans.clear()
        return True

    async def sample_for(self, plan: StatementPlan) -> None:
        """Reads the samples that are due for a plan. If they tell something new, `reuses` declines it."""
        detection = plan.analysis.detection
        if detection and self._detector:
            await self._detector.is_outdated(detection)
        tables = detection.tables if detection else ()
        plan.sampled_until = min((table.sampled_until(shown) for table, shown in tables), default=math.inf)

    def reuses(self, plan: StatementPlan, fields: FieldMasks) -> bool:
        """Whether a plan may stand in for `describe`. If so, its statement is `unchecked`, as it is after that."""
        detection, detector = plan.analysis.detection, self._detector
        if self.unchecked or not self._plans.is_current(plan, fields):
            return False
        if detection and detector and detection.generation != detector.known.generation:
            return False
        if plan.check is NO_CHECK:
            self._watch.may_have_changed(plan.analysis.statement)
        self.unchecked = True
        return True

    async def _describe(self, statement: Statement, fields: FieldMasks, requires_analysis: bool) -> StatementAnalysis:
        self._latest, plan = (fields, requires_analysis), statement.plan
        if isinstance(plan, StatementPlan) and self._is_in_force(plan, fields, requires_analysis):
            return plan.filled(statement, fields)
        size = WEIGHT * len(statement.text)
        if statement.error:
            # The parser's message quotes the text at which it stopped.
            hide = await offload(size, must_hide_literals, statement.text, fields)
            why = statement.error.partition(" at or near")[0] if hide else statement.error
            return await offload(size, not_understood, statement, fields, f"it cannot be parsed: {why}")
        kind, body = unwrap(statement.tree)
        if kind == "FetchStmt":
            return self._fetch(statement, body, fields, requires_analysis)
        name = statements.executed(statement.tree)
        prepared = self._prepared.get(name or "")
        context = requires_analysis if name is None else (requires_analysis, prepared and prepared.text)
        small = len(statement.text) <= LONGEST_PLANNED and statement.collapsed is None
        if small and (plan := self._plans.find(fields, cut(statement.text.encode()), context)):
            return plan.filled(statement, fields)
        statement, planned = _parsed(statement), kind in statements.QUERIES or kind in _LOCKING_LATE
        try:
            script = await offload(size, statements.script, statement.tree, _prepared_tree(prepared))
        except RecursionError:
            return await offload(size, not_understood, statement, fields, "it is too deeply nested to follow")
        passes = await self._follow(statement, script, fields, requires_analysis, planned)
        lineage, catalogue = passes.lineage, passes.catalogue
        if statement.collapsed is not None and await offload(size, needs_whole_tree, statement, lineage):
            [whole] = await offload(size, parse, statement.text)
            return await self._describe(whole, fields, requires_analysis)
        described = replace(
            await offload(size, analysis_of, statement, lineage, fields, passes.detection),
            fields=fields if requires_analysis else None,
            catalogue=catalogue if planned or (fields.masked and computes_column(script)) else None,
            detects=fields.judge is not None,
            detected_in=passes.detected_in if planned else None,
            text_types=frozenset(catalogue.text_types | (passes.detected_in or catalogue).text_types),
        )
        if prepared:
            # A name says nothing to an approver or an auditor, and could stand for something else the next time.
            text = await offload(WEIGHT * len(prepared.text), unfollowed_text, prepared, fields)
            described = replace(described, action=replace(described.action, arguments=(text,), exact=(prepared.text,)))
        if kind in _LOCKING_LATE and catalogue.missing and fields.masked:
            described = replace(described, columns=None, cursor_columns=None, sensitive=True)
        if any(lookups.STALE in each.basis.values() for each in (catalogue, passes.detected_in or catalogue)):
            # A stale stamp does not say what the new state is, so it cannot be compared with a later one.
            self._forget()
        elif small and (planned or not (catalogue.basis or passes.detected_in)):
            varies = kind in _VARYING and described.action.understood and not lineage.leak
            plan = StatementPlan(shape_of(statement, lineage) if varies else exact_shape(statement), lineage, described)
            self._plans.keep(fields, plan, context)
            return plan.analysis
        return described

    def _is_in_force(self, plan: StatementPlan, fields: FieldMasks, requires_analysis: bool) -> bool:
        return self._plans.is_current(plan, fields) and requires_analysis == (plan.analysis.fields is not None)

    async def _follow(
        self, statement: Statement, script: ir.Script, fields: FieldMasks, requires_analysis: bool, planned: bool
    ) -> _Followed:
        def start_over() -> CatalogueCache:
            self._forget()
            return self._cache if planned else CatalogueCache()

        if self._cache.full:
            self._forget()
        # Only a planned statement is checked under its locks, so the names in any other are looked up afresh.
        cache = self._cache if planned else CatalogueCache()
        vouched = (*fields.harmless, *LARGE_OBJECT_READS) if fields.reads_all else fields.harmless
        catalogue = StatementCatalogue(self._ask, cache if requires_analysis else None, vouched, start_over)
        lineage, catalogue = await catalogue.resolve(script, fields)
        if catalogue.goes_by_path and statement.tree.get("DeclareCursorStmt", {}).get("options", 0) & _WITH_HOLD:
            lineage = lineage.doubted("a cursor WITH HOLD calls its routines at the commit; declare it without")
        if lineage.doubt and fields.reads_all and _can_be_guarded(statement):
            cache = self._cache if planned else cache
            catalogue = StatementCatalogue(self._ask, cache, (*vouched, OWN_ROUTINES), start_over)
            trusting, catalogue = await catalogue.resolve(script, fields)
            lineage = with_unread_routines(lineage, trusting)
        if not (fields.judge and self._detector and moves_values(script)):
            return _Followed(lineage, catalogue)

        def for_detection() -> StatementCatalogue:
            return StatementCatalogue(self._ask, self._cache if planned else cache, fields.harmless, start_over)

        was_empty, self._is_new = not self._cache.stamps, True
        detection, used = await self._detector.detect(script, statement.text, fields, for_detection)
        if was_empty:
            self._watch.checked(used)
        return _Followed(with_detection(lineage, detection), catalogue, detection, used)

    def _fetch(
        self, statement: Statement, body: Node, fields: FieldMasks, requires_analysis: bool
    ) -> StatementAnalysis:
        cursor = self._portals.get(body["portalname"])
        # An analysis has no tree if its statement could not be parsed or translated.
        if cursor is None or not cursor.statement.tree:
            unknown = not_understood(statement, fields, f"no cursor named {body['portalname']} is known")
            if cursor or not fields.reads_all:
                return unknown
            # A routine may have opened it.
            action, detection = replace(unknown.action, kept_read_only=True), Detection() if fields.judge else None
            return replace(unknown, action=action, sensitive=False, stored=(), detection=detection)
        if requires_analysis and cursor.fields not in (fields, replace(fields, reads_all=not fields.reads_all)):
            return not_understood(statement, fields, "the policy has changed since the cursor was opened; reopen it")
        action = replace(cursor.action, text=statement.text, command=statement.text, sought=())
        columns = () if body.get("ismove") else cursor.columns
        fetch = StatementAnalysis(
            action,
            columns,
            sensitive=cursor.sensitive,
            statement=statement,
            fields=cursor.fields,
            text_types=cursor.text_types,
            plan=cursor.plan,
        )
        # A routine's names are resolved when it runs, which is only now.
        return replace(fetch, detection=cursor.detection, catalogue=cursor.catalogue if cursor.calls_routines else None)

    def _forget(self) -> None:
        self._cache = CatalogueCache()
        self._plans.clear()

    async def is_current(self, analysis: StatementAnalysis) -> bool:
        """Whether the catalogue is as the analysis assumed. If not, describe the statement and bind it again."""
        if not analysis.catalogue or not analysis.catalogue.basis:
            return True
        catalogue, self.unchecked = analysis.catalogue, False
        unchanged = await catalogue.unchanged()
        kind, locked = unwrap(analysis.statement.tree)[0], set[str]()
        if catalogue.calls_routines or kind in (*_LOCKING_LATE, "AlterTableStmt"):
            # Another session could give a masked column one of these names before the statement gets to it.
            is_masked = analysis.fields and analysis.fields.masked
            locked = catalogue.views | catalogue.named_tables if is_masked else catalogue.views
        if unchanged and locked:
            # The views are locked only after the first check, since naming one that had gone would be an error.
            await self._ask(lookups.lock_views(sorted(locked)))
            unchanged = await catalogue.unchanged()
        if not unchanged:
            self._forget()
        return unchanged

    def ran(self, analysis: StatementAnalysis) -> None:
        """Notes the names that a successful statement has made or removed."""
        kind, body = unwrap(analysis.statement.tree)
        if kind == "PrepareStmt":
            self._prepared[body["name"]] = analysis.statement
        elif kind == "DeclareCursorStmt":
            self._portals[body["portalname"]] = replace(analysis, columns=analysis.cursor_columns)
        elif kind == "DeallocateStmt" and "name" in body:
            self._prepared.pop(body["name"], None)
        elif kind == "ClosePortalStmt" and "portalname" in body:
            self._portals.pop(body["portalname"], None)
        else:
            everything = body.get("target") == "DISCARD_ALL"
            if everything or kind == "DeallocateStmt":
                self._prepared.clear()
            if everything or kind == "ClosePortalStmt":
                self._portals.clear()

    def named(self, kind: NameKind, name: str, statement: Statement | None, analysis: StatementAnalysis | None) -> None:
        """Notes a name that the wire protocol has set. These share a namespace with PREPARE's and DECLARE's."""
        # The server keeps only 63 bytes of a name.
        name = name.encode(errors="replace")[:63].decode(errors="replace")
        if kind == "statement":
            self._prepared.pop(name, None)
            if statement is not None:
                self._prepared[name] = statement
        else:
            self._portals.pop(name, None)
            if analysis is not None:
                self._portals[name] = analysis


def _parsed(statement: Statement) -> Statement:
    """The statement with a tree of its own, in place of its plan's."""
    return split(statement.text)[0] if statement.plan else statement


def _prepared_tree(statement: Statement | None) -> Node | None:
    if statement is None or statement.error or statement.collapsed:
        return None
    statement = _parsed(statement)
    return statement.tree if unwrap(statement.tree)[0] in (*statements.QUERIES, "PrepareStmt") else None


def _can_be_guarded(statement: Statement) -> bool:
    """A cursor WITH HOLD runs at the commit, when it is too late to undo what its routines have done."""
    return not statement.tree.get("DeclareCursorStmt", {}).get("options", 0) & _WITH_HOLD


def _redefines(statement: Statement, analysis: StatementAnalysis) -> bool:
    """Whether it changes what names mean. Emptying the caches then saves judging the next statement twice."""
    if body := statement.tree.get("VariableSetStmt"):
        return body.get("name", "").lower() in ("search_path", "role", "session_authorization")
    return not analysis.action.read_only and any(
        pair.verb in ("create", "alter", "drop") for pair in analysis.action.pairs
    )
