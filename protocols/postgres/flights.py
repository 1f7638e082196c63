"""A statement that has a plan goes to the server in one flight, with the check of the catalogue ahead of its Execute.

The check makes the server fail if the catalogue may have changed, so the Execute is skipped. That failure must undo
nothing of the client's. So the statement must be alone in its batch, with nothing unanswered before it, and in a
transaction block the check gets a savepoint of its own. Nothing more is sent until the check has been answered. After
a failure, which the client never sees, the statement is sent again in the ordinary way, under the same permit.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from protocols.contract import Session
from protocols.postgres import wire
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.binder import PreparedStatement, StatementBinder
from protocols.postgres.execution import Execution, Portal
from protocols.postgres.names import NameTable
from protocols.postgres.pending import CHECK, Attempt, PendingRequest, PendingRequests
from protocols.postgres.statement_analysis import StatementAnalysis
from protocols.transport.pacing import LARGE

_DESCRIBE = wire.message(b"D", b"P\0")
_EXECUTE = wire.execute(b"")
_BOUND = wire.message(b"2")
_QUERY, _PARSE, _BIND = b"QPB"


@dataclass(slots=True)
class _Flight:
    """A statement that has a permit, and whose check has not been seen to pass."""

    # What the client sent, apart from a Parse.
    messages: Sequence[bytes]
    attempt: Attempt
    # These are None if it could not be sent.
    check: PendingRequest | None = None
    sync: PendingRequest | None = None
    # It is done when the statement has been sent again.
    retried: asyncio.Future[None] | None = None


class FlightSender:
    """The sender of one session's statements that need only one flight."""

    def __init__(
        self,
        session: Session,
        pending: PendingRequests,
        binder: StatementBinder,
        client: wire.MessageStream,
        prepared: NameTable[PreparedStatement],
        portals: NameTable[Portal],
    ) -> None:
        self._session = session
        self._pending = pending
        self._binder = binder
        self._ready = client.ready
        self._prepared = prepared
        self._portals = portals
        self._savepoint = f"SAVEPOINT {binder.internal.name.decode()}"
        self._release = f"RELEASE {self._savepoint}"
        self._latest: _Flight | None = None
        self._to_retry: asyncio.Queue[_Flight] = asyncio.Queue()
        pending.on_outdated = self._retry_later

    @property
    def is_settled(self) -> bool:
        """Whether the client's next message may be handled. If not, await `settle` first."""
        flight = self._latest
        return flight is None or bool(flight.check and flight.check.succeeded)

    async def settle(self) -> None:
        if flight := self._latest:
            if flight.check:
                await self._pending.answer_to(flight.check)
            if flight.retried:
                await flight.retried
            self._latest = None

    async def send(self, message: bytes) -> bool:
        """Sends the whole batch that this message begins, if it can, and returns whether it did. Raises Refused."""
        pending, binder, kind = self._pending, self._binder, message[0]
        if pending.waiting or binder.bound_in == pending.batch or binder.resumed or pending.keeps_snapshot:
            return False
        if len(message) > LARGE:
            return False
        if kind == _QUERY:
            return await self._send_query(message)
        rest = list(islice(self._ready, 4))
        messages = _one_execution(rest if kind == _PARSE else [message, *rest])
        return bool(messages) and await self._send_extended(message, messages)

    async def _send_query(self, message: bytes) -> bool:
        pending, sql = self._pending, message[5:-1]
        statement = None if message[-1] else self._binder.describer.recognise(sql)
        if not (statement and (analysis := await self._planned(statement))):
            return False
        pending.attempt = attempt = Attempt(statement)
        pending.send(wire.parse(b"", sql), PendingRequest(b"P", for_simple_query=True))
        self._prepared.drop(b"")
        execution = await self._binder.permit(statement, (), analysis, fetched=False)
        self._latest = flight = _Flight((message,), attempt)
        if self._send_checked(flight, wire.BARE_BIND, execution, None):
            pending.send(_DESCRIBE, PendingRequest(b"D", for_simple_query=True, executions=[execution]))
            self._finish(flight, _EXECUTE, PendingRequest(b"E", for_simple_query=True, last=True), execution)
        return True

    async def _send_extended(self, first: bytes, messages: list[bytes]) -> bool:
        pending, bind = self._pending, wire.read_bind(messages[0])
        if first[0] == _PARSE:
            name, sql, types = wire.read_parse(first)
            statement = None if name or bind.statement else self._binder.describer.recognise(sql)
            if not (statement and (analysis := await self._planned(statement))):
                return False
            prepared = PreparedStatement(b"", first, statement, types, PendingRequest(b"P"), analysis.meaning)
            prepared.checked, prepared.parsed_after = analysis, self._binder.read_only.runs
            pending.attempt = attempt = Attempt(statement)
            pending.send(first, prepared.parsed)
            self._prepared.set(b"", prepared, prepared.parsed, len(first))
        else:
            known = self._prepared.latest(bind.statement)
            if not (known and known.statement and known.checked and known.parsed.succeeded):
                return False
            prepared, statement, analysis = known, known.statement, known.checked
            if prepared.parsed_after != self._binder.read_only.runs or not await self._is_ready(analysis):
                return False
            pending.attempt = attempt = Attempt(statement)
        execution = await self._binder.permit(statement, prepared.values(bind), analysis, fetched=False)
        for _ in range(len(messages) - (first[0] == _BIND)):
            self._ready.popleft()
        self._latest = flight = _Flight(messages, attempt)
        if self._send_checked(flight, messages[0], execution, _BOUND):
            is_asked = messages[1] == _DESCRIBE
            pending.send(_DESCRIBE, PendingRequest(b"D", hidden=not is_asked, executions=[execution]))
            self._finish(flight, messages[-2], PendingRequest(b"E"), execution)
            if not pending.idle and flight.check:
                # Only a transaction block keeps the portal beyond the Sync.
                self._portals.set(b"", Portal(execution, self._binder.executed - 1), flight.check)
        return True

    async def _planned(self, statement: Statement) -> StatementAnalysis | None:
        analysis = self._binder.describer.planned(statement, self._session.view.fields)
        return analysis if analysis and await self._is_ready(analysis) else None

    async def _is_ready(self, analysis: StatementAnalysis) -> bool:
        plan, describer = analysis.plan, self._binder.describer
        if not (plan and plan.check and self._binder.internal.can_run(plan.check)):
            return False
        if analysis.detection and await describer.has_learnt_since(analysis.detection):
            return False
        return describer.reuses(plan, self._session.view.fields)

    def _send_checked(self, flight: _Flight, bind: bytes, execution: Execution, answer: bytes | None) -> bool:
        """Sends the Bind and the check, unless the permit has shown that the statement must go the ordinary way."""
        pending, binder, plan = self._pending, self._binder, execution.analysis.plan
        assert plan and plan.check
        binder.describer.unchecked = False
        if binder.is_undoable(execution):
            self._retry_later()
            return False
        replaced = self._portals.latest(b"")
        closes = replaced.execution if replaced else None
        self._portals.drop(b"")
        pending.send(bind, PendingRequest(b"B", hidden=True, executions=[execution], closes=closes))
        flight.check = PendingRequest(CHECK, hidden=True, instead=answer)
        if pending.idle:
            binder.internal.check(plan.check, flight.check, closing=False)
        else:
            binder.internal.run(self._savepoint, keep=True)
            binder.internal.check(plan.check, flight.check, closing=True)
            binder.internal.run(self._release, keep=True)
        return True

    def _finish(self, flight: _Flight, execute: bytes, entry: PendingRequest, execution: Execution) -> None:
        pending, binder = self._pending, self._binder
        binder.executed += 1
        execution.sent = True
        entry.executions.append(execution)
        pending.send(execute, entry)
        pending.attempt, flight.sync = None, PendingRequest(b"S")
        pending.send(wire.SYNC, flight.sync)

    def _retry_later(self) -> None:
        flight = self._latest
        assert flight and flight.attempt.execution
        # The end of the failed transaction must not end the execution.
        self._pending.open.discard(flight.attempt.execution)
        flight.retried = asyncio.get_running_loop().create_future()
        self._to_retry.put_nowait(flight)

    async def retry(self, handle: Callable[[bytes], Awaitable[None]]) -> None:
        """Runs for as long as the session does, and has `handle` send each statement whose check has failed."""
        pending, binder = self._pending, self._binder
        while flight := await self._to_retry.get():
            if flight.sync:
                # What has outdated one check has probably outdated the others, and each failure is in the server's log.
                binder.internal.distrust_checks()
                await pending.answer_to(flight.sync)
                if not pending.idle:
                    binder.internal.run(f"ROLLBACK TO {self._savepoint}")
                    binder.internal.run(self._release, keep=True)
                    pending.send(wire.close(b"P", b""), PendingRequest(b"C", hidden=True))
            with binder.resuming(flight.attempt):
                for message in flight.messages:
                    await handle(message)
            if pending.failed:
                # An error came before a simple query could be sent again, and its client waits for ReadyForQuery.
                await handle(wire.SYNC)
            await pending.flush()
            assert flight.retried
            flight.retried.set_result(None)


def _one_execution(messages: list[bytes]) -> list[bytes]:
    """Takes a Bind, perhaps a Describe, an Execute and a Sync, all for the unnamed portal, if the messages begin so."""
    count = 4 if len(messages) > 3 and messages[1] == _DESCRIBE else 3
    if len(messages) < count or messages[count - 1] != wire.SYNC:
        return []
    bind, execute = messages[0], messages[count - 2]
    is_bind = bind[0] == _BIND and bind[5:6] == b"\0" and len(bind) <= LARGE
    return messages[:count] if is_bind and execute[:6] == _EXECUTE[:6] else []
