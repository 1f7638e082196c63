from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

from protocols.contract import Code, Malformed, Refused, Session, Waiter
from protocols.postgres import fast_path, notices, wire
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.binder import PreparedStatement, StatementBinder
from protocols.postgres.copy_in import copy_in
from protocols.postgres.describe import NameKind
from protocols.postgres.detecting import is_plain, moves_rows
from protocols.postgres.execution import Execution, Portal
from protocols.postgres.flights import Flights
from protocols.postgres.names import (
    NameTable,
    controls_transaction,
    drops_prepared,
    fixes_snapshot,
    is_settled_when_bound,
    taken_by,
)
from protocols.postgres.pending import Attempt, PendingRequest, PendingRequests, Skipped
from protocols.sql.detection.detector import ColumnDetector
from protocols.transport.pacing import LARGE, Pacer, offload, offload_if_slow
from protocols.transport.tasks import first

_KINDS: dict[bytes, NameKind] = {b"S": "statement", b"P": "portal"}
# A pipeline waits for the server rather than get further ahead of it than this many requests.
_MOST_UNANSWERED = 1000


class RequestForwarder:
    """The client-to-server half of a session. A statement passes the gate when it is bound, and nothing runs before.

    Messages that need no change go on byte for byte, and none waits for a reply unless a look-up needs one. A simple
    query that must be checked once its locks are held, or whose statements depend on each other, is sent in the
    extended protocol, one statement after another in one batch.
    """

    def __init__(
        self,
        session: Session,
        pending: PendingRequests,
        client: wire.MessageStream,
        waiter: Waiter,
        detector: ColumnDetector,
    ) -> None:
        self._session = session
        self._pending = pending
        self._client = client
        self._binder = StatementBinder(session, pending, waiter, detector)
        self._describer = self._binder.describer
        self._prepared: NameTable[PreparedStatement] = NameTable(pending)
        self._portals: NameTable[Portal] = NameTable(pending)
        self.flights = Flights(session, pending, self._binder, client, self._prepared, self._portals)
        self._pacer = Pacer()
        # Changes to the names of statements and portals, which the describer is told once the server agrees.
        self._unreported: deque[tuple[PendingRequest, bytes, bytes, Statement | None, Execution | None]] = deque()

    async def run(self, leaving: Callable[[], None]) -> None:
        """Runs until the client sends Terminate. `leaving` is called before the server gets that, and hangs up."""
        await first(self._forward(leaving), self.flights.retry(self._dispatch))

    async def _forward(self, leaving: Callable[[], None]) -> None:
        while True:
            message = await self._next()
            if self.flights.unsettled:
                await self.flights.settle()
            if message[:1] == b"X":
                break
            await self._dispatch(message)
        leaving()
        self._pending.send(message)
        await self._pending.flush()

    async def _dispatch(self, message: bytes) -> None:
        if message[:1] == b"S":
            self._pending.send(message, PendingRequest(b"S"))
        elif not self._pending.failed:
            self._session.set_busy(True)
            await self._handle(message)
            self._session.set_busy(False)

    async def _next(self) -> bytes:
        if not self._client.ready:
            await self._pending.flush()
            self._session.touch()
            if self._unreported:
                await self._report_names(wait=False)
            await self._client.fill()
            self._pacer.restart()
        elif self._pacer.is_due():
            await self._pause()
        return self._client.ready.popleft()

    async def _pause(self) -> None:
        pending = self._pending
        await pending.flush()
        if len(pending.waiting) > _MOST_UNANSWERED:
            await pending.answer_to(pending.waiting[-_MOST_UNANSWERED // 2])
        await self._pacer.pause()

    async def _split(self, sql: bytes) -> list[Statement]:
        return await offload_if_slow(partial(self._describer.split, sql), len(sql))

    async def _handle(self, message: bytes) -> None:
        kind, pending = message[:1], self._pending
        if kind in b"QF" and pending.waiting and pending.waiting[-1].batch == pending.batch:
            # Inside an unfinished batch, whether the server will even look at this depends on how that went.
            await pending.answer_to(pending.waiting[-1])
            if pending.failed:
                return
        in_block = False
        try:
            if kind in b"QPB" and await self.flights.send(message):
                return
            body = wire.BodyReader(message)
            if kind == b"Q":
                sql = body.string()
                body.end()
                statements = await self._split(sql)
                view = self._session.view
                in_turn = await offload(len(sql), _must_take_turns, sql, statements, view.fields.judge is not None)
                if not (view.requires_analysis or in_turn or self._binder.resumed):
                    await self._forward_query(message, statements)
                    return
                in_block = await self._begin_block(statements)
                await self._one_by_one(sql, statements)
            elif kind == b"P":
                await self._parse(message, *wire.read_parse(message))
            elif kind == b"B":
                await self._bind(message, PendingRequest(b"B"))
            elif kind == b"E":
                name, _ = body.string(), body.number(4)
                await self._execute(message, name, PendingRequest(b"E"))
            elif kind == b"C":
                await self._close(message, body.take(1), body.string())
            elif kind in b"DH":
                pending.send(message, PendingRequest(kind) if kind == b"D" else None)
            elif kind == b"F":
                await self._call(message)
            elif kind not in b"dcf":  # what is left of a COPY that failed, which the server ignores too
                raise Malformed(f"unknown message type {kind!r}")
        except Skipped:
            pass
        except Refused as refusal:
            if refusal.code == Code.ENDED:
                raise
            await self._refuse(refusal)
        pending.attempt = None
        if in_block:
            # After an error, COMMIT rolls back.
            pending.send(wire.SYNC, PendingRequest(b"S", for_simple_query=True))
            self._binder.internal.run("commit")
        if kind in b"QF":
            pending.send(wire.SYNC, PendingRequest(b"S"))

    async def _refuse(self, refusal: Refused) -> None:
        """The server is made to fail too, so that the transaction is left just as its own error would leave it."""
        entry = PendingRequest(b"P", refusal=notices.refused(refusal))
        self._pending.send(wire.parse(b"bastion_refusal", b"refused by the bastion"), entry)
        await self._pending.answer_to(entry)

    async def _forward_query(self, message: bytes, statements: list[Statement]) -> None:
        entry = PendingRequest(b"Q", closes=self._in_portal(b""))
        try:
            for statement in statements:
                # A look-up fails where the statement would, as in an aborted transaction, and is logged as that.
                self._pending.attempt = Attempt(statement)
                if self._pacer.is_due():
                    await self._pacer.pause()
                entry.executions.append(await self._binder.permit(statement))
        except (Refused, Skipped):
            self._pending.settle(entry, False)
            raise
        finally:
            self._pending.attempt = None
        self._binder.internal.forget()
        self._pending.send(message, entry)

    async def _begin_block(self, statements: list[Statement]) -> bool:
        """The server runs a query of several statements as a transaction block, in which LOCK and DECLARE work and
        nothing can commit by itself. A batch is not such a block, so this opens one, and returns whether it did."""
        pending = self._pending
        if len(statements) < 2 or await offload(len(statements), _controls_transaction, statements):
            return False
        if pending.waiting:
            await pending.answer_to(pending.waiting[-1])
        if not pending.idle or self._binder.bound_in == pending.batch:
            return False
        self._binder.internal.run("begin")
        # A look-up must not end the batch, by which the guard knows of the block.
        self._binder.bound_in = self._binder.read_only.batch_in_block = pending.batch
        return True

    async def _one_by_one(self, sql: bytes, statements: list[Statement]) -> None:
        self._check_encoding(sql)
        several = len(statements) > 1
        each: Sequence[Statement | None] = statements or (None,)
        for statement in each:
            text, offset = (statement.text.encode(), statement.offset) if statement and several else (sql, 0)
            last = statement is each[-1]
            if several and self._pacer.is_due():
                await self._pause()
            if statement and statement.is_outline:
                [statement] = await self._split(text)
            parsed = PendingRequest(b"P", hidden=bool(self._binder.resumed), for_simple_query=True, offset=offset)
            await self._prepare(PreparedStatement(b"", wire.parse(b"", text), statement, (), parsed))
            await self._bind(wire.BARE_BIND, PendingRequest(b"B", for_simple_query=True, offset=offset))
            await self._execute(
                wire.execute(b""), b"", PendingRequest(b"E", for_simple_query=True, last=last, offset=offset)
            )

    async def _call(self, message: bytes) -> None:
        name = self._binder.internal.name + b"_call"
        if (call := fast_path.read_call(message, name)) is None:
            raise self._session.refuse(Code.UNSUPPORTED, "fast-path calls are carried only for large objects; use SQL")
        for kind in _KINDS:
            self._pending.send(wire.close(kind, name), PendingRequest(b"C", hidden=True))
        [statement], parsed = self._describer.split(call.sql), PendingRequest(b"P", hidden=True)
        await self._prepare(PreparedStatement(name, call.parse, statement, call.types, parsed))
        await self._bind(call.bind, PendingRequest(b"B", hidden=True))
        await self._execute(wire.execute(name), name, PendingRequest(b"E", for_function_call=True))

    def _check_encoding(self, sql: bytes) -> None:
        if self._session.view.requires_analysis and not _is_utf8(sql):
            raise self._session.refuse(Code.ENCODING, "the statement is not valid UTF-8")

    async def _parse(self, message: bytes, name: bytes, sql: bytes, types: tuple[int, ...]) -> None:
        self._check_encoding(sql)
        statements = await self._split(sql)
        if len(statements) > 1:
            raise Refused(Code.UNSUPPORTED, "syntax error: cannot insert multiple commands into a prepared statement")
        statement = statements[0] if statements else None
        await self._prepare(PreparedStatement(name, message, statement, types, PendingRequest(b"P")))

    async def _prepare(self, prepared: PreparedStatement) -> None:
        self._pending.attempt = self._binder.resumed or (Attempt(prepared.statement) if prepared.statement else None)
        guard, is_guarded = self._binder.read_only, False
        if prepared.statement:
            await self._report_names(wait=prepared.parsed.for_simple_query and _uses_names(prepared.statement))
            is_guarded = await self._binder.before_parse(prepared)
        async with guard.around() if is_guarded else nullcontext():
            prepared.parsed_after = guard.runs
            self._pending.send(prepared.message, prepared.parsed)
            self._prepared.set(prepared.name, prepared, prepared.parsed, len(prepared.message))
            if prepared.name:
                self._unreported.append((prepared.parsed, b"S", prepared.name, prepared.statement, None))

    async def _bind(self, message: bytes, entry: PendingRequest) -> None:
        bind, pending = await offload(len(message), wire.read_bind, message), self._pending
        prepared = await self._prepared.get(bind.statement)
        if pending.failed:
            raise Skipped
        if prepared is None:
            raise self._unknown(b"S", bind.statement)
        execution, entry.closes, parsing = None, self._in_portal(bind.portal), prepared.parsed.attempt
        if prepared.statement:
            is_first = parsing and not parsing.begun and prepared.parsed.batch == pending.batch
            pending.attempt = self._binder.resumed or (parsing if is_first else Attempt(prepared.statement))
            await self._report_names(wait=_uses_names(prepared.statement))
            execution = await self._binder.bind(message, bind, prepared, entry)
            described = PendingRequest(
                b"D", hidden=not entry.for_simple_query, for_simple_query=True, executions=[execution]
            )
            pending.send(wire.message(b"D", b"P", bind.portal, b"\0"), described)
        else:
            pending.send(message, entry)
            self._binder.bound_in = pending.batch
        self._portals.set(bind.portal, Portal(execution, self._binder.executed), entry)
        if bind.portal:
            # FETCH could run the portal at any later time, so it may do so only if Bind resolved the names.
            known = execution if execution and is_settled_when_bound(execution.statement) else None
            self._unreported.append((entry, b"P", bind.portal, prepared.statement if known else None, known))

    async def _execute(self, message: bytes, name: bytes, entry: PendingRequest) -> None:
        portal, pending = await self._portals.get(name), self._pending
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
            (self._prepared if taken[0] == "statement" else self._portals).drop(taken[1])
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
            await self._report_names(wait=True)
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

    def _in_portal(self, name: bytes) -> Execution | None:
        portal = self._portals.latest(name)
        return portal.execution if portal else None

    def _unknown(self, kind: bytes, name: bytes) -> Refused:
        """Refuses an unknown name. If the server does not know it either, the server's own error comes instead."""
        self._pending.send(wire.message(b"D", kind, name, b"\0"), PendingRequest(b"D", hidden=True))
        what, shown = _KINDS[kind], name.decode(errors="replace")
        return Refused(Code(f"no-{what}"), f'the {what} "{shown}" was not made by the protocol; use SQL to run it')

    async def _close(self, message: bytes, kind: bytes, name: bytes) -> None:
        if kind not in _KINDS:
            raise Malformed("a Close names neither a statement nor a portal")
        if name.startswith(self._binder.internal.name):
            self._binder.internal.forget()
        entry = PendingRequest(b"C", closes=self._in_portal(name) if kind == b"P" else None)
        self._pending.send(message, entry)
        (self._prepared if kind == b"S" else self._portals).set(name, None, entry)
        self._unreported.append((entry, kind, name, None, None))

    async def _report_names(self, *, wait: bool) -> None:
        while self._unreported and (wait or self._unreported[0][0].succeeded is not None):
            entry, kind, name, statement, execution = self._unreported.popleft()
            await self._pending.answer_to(entry)
            if entry.succeeded:
                text = name[:63].decode(errors="ignore")
                self._describer.named(_KINDS[kind], text, statement, execution.analysis if execution else None)


def _must_take_turns(sql: bytes, statements: list[Statement], detects: bool) -> bool:
    if any(_needs_answer(each) or each.is_outline for each in statements):
        return True
    return detects and _depend(sql, statements)


def _controls_transaction(statements: list[Statement]) -> bool:
    return any(map(controls_transaction, statements))


def _is_utf8(sql: bytes) -> bool:
    return sql.isascii() or sql.decode(errors="replace").encode() == sql


def _needs_answer(statement: Statement) -> bool:
    """Whether the next step depends on how this statement went."""
    return bool(statement.copy and statement.copy.inward) or bool(taken_by(statement))


def _depend(sql: bytes, statements: list[Statement]) -> bool:
    """Whether what a query's names mean may depend on an earlier statement of it, so that they must run in turn."""
    changing = next((place for place, each in enumerate(statements) if not is_plain(each)), len(statements))
    later = statements[changing + 1 :]
    return any(map(moves_rows, later)) and _is_utf8(sql)


def _uses_names(statement: Statement) -> bool:
    if len(statement.text) > LARGE:
        return True
    lowered = statement.text.lower()
    return any(word in lowered for word in ("execute", "fetch", "move", "current"))
