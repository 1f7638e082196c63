"""Statements to actions: what each one does, and which of its columns are masked."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from protocols.contract import Cells, Column, FieldMasks
from protocols.mysql.analysis import loading, settings, statements, tokens
from protocols.mysql.analysis.catalogue import Hold, SessionState, StatementCatalogue, compute
from protocols.mysql.analysis.cursor import TokenCursor, skeleton
from protocols.mysql.analysis.elements import STRICT_MODES
from protocols.mysql.analysis.facts import Definitions, FactReader
from protocols.mysql.analysis.relations import confusable
from protocols.mysql.analysis.statements import Translation
from protocols.mysql.analysis.tokens import MAX_TOKENS, Dialect, Token
from protocols.mysql.detecting import SessionDetector
from protocols.sql import ir
from protocols.sql.analysis import Analysis, must_hide_literals, with_detection, with_unread_routines
from protocols.sql.catalogue import Ask
from protocols.sql.collapsing import SHORTEST, Collapsed
from protocols.sql.detection.result import Detection
from protocols.sql.lineage import Lineage
from protocols.sql.plans import Plan
from protocols.sql.provisos import Proviso
from protocols.sql.schema import OWN_ROUTINES
from protocols.sql.stored import LazyCells, Literals
from protocols.transport.copying import fast_replace
from protocols.transport.pacing import checkpoint, in_thread
from protocols.transport.scanning import search

_MAX_VARIABLES = 200
# A longer statement is read in a thread, as is the first, which imports the parser.
_ON_THE_LOOP = 2_000
# A plan is made and filled in on the loop.
_PLANNED_TOKENS = 1_500
_SECRET = re.compile(r"identified|password|connection\s*=?\s*['\"]", re.IGNORECASE)
# These statements change no rows that they could also return, and some cannot run inside a transaction.
_WITHOUT_ROWS = re.compile(
    r"ALTER|COMMIT|CREATE|DEALLOCATE|DROP|FLUSH|GET|HANDLER|LOAD|LOCK|PREPARE|RELEASE|ROLLBACK|SAVEPOINT|SET|SHOW|START"
    r"|UNLOCK|USE|XA"
)
_SET_STATEMENT = re.compile(r"\bstatement\b.*\bfor\b", re.IGNORECASE | re.DOTALL)
_CHARACTER = re.compile(r"(?<=character )\d+$")
_TRANSACTIONAL = re.compile(r"innodb|rocksdb|ndbcluster", re.IGNORECASE)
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


@dataclass(frozen=True)
class Workings:
    """The steps by which a statement's analysis was reached, as far as its plan needs them."""

    tokens: list[Token]
    lineage: Lineage
    detected_in: StatementCatalogue | None


