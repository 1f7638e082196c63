"""Statements to actions: what each one does, and which of its columns are masked."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypeVar

from protocols.contract import Action, FieldMasks
from protocols.postgres.analysis import lookups, patterns, statements, tokens
from protocols.postgres.analysis.catalogue import Ask, Knowledge, Reading
from protocols.postgres.analysis.parsing import Copy, Statement, split
from protocols.postgres.analysis.settings import refused_setting
from protocols.postgres.analysis.tree import Node, opened, unread_constants
from protocols.sql import ir
from protocols.sql.analysis import Analysis
from protocols.sql.concluding import conclude, hidden_places, starring
from protocols.sql.lineage import Lineage, follow
from protocols.sql.stored import ANYTHING
from protocols.transport.copying import fast_replace

__all__ = ["Copy", "Describer", "Statement", "refused_setting", "split"]

K = TypeVar("K")
V = TypeVar("V")

_CACHED_STATEMENTS = 256
_CACHED_LENGTH = 8_000
_MAX_ROUNDS = 12
# The server takes their locks only when it runs them, not when it binds them.
_LOCKING_LATE = ("DeclareCursorStmt", "ExplainStmt", "CreateTableAsStmt", "CopyStmt", "ExecuteStmt")
_NAMING = ("PrepareStmt", "DeclareCursorStmt", "ClosePortalStmt", "DeallocateStmt", "DiscardStmt")
_SECRET = re.compile(r"(Create|Alter)(Role|UserMapping|Subscription|ForeignServer)Stmt")


@dataclass(frozen=True)
class _Described(Analysis):
    statement: Statement = field(default=Statement(""), repr=False)
    # The masks that it was described under. None if it was not described with care.
    fields: FieldMasks | None = None
    # What has to be unchanged when it runs.
    reading: Reading | None = None
    # For DECLARE: what FETCH will return.
    cursor: Analysis | None = None


@dataclass(frozen=True)
class _Model:
    """A statement that was understood, for those that follow its pattern."""

    pattern: patterns.Pattern
    lineage: Lineage
    described: _Described
    # How many bytes of the text that was split come after the statement.
    after: int


class Describer:
    """One session's view of its database. `query` runs a statement unseen in that session."""

    def __init__(self, query: Ask) -> None:
        self._ask = query
        self._knowledge = Knowledge()
        self._described: dict[tuple[str, FieldMasks, bool], _Described] = {}
        # A script does not hold the values of its constants, so statements that differ only in them share one.
        self._followed: dict[tuple[ir.Script, FieldMasks, bool], tuple[Lineage, Reading]] = {}
        self._models: dict[tuple[bytes, ...], _Model] = {}
        self._prepared: dict[str, Statement] = {}
        self._portals: dict[str, Analysis] = {}
        self._unchecked = False

    def split(self, sql: bytes) -> list[Statement]:
        """As `split`, without parsing what follows a known pattern."""
        text = sql.decode(errors="replace")
        if len(sql) > _CACHED_LENGTH or "\ufffd" in text:
            return split(text)
        pieces = patterns.cut(sql)
        model = self._models.get(patterns.outline(pieces))
        if model and model.pattern.fits(pieces):
            first = model.described.statement
            return [
                fast_replace(first, text=sql[first.origin : len(sql) - model.after].decode(), pieces=pieces, like=model)
            ]
        found = split(text)
        return [fast_replace(found[0], pieces=pieces)] if len(found) == 1 else found

    async def describe(self, statement: Statement, fields: FieldMasks, *, requires_analysis: bool) -> Analysis:
        if self._unchecked:
            # The last statement was refused, perhaps for something that is no longer so.
            self._forget()
        analysis = await self._describe(statement, fields, requires_analysis)
        self._unchecked = self.needs_check(analysis)
        if isinstance(analysis, _Described) and analysis.reading and analysis.reading.hides:
            # A statement that was prepared while the hidden relation was in view would go on using that one.
            await self._ask("DISCARD PLANS")
        if _redefines(statement, analysis):
            self._forget()
        return analysis

    async def _describe(self, statement: Statement, fields: FieldMasks, requires_analysis: bool) -> Analysis:
        if isinstance(model := statement.like, _Model) and statement.pieces:
            current = self._models.get(patterns.outline(statement.pieces)) is model
            if current and requires_analysis and (model.described.fields is fields or model.described.fields == fields):
                return _variant(model, statement, statement.pieces, fields)
            statement = fast_replace(split(b"".join(statement.pieces).decode())[0], pieces=statement.pieces)
        key = statement.text, fields, requires_analysis
        if known := self._described.get(key):
            return known
        if statement.error:
            # The parser's message quotes the text at which it stopped.
            why = statement.error.partition(" at or near")[0] if starring(statement.text, fields) else statement.error
            return _not_understood(statement, fields, f"it cannot be parsed: {why}")
        kind, body = opened(statement.tree)
        if kind == "FetchStmt":
            return self._fetch(statement, body, fields, requires_analysis)
        name = statements.executed(statement.tree)
        planned = kind in statements.QUERIES or kind in _LOCKING_LATE
        small = len(statement.text) <= _CACHED_LENGTH
        try:
            script = statements.script(statement.tree, _prepared_tree(self._prepared.get(name or "")))
            followed = self._followed.get((script, fields, requires_analysis)) if planned and small else None
        except RecursionError:
            return _not_understood(statement, fields, "it is too deeply nested to follow")
        lineage, reading = followed or await self._follow(script, fields, requires_analysis, planned)
        described = _analysis(statement, lineage, fields)
        described = replace(
            described, fields=fields if requires_analysis else None, reading=reading if planned else None
        )
        if prepared := self._prepared.get(name or ""):
            # A name says nothing to an approver or an auditor, and could stand for something else the next time.
            text = unfollowed_text(prepared, fields)
            described = replace(described, action=replace(described.action, arguments=(text,), exact=(prepared.text,)))
        if kind in _LOCKING_LATE and reading.missing and fields.masked:
            described = replace(described, columns=None, sensitive=True)
        if lookups.STALE in reading.basis.values():
            # It says nothing of what the new state is, so it cannot be compared with a later one.
            self._forget()
        elif small and (planned or not reading.basis):
            if planned and not followed:
                _keep(self._followed, (script, fields, requires_analysis), (lineage, reading))
            if name is None:
                _keep(self._described, key, described)
            if requires_analysis and kind in statements.QUERIES and not (lineage.doubt or lineage.leak):
                self._keep_model(described, lineage)
        return described

    def _keep_model(self, described: _Described, lineage: Lineage) -> None:
        statement = described.statement
        if pieces := statement.pieces:
            pattern = patterns.Pattern.of(pieces, set(unread_constants(statement.tree)))
            after = sum(map(len, pieces)) - statement.origin - len(statement.text.encode())
            _keep(self._models, patterns.outline(pieces), _Model(pattern, lineage, described, after))

    async def _follow(
        self, script: ir.Script, fields: FieldMasks, requires_analysis: bool, planned: bool
    ) -> tuple[Lineage, Reading]:
        if self._knowledge.full:
            self._forget()
        knowledge = self._knowledge if planned else Knowledge()
        for _ in range(_MAX_ROUNDS):
            reading = Reading(knowledge if requires_analysis else None, fields.harmless)
            lineage = follow(script, reading, fields)
            if not reading.wanted and not reading.cascades:
                if lineage.doubt and requires_analysis and not reading.met_own:
                    # Operators and casts for the database's own types cannot apply where no such type is in play.
                    lineage = follow(script, Reading(knowledge, fields.harmless, own_types=False), fields)
                return lineage, reading
            if not await knowledge.learn(self._ask, reading.wanted, reading.cascades):
                self._forget()
                knowledge = self._knowledge if planned else Knowledge()
        return replace(lineage, columns=None, sensitive=True, doubt="the catalogue keeps changing"), reading

    def _fetch(self, statement: Statement, body: Node, fields: FieldMasks, requires_analysis: bool) -> Analysis:
        cursor = self._portals.get(body["portalname"])
        if not isinstance(cursor, _Described):
            return _not_understood(statement, fields, f"no cursor named {body['portalname']} is known")
        if requires_analysis and cursor.fields != fields:
            return _not_understood(statement, fields, "the policy has changed since the cursor was opened; reopen it")
        action = replace(cursor.action, text=statement.text, command=statement.text, sought=())
        columns = () if body.get("ismove") else cursor.columns
        return _Described(action, columns, frozenset(), cursor.sensitive, statement, cursor.fields)

    def _forget(self) -> None:
        self._knowledge = Knowledge()
        self._described.clear()
        self._followed.clear()
        self._models.clear()

    def needs_check(self, analysis: Analysis) -> bool:
        return isinstance(analysis, _Described) and analysis.reading is not None and bool(analysis.reading.basis)

    async def still_holds(self, analysis: Analysis) -> bool:
        """Whether the catalogue is as the analysis assumed. If not, describe the statement and bind it again."""
        if not isinstance(analysis, _Described) or not analysis.reading or not analysis.reading.basis:
            return True
        reading, self._unchecked = analysis.reading, False
        holds = await reading.unchanged(self._ask)
        if holds and reading.views and opened(analysis.statement.tree)[0] in _LOCKING_LATE:
            # Only now is it safe to name them: one that had gone would be an error.
            await self._ask(lookups.holding(sorted(reading.views)))
            holds = await reading.unchanged(self._ask)
        if not holds:
            self._forget()
        return holds

    def remembers(self, analysis: Analysis) -> bool:
        return isinstance(analysis, _Described) and opened(analysis.statement.tree)[0] in _NAMING

    def ran(self, analysis: Analysis, ok: bool) -> None:
        if not ok or not isinstance(analysis, _Described):
            return
        kind, body = opened(analysis.statement.tree)
        if kind == "PrepareStmt":
            self._prepared[body["name"]] = analysis.statement
        elif kind == "DeclareCursorStmt" and analysis.cursor:
            cursor = analysis.cursor
            self._portals[body["portalname"]] = replace(analysis, columns=cursor.columns, cursor=None)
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

    def named(
        self, kind: Literal["statement", "portal"], name: str, statement: Statement | None, analysis: Analysis | None
    ) -> None:
        """The protocol's statements and portals share their names with PREPARE and DECLARE. None forgets one."""
        # The server keeps only so much of a name.
        name = name.encode(errors="replace")[:63].decode(errors="replace")
        if kind == "statement":
            self._prepared.pop(name, None)
            if statement is not None:
                self._prepared[name] = statement
        else:
            self._portals.pop(name, None)
            if analysis is not None:
                self._portals[name] = analysis


