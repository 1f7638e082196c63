"""Plans for a session's statements: finding a statement's plan, checking that it still holds, and filling it in."""

import dataclasses
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from protocols.contract import Code, Refused, SessionView
from protocols.mysql.analysis import tokens
from protocols.mysql.analysis.catalogue import tables_in
from protocols.mysql.analysis.facts import lockable
from protocols.mysql.catalogue_connection import CatalogueConnection
from protocols.mysql.describe import Describer, ParseContext, Statement
from protocols.mysql.detecting import SessionDetector
from protocols.mysql.name_locks import NameLocks
from protocols.mysql.statement_analysis import StatementAnalysis, Workings, literals_in, printable
from protocols.sql import ir
from protocols.sql.analysis import sought_values
from protocols.sql.messages import without_commented_values
from protocols.sql.plans import LONGEST_PLANNED, Plan, Plans, Shape
from protocols.transport.copying import fast_replace

# Each sql_mode reads these alike, since they have no backslash and no double quote around them.
_CONSTANT = re.compile(rb"('[^'\\]*+'|[0-9](?<![\w$.@\x80-\xff][0-9])[0-9]*+(?:\.[0-9]++)?+(?![\w$.\x80-\xff]))")
_MOST_TRIES = 4
_COMMENT = re.compile(r"#|--|/\*")
_WITH_ROWS = ("SELECT", "WITH", "(", "INSERT", "REPLACE", "UPDATE", "DELETE")
_PLANNED = (*_WITH_ROWS, "BEGIN", "START", "COMMIT", "ROLLBACK")


@dataclass(eq=False, kw_only=True)
class StatementPlan(Plan[StatementAnalysis]):
    """The plan of a MySQL statement."""

    workings: Workings
    # The tables and views whose names are locked while it runs.
    tables: list[str]


class Planner:
    """The source of one session's analyses. It describes a statement only if no plan for its shape still holds."""

    def __init__(
        self, describer: Describer, detector: SessionDetector, names: NameLocks, connection: CatalogueConnection
    ) -> None:
        self._connection = connection
        self._describer = describer
        self._detector = detector
        self._names = names
        self._plans = Plans[StatementPlan]()

    def recognise(self, sql: bytes, view: SessionView) -> Statement | None:
        """Returns the one statement of a query that has a plan, which need not then be split."""
        if len(sql) > LONGEST_PLANNED:
            return None
        if (stripped := sql.rstrip()).endswith(b";") and b"#" not in sql and b"--" not in sql:
            sql = stripped[:-1]
        pieces = _CONSTANT.split(sql)
        if self._plans.find(view, pieces, self._describer.epoch) is None:
            return None
        return Statement(sql.decode(errors="surrogateescape"), pieces=pieces)

    async def describe(
        self, statement: Statement, view: SessionView, context: ParseContext | None = None
    ) -> StatementAnalysis:
        """`context` is for a prepared statement, and is the one that it was prepared in."""
        describer, pieces = self._describer, statement.pieces
        if pieces is None and len(statement.text) <= LONGEST_PLANNED:
            pieces = _CONSTANT.split(statement.text.encode(errors="surrogateescape"))
        is_current = context is None or context is describer.context() or context == describer.context()
        key = describer.epoch if is_current else (describer.epoch, context)
        if pieces and (plan := self._plans.find(view, pieces, key)):
            if view.fields.masked and plan.tables:
                await self._names.share(plan.tables)
            if not plan.analysis.action.read_only:
                await self._wait_for_changes(plan.analysis)
            if await plan.analysis.catalogue.unchanged() and await self._has_same_masks(plan, view):
                analysis = _filled(plan, statement.text, pieces)
                describer.may_send(analysis)
                return analysis
            self._plans.clear()
        describe = partial(
            describer.describe, requires_analysis=view.requires_analysis, masked=view.has_masks, context=context
        )
        for _ in range(_MOST_TRIES):
            analysis = await describe(statement, view.fields)
            if not await self._wait_for_changes(analysis) or await analysis.catalogue.unchanged():
                break
        else:
            raise Refused(Code.CHANGING, "the tables that this statement uses keep being redefined; try it again")
        if pieces and analysis.workings and _can_be_planned(analysis):
            plan = _plan(analysis, analysis.workings, pieces)
            self._plans.keep(view, plan, key)
            return plan.analysis
        return analysis

    async def still_holds(self, analysis: StatementAnalysis) -> bool:
        """Whether the catalogue is the same for a statement that has waited since it was described."""
        await self._wait_for_changes(analysis)
        return await analysis.catalogue.unchanged()

    async def _wait_for_changes(self, analysis: StatementAnalysis) -> bool:
        """Returns whether it looked for any, after which the catalogue must be checked.

        A statement queues behind a change that waits for a burst's lock, and so runs under the new definition. A read
        is checked again before its rows pass, but what goes into a table or a variable cannot be taken back.
        """
        only_reads = analysis.action.read_only and not analysis.names_user_variables
        if only_reads or analysis.action.leak or analysis.under_locks:
            return False
        if tables := lockable(analysis.catalogue.facts or {}):
            await self._connection.wait_for_changes(tables)
        return bool(tables)

    async def _has_same_masks(self, plan: StatementPlan, view: SessionView) -> bool:
        """Whether renames and samples have told nothing new of its columns."""
        analysis, fields = plan.analysis, view.fields
        catalogue, detected_in = analysis.catalogue, plan.workings.detected_in
        if fields.follow_renames and catalogue.tables:
            followed = await fields.follow_renames.follow(fields, catalogue.tables)
            if followed is not catalogue.fields and followed != catalogue.fields:
                return False
        if analysis.detection is None or detected_in is None:
            return True
        return await self._detector.is_current(analysis.detection, detected_in, checked=catalogue.facts is not None)