@dataclass(frozen=True, kw_only=True)
class StatementAnalysis(Analysis):
    """The analysis of a MySQL statement, with what it was made from."""

    translation: Translation = field(repr=False)
    catalogue: StatementCatalogue = field(repr=False)
    # LOCK TABLES is in force.
    under_locks: bool = False
    # The user has chosen the time zone in which a TIMESTAMP is shown.
    in_chosen_zone: bool = False
    names_user_variables: bool = False
    # As `Lineage.result_sets`.
    result_sets: tuple[tuple[Column, ...] | None, ...] = ()
    # The tables and views whose names, or whose masked columns' names, it frees or gives to something else.
    redefines: frozenset[str] = frozenset()
    # Only a statement that is short enough to get a plan keeps them.
    workings: Workings | None = field(default=None, repr=False)
    plan: "Plan[StatementAnalysis] | None" = field(default=None, repr=False)

    def for_result(self, names: Sequence[str]) -> "StatementAnalysis":
        """Gives a procedure's result set the masks of all those in its body that it could be."""
        if not self.result_sets or None in self.result_sets:
            return self
        fitting = [each for each in filter(None, self.result_sets) if _could_be(each, names)]
        return replace(self, columns=tuple(map(_any_of, zip(*fitting, strict=True))) if fitting else None)

    def meets(self, proviso: Proviso, values: Cells, sent: Sequence[Any]) -> bool:
        # After its id, COM_STMT_EXECUTE has six bytes and a map of NULLs, and then each parameter's type and sign.
        flags = sent[-1][5 + (len(values) + 7) // 8 + 2 * proviso.parameter.number]
        # An unsigned operand makes any negative result an error.
        return not (flags & 0x80 and proviso.type == "int8") and super().meets(proviso, values, sent)

    @property
    def writes_and_answers(self) -> bool:
        """Whether it may both change rows and have a result."""
        kind = self.translation.kind
        if not (self.action.understood or self.action.kept_read_only):
            return not _WITHOUT_ROWS.fullmatch(kind) or _SET_STATEMENT.search(self.action.command or "") is not None
        return self.changes_rows and self.columns != () and kind != "TRUNCATE"

    @property
    def irreversible_table(self) -> str | None:
        """A table that it changes, and whose engine cannot roll a change back."""
        changed = {pair.object for pair in self.action.pairs if pair.verb in ("insert", "update", "delete")}
        for (_, schema, name), rows in (self.catalogue.facts or {}).items():
            engines = (row[2] for row in rows if row[0] == "table" and f"{schema}.{name}" in changed)
            if any(engine and not _TRANSACTIONAL.fullmatch(engine) for engine in engines):
                return f"{schema}.{name}"
        return None

    @property
    def clears_warnings(self) -> bool:
        """Opening a table clears them, but the server opens none for a common table expression that is not used."""
        is_query = self.translation.kind in ("SELECT", "INSERT", "UPDATE", "DELETE", "REPLACE")
        return is_query and self.catalogue.opens and not self.translation.notes.common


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
        self._warm = False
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
        inline, self._warm = self._warm and len(statement.text) <= _ON_THE_LOOP, True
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
            _analysis, statement.text, collapsed, found, translation, catalogue, lineage, fields, detection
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


def _could_be(columns: Sequence[Column], names: Sequence[str]) -> bool:
    pairs = zip(columns, names, strict=False)
    differ = (own.name and name.isidentifier() and skeleton(own.name) != skeleton(name) for own, name in pairs)
    return len(columns) == len(names) and not any(differ)


def _any_of(columns: Sequence[Column]) -> Column:
    first = columns[0]
    if len({(each.kinds, each.derived, each.paths) for each in columns}) == 1:
        return first
    kinds = frozenset(kind for each in columns for kind in (*each.kinds, *(kind for _, kind in each.paths)))
    return Column(first.name, kinds, derived=True)


def _translate(
    statement: Statement, collapsed: Collapsed | None, dialect: Dialect, known: dict[str, str | None]
) -> tuple[list[Token], Translation]:
    text = collapsed.kept if collapsed else statement.text
    found = list(islice(tokens.scan(text, dialect), MAX_TOKENS + 1))
    if len(found) > MAX_TOKENS:
        start = found[-1].start
        found[-1] = Token("large", text[start:], start)
    return found, statements.translate([] if statement.kill else found, dialect, known)


def printable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")


def literals_in(found: Sequence[Token], dialect: Dialect, places: Collection[int] | None) -> dict[int, str]:
    texts: dict[int, str] = {}
    place = None
    for before, token in zip([None, *found], found, strict=False):
        # Strings that follow one another are one.
        place = place if before and before.kind == token.kind == "string" else token.start
        if token.kind in tokens.LITERALS and place is not None and (places is None or place in places):
            texts[place] = texts.get(place, "") + tokens.data(token, dialect).decode(errors="replace")
    return texts


def _with_repeats(
    collapsed: Collapsed, found: Sequence[Token], dialect: Dialect, places: Collection[int] | None
) -> Mapping[int, str | LazyCells]:
    return collapsed.with_repeats(literals_in(found, dialect, places), partial(_as_text, dialect))


def _as_text(dialect: Dialect, written: str) -> bytes:
    return tokens.value_of(dialect, written).decode(errors="replace").encode()


def _in_whole(collapsed: Collapsed, found: Sequence[Token], lineage: Lineage) -> Lineage:
    """Numbers the parameters, and the character that a doubt names, as in the whole statement."""
    doubt = lineage.doubt and _CHARACTER.sub(lambda at: str(collapsed.origin(int(at[0]) - 1) + 1), lineage.doubt)
    places = [each.start for each in found if each.kind == "parameter"]
    return collapsed.with_parameters(replace(lineage, doubt=doubt), places)


def _redefined(translation: Translation, catalogue: StatementCatalogue, lineage: Lineage) -> frozenset[str]:
    if any(isinstance(step, ir.Effect) and step.temporary for step in translation.script.steps):
        return frozenset()
    definitions = translation.definitions
    named = filter(None, [definitions.view, *(name for pair in definitions.renamed for name in pair)])
    drops_masked = not definitions.dropped_columns.isdisjoint(map(skeleton, lineage.masked_columns))
    verbs = ("drop", "alter") if drops_masked or lineage.renames else ("drop",)
    changed = (pair.object for pair in lineage.pairs if pair.verb in verbs and pair.object)
    # Many sessions may have temporary tables of one name.
    own = map(".".join, catalogue.state.temporary) if translation.kind == "DROP" else ()
    return frozenset(catalogue.created(name).object for name in named).union(changed).difference(own)


def _analysis(
    sql: str,
    collapsed: Collapsed | None,
    found: list[Token],
    translation: Translation,
    catalogue: StatementCatalogue,
    lineage: Lineage,
    fields: FieldMasks,
    detection: Detection | None,
) -> StatementAnalysis:
    dialect, kind = translation.notes.dialect, translation.kind
    secret = kind in ("CREATE", "ALTER", "GRANT", "SET", "CHANGE", "START", "CLONE") and bool(search(_SECRET, sql))
    everything = bool(lineage.doubt or lineage.leak) and must_hide_literals(sql, fields)
    everything = everything or bool(detection and detection.hidden is None)
    hidden = None if everything else lineage.hidden_places
    needed = found if lineage.sought or lineage.stored or lineage.pending_edits else []
    literals: Literals = partial(literals_in, needed, dialect)
    if collapsed:
        text, literals = (
            collapsed.replaced(tokens.stars(found, hidden)),
            partial(_with_repeats, collapsed, needed, dialect),
        )
        lineage = _in_whole(collapsed, found, lineage)
    else:
        text = tokens.starred(sql, found, hidden, secret=secret)
    analysis = StatementAnalysis.of(
        lineage,
        printable(text),
        printable(sql),
        literals,
        hide_all=everything or secret,
        translation=translation,
        catalogue=catalogue,
        result_sets=() if lineage.doubt else lineage.result_sets,
        detection=detection,
        detects=fields.judge is not None,
        redefines=_redefined(translation, catalogue, lineage) if fields.masked else frozenset(),
        names_user_variables=any(each.kind == "variable" and each.text[1] != "@" for each in found),
    )
    columns = analysis.columns if translation.script.query else None
    if kind == "PLAN" and columns:
        columns *= 10 if dialect.mariadb else 12
    elif kind == "EXPLAIN":
        # The server reads rows while it plans, and these formats quote them.
        columns = None
    action = replace(analysis.action, exact=(hashlib.sha256(sql.encode(errors="surrogateescape")).hexdigest(),))
    return replace(analysis, action=action, columns=columns, sensitive=analysis.sensitive and bool(fields.masked))