def _keep(cache: dict[K, V], key: K, value: V) -> None:
    if len(cache) >= _CACHED_STATEMENTS:
        del cache[next(iter(cache))]
    cache[key] = value


def _prepared_tree(statement: Statement | None) -> Node | None:
    if statement is None or statement.error:
        return None
    return statement.tree if opened(statement.tree)[0] in (*statements.QUERIES, "PrepareStmt") else None


def _redefines(statement: Statement, analysis: Analysis) -> bool:
    """Spares the next statement being judged by old knowledge, only to be judged again after the check."""
    if body := statement.tree.get("VariableSetStmt"):
        return body.get("name", "").lower() in ("search_path", "role", "session_authorization")
    return not analysis.action.reads and any(pair.verb in ("create", "alter", "drop") for pair in analysis.action.pairs)


def unfollowed_text(statement: Statement, fields: FieldMasks) -> str:
    """As it may be logged when it is not known what its literals are for."""
    is_secret = any(map(_SECRET.fullmatch, statement.tree))
    return tokens.starred(statement.text, None if starring(statement.text, fields) else (), strings=is_secret)


def _not_understood(statement: Statement, fields: FieldMasks, why: str) -> Analysis:
    everything = starring(statement.text, fields)
    action = Action((), unfollowed_text(statement, fields), statement.text, understood=False, doubt=why)
    literals = partial(_literals, statement, int)
    return Analysis(action, None, None if everything else frozenset(), True, stored=(ANYTHING,), literals=literals)