def _can_be_planned(analysis: StatementAnalysis) -> bool:
    """What depends on the session's variables or warnings is worked out each time."""
    action, detection = analysis.action, analysis.detection
    return (
        analysis.translation.kind in _PLANNED
        and action.understood
        and not (action.leak or analysis.names_user_variables or analysis.catalogue.reads_diagnostics)
        and not (detection and detection.hidden is None)
    )


def _plan(analysis: StatementAnalysis, workings: Workings, pieces: list[bytes]) -> StatementPlan:
    shape, tables = (
        Shape(pieces, frozenset(_free(analysis, workings, pieces))),
        tables_in(analysis.catalogue.facts or ()),
    )
    plan = StatementPlan(shape, workings.lineage, analysis, workings=workings, tables=tables)
    plan.analysis = fast_replace(analysis, plan=plan, action=fast_replace(analysis.action, plan=plan.action_plan))
    return plan


def _free(analysis: StatementAnalysis, workings: Workings, pieces: list[bytes]) -> Iterator[int]:
    """The indexes of the pieces that are each a whole token, and a constant whose value decided nothing."""
    translation = analysis.translation
    if translation.kind not in _WITH_ROWS or analysis.catalogue.calls_routines or len(pieces) == 1:
        return
    # Inside a comment that is executed, a constant may be taken for its version, or a string may end it.
    if any(each.kind in ("mark", "skipped") for each in workings.tokens):
        return
    unread = set(_constants(translation.script)) - translation.notes.read - workings.lineage.consulted
    texts = {each.start: each.text for each in workings.tokens if each.start in unread}
    start = 0
    for index, piece in enumerate(pieces):
        text = piece.decode(errors="surrogateescape")
        if index % 2 and texts.get(start) == text:
            yield index
        start += len(text)


def _constants(script: ir.Script) -> Iterator[int]:
    """The places of the literals that are values, and not aliases, positions, lengths or keys."""
    waiting: list[object] = [script]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ir.Constant):
            yield from () if node.place is None else (node.place,)
        elif isinstance(node, tuple):
            waiting += node
        elif dataclasses.is_dataclass(node):
            waiting += vars(node).values()


def _filled(plan: StatementPlan, text: str, pieces: list[bytes]) -> StatementAnalysis:
    known = plan.analysis
    if pieces == plan.shape.pieces:
        return known
    command = shown = printable(text)
    sought, literals = known.action.sought, known.literals
    if plan.uses_constants:
        dialect, lineage = known.translation.notes.dialect, plan.lineage
        found, hidden = list(tokens.scan(text, dialect)), lineage.hidden_places
        pairs = list(zip(plan.workings.tokens, found, strict=True))
        shown = printable(tokens.starred(text, found, {new.start for old, new in pairs if old.start in hidden}))
        # The lineage knows each literal by the place that it had in the plan's own text.
        literals = partial(literals_in, [old._replace(text=new.text) for old, new in pairs], dialect)
        sought = sought_values(lineage, literals)
    if _COMMENT.search(shown):
        shown = without_commented_values(shown, plan.lineage.masked_columns)
    exact = (hashlib.sha256(b"".join(pieces)).hexdigest(),)
    action = fast_replace(known.action, text=shown, command=command, exact=exact, sought=sought)
    return fast_replace(known, action=action, literals=literals)
