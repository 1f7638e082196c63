"""Statements to actions: what each one does, and which of its columns are masked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from protocols.contract import FieldMasks
from protocols.mysql.analysis import loading, settings, statements, tokens, tree
from protocols.mysql.analysis.catalogue import Hold, SessionState, StatementCatalogue, compute
from protocols.mysql.analysis.cursor import TokenCursor
from protocols.mysql.analysis.elements import STRICT_MODES
from protocols.mysql.analysis.facts import Definitions, FactReader
from protocols.mysql.analysis.relations import confusable
from protocols.mysql.analysis.statements import Translation
from protocols.mysql.analysis.tokens import MAX_TOKENS, Dialect, Token
from protocols.mysql.detecting import SessionDetector
from protocols.mysql.statement_analysis import StatementAnalysis, Workings, analysis_of
from protocols.sql.analysis import with_detection, with_unread_routines
from protocols.sql.catalogue import Ask
from protocols.sql.collapsing import SHORTEST, Collapsed
from protocols.sql.schema import OWN_ROUTINES
from protocols.transport.copying import fast_replace
from protocols.transport.pacing import checkpoint, in_thread

_MAX_VARIABLES = 200
# A longer statement is read in a thread.
_ON_THE_LOOP = 2_000
# A plan is made and filled in on the loop.
_PLANNED_TOKENS = 1_500
_LOST = "an earlier statement may have changed how the server reads this one; reconnect"


@dataclass(frozen=True)
class SessionSettings:
    """The settings of the user's connection, at login and after a reset."""

    version: str
    sql_mode: str
    database: str
    lower_case_names: int
    client_charset: str = "utf8mb4"
    results_charset: str | None = "utf8mb4"


@dataclass(frozen=True)
class Statement:
    """One statement of a query, with what the handler must know of it before it is described."""

    # The text is exactly as it was sent, decoded with surrogateescape, without its `;`.
    text: str
    # For KILL with a number, this is whether it ends only the query, and the number.
    kill: tuple[bool, int] | None = None
    local_file: str | None = None
    # It is any other KILL, for which the bastion cannot tell whose session it would end.
    blind_kill: bool = False
    # Its text as it is cut to find its plan, if that has been done.
    pieces: list[bytes] | None = None


@dataclass(frozen=True)
class ParseContext:
    """The settings under which a statement is parsed. A prepared statement keeps those of its time."""

    dialect: Dialect
    database: str
    readable: bool