def _variant(model: _Model, statement: Statement, pieces: list[bytes], fields: FieldMasks) -> _Described:
    known = model.described
    if pieces == model.pattern.pieces:
        return known
    if model.lineage.hidden or model.lineage.sought or model.lineage.stored or model.lineage.reaches:
        described = _analysis(statement, model.lineage, fields, model.pattern.mover(pieces))
        return fast_replace(described, fields=known.fields, reading=known.reading)
    return fast_replace(
        known, action=fast_replace(known.action, text=statement.text, command=statement.text), statement=statement
    )


def _literals(statement: Statement, moved: Callable[[int], int], places: Collection[int] | None) -> dict[int, str]:
    if places is None:
        # Only a statement that is understood shares its reading, and so has places that have moved.
        return {at + statement.origin: value for at, value in tokens.literals(statement.text, None).items()}
    theirs = {moved(place) - statement.origin: place for place in places}
    return {theirs[at]: value for at, value in tokens.literals(statement.text, theirs).items()} if places else {}


def _analysis(
    statement: Statement, lineage: Lineage, fields: FieldMasks, moved: Callable[[int], int] = int
) -> _Described:
    """`moved` is for a lineage whose places are those of another text."""
    kind = opened(statement.tree)[0]
    everything = bool((lineage.doubt or lineage.leak) and starring(statement.text, fields))
    places = None if everything else {moved(place) - statement.origin for place in hidden_places(lineage)}
    text = tokens.starred(statement.text, places, strings=bool(_SECRET.fullmatch(kind)))
    if kind == "PrepareStmt":
        # It does nothing yet, and its effects are weighed at each EXECUTE.
        stored = tuple(each for each in lineage.stored if each.write.how in ("update", "insert", "add"))
        lineage = replace(lineage, pairs=(), touches=frozenset(), stored=stored, reaches=())
    analysis = conclude(lineage, text, statement.text, partial(_literals, statement, moved), everything=everything)
    described = _Described(**vars(analysis), statement=statement)
    if kind in ("DeclareCursorStmt", "PrepareStmt"):
        return replace(described, columns=(), cursor=described)
    return replace(described, columns=None) if kind == "VariableShowStmt" else described
