"""The extended protocol's messages, as a client sends them or as a simple query is turned into them."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial

from protocols.contract import Code, Malformed, Refused, Session
from protocols.postgres import fast_path, wire
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.binder import PreparedStatement, StatementBinder
from protocols.postgres.copy_in import copy_in
from protocols.postgres.describe import NameKind
from protocols.postgres.execution import Execution, Portal
from protocols.postgres.names import (
    NameTable,
    drops_prepared,
    fixes_snapshot,
    is_settled_when_bound,
    taken_by,
)
from protocols.postgres.pending import Attempt, PendingRequest, PendingRequests, Skipped
from protocols.transport.pacing import LARGE, offload, offload_if_slow

_KINDS: dict[bytes, NameKind] = {b"S": "statement", b"P": "portal"}


class ExtendedRequests:
    """The sender of one session's Parse, Bind, Execute and Close messages, and the keeper of the names in them."""

    def __init__(
        self,
        session: Session,
        pending: PendingRequests,
        binder: StatementBinder,
        client: wire.MessageStream,
        read_next: Callable[[], Awaitable[bytes]],
    ) -> None:
        """`read_next` gives the client's next message, for the data of a COPY."""
        self.prepared: NameTable[PreparedStatement] = NameTable(pending)
        self.portals: NameTable[Portal] = NameTable(pending)
        # Changes to the names of statements and portals, which the describer is told once the server agrees.
        self.unreported: deque[tuple[PendingRequest, bytes, bytes, Statement | None, Execution | None]] = deque()
        self._session = session
        self._pending = pending
        self._binder = binder
        self._describer = binder.describer
        self._client = client
        self._next = read_next

    async def split(self, sql: bytes) -> list[Statement]:
        return await offload_if_slow(partial(self._describer.split, sql), len(sql))

    async def call(self, message: bytes) -> None:
        name = self._binder.internal.name + b"_call"
        if (call := fast_path.read_call(message, name)) is None:
            raise self._session.refuse(Code.UNSUPPORTED, "fast-path calls are carried only for large objects; use SQL")
        for kind in _KINDS:
            self._pending.send(wire.close(kind, name), PendingRequest(b"C", hidden=True))
        [statement], parsed = self._describer.split(call.sql), PendingRequest(b"P", hidden=True)
        await self.prepare(PreparedStatement(name, call.parse, statement, call.types, parsed))
        await self.bind(call.bind, PendingRequest(b"B", hidden=True))
        await self.execute(wire.execute(name), name, PendingRequest(b"E", for_function_call=True))

    def check_encoding(self, sql: bytes) -> None:
        if self._session.view.requires_analysis and not is_utf8(sql):
            raise self._session.refuse(Code.ENCODING, "the statement is not valid UTF-8")

    async def parse(self, message: bytes, name: bytes, sql: bytes, types: tuple[int, ...]) -> None:
        self.check_encoding(sql)
        statements = await self.split(sql)
        if len(statements) > 1:
            raise Refused(Code.UNSUPPORTED, "syntax error: cannot insert multiple commands into a prepared statement")
        statement = statements[0] if statements else None
        await self.prepare(PreparedStatement(name, message, statement, types, PendingRequest(b"P")))

    async def prepare(self, prepared: PreparedStatement) -> None:
        self._pending.attempt = self._binder.resumed or (Attempt(prepared.statement) if prepared.statement else None)
        guard, is_guarded = self._binder.read_only, False
        if prepared.statement:
            await self.report_names(wait=prepared.parsed.for_simple_query and _uses_names(prepared.statement))
            is_guarded = await self._binder.before_parse(prepared)
        async with guard.around() if is_guarded else nullcontext():
            prepared.parsed_after = guard.runs
            self._pending.send(prepared.message, prepared.parsed)
            self.prepared.set(prepared.name, prepared, prepared.parsed, len(prepared.message))
            if prepared.name:
                self.unreported.append((prepared.parsed, b"S", prepared.name, prepared.statement, None))

    async def bind(self, message: bytes, entry: PendingRequest) -> None:
        bind, pending = await offload(len(message), wire.read_bind, message), self._pending
        prepared = await self.prepared.get(bind.statement)
        if pending.failed:
            raise Skipped
        if prepared is None:
            raise self._unknown(b"S", bind.statement)
        execution, entry.closes, parsing = None, self.in_portal(bind.portal), prepared.parsed.attempt
        if prepared.statement:
            is_first = parsing and not parsing.begun and prepared.parsed.batch == pending.batch
            pending.attempt = self._binder.resumed or (parsing if is_first else Attempt(prepared.statement))
            await self.report_names(wait=_uses_names(prepared.statement))
            execution = await self._binder.bind(message, bind, prepared, entry)
            described = PendingRequest(
                b"D", hidden=not entry.for_simple_query, for_simple_query=True, executions=[execution]
            )
            pending.send(wire.message(b"D", b"P", bind.portal, b"\0"), described)
        else:
            pending.send(message, entry)
            self._binder.bound_in = pending.batch
        self.portals.set(bind.portal, Portal(execution, self._binder.executed), entry)
        if bind.portal:
            # FETCH could run the portal at any later time, so it may do so only if Bind resolved the names.
            known = execution if execution and is_settled_when_bound(execution.statement) else None
            self.unreported.append((entry, b"P", bind.portal, prepared.statement if known else None, known))

    async def execute(self, message: bytes, name: bytes, entry: PendingRequest) -> None:
        portal, pending = await self.portals.get(name), self._pending
        if pending.failed:
            raise Skipped
        if portal is None:
            raise self._unknown(b"P", name)
        execution = portal.execution
        if execution is None:
            pending.send(message, entry)
            return
        if execution.finished and not execution.started:
            raise self._unknown(b"P", name)
        statement = execution.statement
        late = not execution.sent and portal.after != self._binder.executed and self._session.view.requires_analysis
        if late and not is_settled_when_bound(statement):
            pending.finish(execution)
            raise self._session.refuse(
                Code.UNSUPPORTED, "another statement ran since this one was bound; bind it again"
            )
        has_waited = execution.analysis.calls_routines and portal.after + execution.sent != self._binder.executed
        if has_waited and not execution.finished and not await self._binder.describer.is_current(execution.analysis):
            pending.finish(execution)
            raise self._session.refuse(Code.CHANGING, "what its routines read has changed since it was bound")
        is_guarded = self._binder.needs_guard(execution, by_name=bool(name) and (late or execution.sent))
        self._binder.executed += not execution.sent
        execution.sent = True
        entry.executions.append(execution)
        if drops_prepared(statement) or not execution.analysis.action.understood:
            self._binder.internal.forget()
        if taken := taken_by(statement):
            (self.prepared if taken[0] == "statement" else self.portals).drop(taken[1])
        pending.keeps_snapshot |= fixes_snapshot(statement)
        execution.undoable = self._binder.is_undoable(execution)
        if is_guarded:
            await self._execute_read_only(message, entry, execution)
        else:
            pending.send(message, entry)
        self._binder.bound_in = pending.batch
        if statement.copy and statement.copy.inward:
            await copy_in(self._session, pending, self._client, self._next, entry, execution, statement.copy)
        elif execution.undoable:
            await pending.answer_to(entry)
            if execution.withheld and entry.succeeded:
                raise execution.refusal
        if execution.analysis.changes_names:
            await pending.answer_to(entry)
            await self.report_names(wait=True)
            if entry.succeeded:
                self._describer.ran(execution.analysis)

    async def _execute_read_only(self, message: bytes, entry: PendingRequest, execution: Execution) -> None:
        guard, pending = self._binder.read_only, self._pending
        has_block = "CallStmt" in execution.statement.tree and await guard.begin_block()
        execution.unchecked = True
        try:
            async with guard.around(execution):
                pending.send(message, entry)
        except (Refused, Skipped):
            if has_block:
                await guard.end_block(keep=False)
            raise
        finally:
            execution.unchecked = False
        if execution.is_over:
            pending.done(execution)
        if has_block:
            await guard.end_block(keep=True)

    def in_portal(self, name: bytes) -> Execution | None:
        portal = self.portals.latest(name)
        return portal.execution if portal else None

    def _unknown(self, kind: bytes, name: bytes) -> Refused:
        """Refuses an unknown name. If the server does not know it either, the server's own error comes instead."""
        self._pending.send(wire.message(b"D", kind, name, b"\0"), PendingRequest(b"D", hidden=True))
        what, shown = _KINDS[kind], name.decode(errors="replace")
        return Refused(Code(f"no-{what}"), f'the {what} "{shown}" was not made by the protocol; use SQL to run it')

    async def close(self, message: bytes, kind: bytes, name: bytes) -> None:
        if kind not in _KINDS:
            raise Malformed("a Close names neither a statement nor a portal")
        if name.startswith(self._binder.internal.name):
            self._binder.internal.forget()
        entry = PendingRequest(b"C", closes=self.in_portal(name) if kind == b"P" else None)
        self._pending.send(message, entry)
        (self.prepared if kind == b"S" else self.portals).set(name, None, entry)
        self.unreported.append((entry, kind, name, None, None))

    async def report_names(self, *, wait: bool) -> None:
        while self.unreported and (wait or self.unreported[0][0].succeeded is not None):
            entry, kind, name, statement, execution = self.unreported.popleft()
            await self._pending.answer_to(entry)
            if entry.succeeded:
                text = name[:63].decode(errors="ignore")
                self._describer.named(_KINDS[kind], text, statement, execution.analysis if execution else None)


def is_utf8(sql: bytes) -> bool:
    return sql.isascii() or sql.decode(errors="replace").encode() == sql


def _uses_names(statement: Statement) -> bool:
    if len(statement.text) > LARGE:
        return True
    lowered = statement.text.lower()
    return any(word in lowered for word in ("execute", "fetch", "move", "current"))