class Describer:
    """The describer of one session's statements. `ask` runs a query on another connection under the same login."""

    def __init__(
        self,
        ask: Ask,
        server: SessionSettings,
        detector: SessionDetector | None = None,
        hold: Hold | None = None,
        definitions: Definitions | None = None,
    ) -> None:
        # It grows whenever something changes in the session that bears on the analysis of a statement with a plan.
        self.epoch = 0
        self._state: object = None
        self._hold = hold
        self._detector = detector
        self._dialect = Dialect.of(server.version, folds_tables=server.lower_case_names > 0)
        self._reader = FactReader(ask, self._dialect.mariadb, definitions)
        self._known: dict[str, str | None] = {
            settings.MODE: server.sql_mode,
            settings.CLIENT: server.client_charset,
            settings.RESULTS: server.results_charset or "NULL",
        }
        self._temporary: set[tuple[str, str]] = set()
        # The server may still have warnings that quote masked values.
        self._tainted = False
        # A statement may have changed how the server parses, in a way that the bastion could not follow.
        self._out_of_step = False
        self._locked = False
        self._chose_zone = False
        self.use(server.database)

    def use(self, database: str) -> None:
        (self._database,) = self._dialect.folded([database])
        self._note_changes()

    def _note_changes(self) -> None:
        state = self._parse_context(), frozenset(self._temporary), self._locked, self._chose_zone
        if state != self._state:
            self._state, self._context = state, state[0]
            self.epoch += 1

    def context(self) -> ParseContext:
        return self._context

    def _parse_context(self) -> ParseContext:
        mode = self._known[settings.MODE]
        readable = settings.is_understood(mode) and self._known[settings.CLIENT] is not None and not self._out_of_step
        utf8 = (self._known[settings.CLIENT] or "").lower().startswith("utf8")
        return ParseContext(
            replace(self._dialect, modes=settings.modes(mode or ""), utf8=utf8), self._database, readable
        )

    def first(self, sql: str, at: int = 0) -> tuple[Statement | None, int]:
        """Returns the next statement, and where the one after it starts."""
        dialect = self.context().dialect
        found = tokens.bounds(sql, at, dialect)
        if found is None:
            return None, len(sql)
        checkpoint(found[1] - found[0])
        text = sql[found[0] : found[1]]
        acted_on = (each for each in tokens.scan(text, dialect) if each.kind not in ("mark", "skipped"))
        head = TokenCursor(statements.significant(list(islice(acted_on, 16))), dialect)
        after = min(found[1] + 1, len(sql))
        if kill := head.take("KILL QUERY", "KILL CONNECTION", "KILL"):
            number = head.peek().text
            whole = len(head.rest()) == 1 and number.isascii() and number.isdigit() and len(number) < 20
            return Statement(text, (kill == "KILL QUERY", int(number)) if whole else None, blind_kill=not whole), after
        file = loading.local_file(head)
        return Statement(text, local_file=tokens.value(file, dialect) if file else None), after

    async def describe(
        self,
        statement: Statement,
        fields: FieldMasks,
        *,
        requires_analysis: bool,
        masked: bool,
        context: ParseContext | None = None,
        whole: bool = False,
    ) -> StatementAnalysis:
        """`context` is the one that a prepared statement was prepared in. With `whole`, no item is left out."""
        current = self.context()
        now = context or current
        # The server may read a prepared statement again, in the character set of that moment.
        now = now if current.dialect.utf8 else replace(now, dialect=replace(now.dialect, utf8=False))
        if context and not current.dialect.modes & STRICT_MODES:
            now = replace(now, dialect=replace(now.dialect, modes=now.dialect.modes - STRICT_MODES))
        if not tree.is_loaded():
            await in_thread(tree.parse, ["SELECT", "1"])
        inline = len(statement.text) <= _ON_THE_LOOP
        is_long = len(statement.text) > SHORTEST and not whole
        collapsed = await in_thread(tokens.collapse, statement.text, now.dialect) if is_long else None
        translate = partial(_translate, statement, collapsed, now.dialect, dict(self._known))
        found, translation = await compute(inline, translate)
        state = SessionState(now.database, frozenset(self._temporary), self._tainted, fields.harmless)
        hold = self._hold if fields.masked else None
        catalogue = StatementCatalogue(
            self._reader, state, translation.notes, {} if requires_analysis else None, inline, hold
        )
        lineage, _ = await catalogue.resolve(translation.script, fields)
        if lineage.doubt and fields.reads_all:
            catalogue.state = replace(state, vouched=(*fields.harmless, OWN_ROUTINES))
            lineage = with_unread_routines(lineage, (await catalogue.resolve(translation.script, fields))[0])
        if collapsed is not None and await in_thread(collapsed.has_decided, lineage, translation.notes.read):
            return await self.describe(
                statement, fields, requires_analysis=requires_analysis, masked=masked, context=context, whole=True
            )
        if requires_analysis:
            lineage = lineage.doubted(confusable(translation.notes, catalogue.columns))
            lineage = lineage.doubted(None if now.readable and current.readable else _LOST)
            # When a table changes, the server reads a prepared statement again, under the mode of that moment.
            moved = (now.dialect.modes ^ current.dialect.modes) & settings.PARSING_MODES
            lineage = lineage.doubted("sql_mode has changed since it was prepared" if moved else None)
        if requires_analysis or masked:
            lineage = replace(lineage, leak=translation.settings.unreadable or lineage.leak)
        if catalogue.reads_diagnostics and self._tainted and lineage.leak:
            why = "warnings may quote masked values, and the last statement to use a table had some within its reach"
            lineage = replace(lineage, leak=why)
        detection, detected_in = None, None
        if self._detector and fields.judge:
            detection, detected_in = await self._detector.detect(translation, statement.text, fields, catalogue)
        lineage = with_detection(lineage, detection)
        conclude = partial(
            analysis_of, statement.text, collapsed, found, translation, catalogue, lineage, fields, detection
        )
        described = await compute(catalogue.inline, conclude)
        self.may_send(described)
        workings = Workings(found, lineage, detected_in) if not collapsed and len(found) <= _PLANNED_TOKENS else None
        return fast_replace(described, under_locks=self._locked, in_chosen_zone=self._chose_zone, workings=workings)

    def may_send(self, analysis: StatementAnalysis) -> None:
        """Preparing a statement is enough to leave warnings."""
        self._tainted = self._tainted or (analysis.sensitive and not analysis.action.leak)

    def ran(self, analysis: StatementAnalysis, ok: bool) -> None:
        """Notes what a statement has done to the session's settings, locks and temporary tables."""
        translation = analysis.translation
        self._tainted = analysis.sensitive or (self._tainted and not (ok and analysis.clears_warnings))
        if self._detector:
            self._detector.ran(translation, analysis.action.command or "", analysis.detection, ok)
        if not analysis.plan or analysis.catalogue.calls_routines or translation.kind in ("START", "BEGIN"):
            self._follow_session(analysis, ok)
            self._note_changes()

    def _follow_session(self, analysis: StatementAnalysis, ok: bool) -> None:
        translation, definitions = analysis.translation, analysis.translation.definitions
        self._out_of_step |= translation.kind == "EXECUTE" or bool(ok and translation.settings.unreadable)
        self._set(analysis, translation, ok)
        if (chooses := translation.settings.chooses_zone) is not None and (ok or chooses):
            self._chose_zone = chooses

        def placed(name: Sequence[str]) -> tuple[str, str]:
            return name[0] if len(name) > 1 else analysis.catalogue.state.database, name[-1]

        self._temporary |= {placed(new) for old, new in definitions.renamed if placed(old) in self._temporary}
        if not ok:
            return
        if translation.kind in ("LOCK", "UNLOCK", "START", "BEGIN"):
            self._locked = translation.kind == "LOCK"
        self._temporary -= {placed(name) for name in definitions.dropped}
        self._temporary |= {placed(definitions.temporary)} if definitions.temporary else set()
        if translation.database is not None:
            self.use(translation.database)

    def _set(self, analysis: StatementAnalysis, translation: Translation, ok: bool) -> None:
        changes = translation.settings.changes
        if (
            translation.kind != "SET"
            or analysis.action.doubt
            or translation.notes.assigns
            or analysis.catalogue.calls_routines
        ):
            # A stored program can set any user variable, and nearly any statement can run one.
            spared = analysis.action.understood and not (
                analysis.names_user_variables or analysis.catalogue.calls_routines
            )
            self._known = {name: text for name, text in self._known.items() if name.startswith("@@") or spared}
            changes = {name: text for name, text in changes.items() if name.startswith("@@")}
        for name, text in changes.items():
            if name.startswith("@@"):
                # The server checks every value before it sets any.
                self._known[name] = text if ok else self._known[name]
            elif ok and text is not None and len(self._known) < _MAX_VARIABLES:
                self._known[name] = text
            else:
                self._known.pop(name, None)


def _translate(
    statement: Statement, collapsed: Collapsed | None, dialect: Dialect, known: dict[str, str | None]
) -> tuple[list[Token], Translation]:
    text = collapsed.kept if collapsed else statement.text
    found = list(islice(tokens.scan(text, dialect), MAX_TOKENS + 1))
    if len(found) > MAX_TOKENS:
        start = found[-1].start
        found[-1] = Token("large", text[start:], start)
    return found, statements.translate([] if statement.kill else found, dialect, known)
