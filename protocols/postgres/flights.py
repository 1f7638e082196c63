"""Sending a statement that has a plan in one flight, and sending it again if its check fails.

The check makes the server fail if the catalogue may have changed, so the Execute is skipped. That failure must undo
nothing of the client's. So the statement must be alone in its batch, with nothing unanswered before it, and in a
transaction block the check gets a savepoint of its own. Nothing more is sent until the check has been answered. After
a failure, which the client never sees, the statement is sent again in the ordinary way, under the same permit.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice

from protocols.contract import Refused, Session
from protocols.postgres import wire
from protocols.postgres.binder import PreparedStatement, StatementBinder
from protocols.postgres.execution import Portal
from protocols.postgres.flight import CHECKED, DESCRIBE, GUARDED, UNCHECKED, Flight, Flush
from protocols.postgres.names import NameTable
from protocols.postgres.pending import Attempt, PendingRequest, PendingRequests
from protocols.postgres.statement_analysis import NO_CHECK, EncodedCheck, StatementAnalysis, StatementPlan
from protocols.transport.pacing import LARGE

_EXECUTE = wire.execute(b"")
_QUERY, _PARSE, _BIND = b"QPB"


class Flights:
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
        # While there is one, the client's next message must wait for `settle`.
        self.unsettled: Flight | None = None
        self._check: EncodedCheck | None = None
        self._to_retry: asyncio.Queue[Flight] = asyncio.Queue()

    async def settle(self) -> None:
        if flight := self.unsettled:
            await self._pending.answer_to(flight.entry)
            if flight.check:
                await self._pending.answer_to(flight.check)
            if flight.retried:
                await flight.retried
            self.unsettled = None

    async def send(self, first: bytes) -> bool:
        """Sends the whole batch that this message begins, if it can, and returns whether it did. Raises Refused."""
        pending, binder, kind = self._pending, self._binder, first[0]
        if pending.waiting or binder.bound_in == pending.batch or binder.resumed or pending.keeps_snapshot:
            return False
        if len(first) > LARGE:
            return False
        messages: Sequence[bytes] = (first,)
        prepared, view = None, self._session.view
        if kind == _QUERY:
            statement = None if first[-1] else binder.describer.recognise(first[5:-1])
        else:
            messages = _one_execution(first, self._ready)
            bind = wire.read_bind(messages[0]) if messages else None
            prepared = self._to_bind(first, bind) if bind else None
            statement = prepared.statement if prepared else None
        if statement is None:
            return False
        plan = prepared.checked.plan if prepared and prepared.checked else statement.plan
        if not (isinstance(plan, StatementPlan) and (check := plan.check)):
            return False
        if check is not NO_CHECK and not binder.internal.can_run(check):
            return False
        if time.monotonic() >= plan.sampled_until:
            await binder.describer.sample_for(plan)
        if not binder.describer.reuses(plan, self._session.view.fields):
            return False
        analysis = prepared.checked if prepared and prepared.checked else plan.filled(statement, view.fields)
        parse = wire.parse(b"", first[5:-1]) if kind == _QUERY else first if kind == _PARSE else b""
        attempt, action = Attempt(statement), analysis.action
        try:
            if prepared and bind:
                action = await binder.action_of(analysis, prepared.values(bind))
            elif analysis.stored or analysis.pending_edits:
                action = await binder.action_of(analysis, ())
            execution = await binder.begin(statement, analysis, action, attempt)
        except Refused:
            self._parse_alone(parse, prepared, attempt)
            raise
        binder.describer.unchecked = False
        checking = UNCHECKED if check is NO_CHECK else CHECKED if pending.idle else GUARDED
        self.unsettled = flight = Flight(parse, messages, attempt, execution, checking)
        if prepared:
            for _ in range(len(messages) - (kind == _BIND)):
                self._ready.popleft()
        if not action.read_only and binder.is_undoable(execution):
            # Its rows must leave before its Sync is sent.
            flight.entry.succeeded = False
            self._parse_alone(parse if prepared else b"", prepared, attempt)
            self.retry_later()
        else:
            self._send(flight, check, prepared, analysis)
        return True

    def _to_bind(self, first: bytes, bind: wire.Bind) -> PreparedStatement | None:
        """The statement that a Bind names, if it is about to be parsed, or is known to mean what it last did."""
        runs = self._binder.read_only.runs
        if first[0] == _BIND:
            known = self._prepared.latest(bind.statement)
            return known if known and known.checked and known.parsed.succeeded and known.parsed_after == runs else None
        name, sql, types = wire.read_parse(first)
        statement = None if name or bind.statement else self._binder.describer.recognise(sql)
        return PreparedStatement(b"", first, statement, types, PendingRequest(b"P"), parsed_after=runs)

    def _parse_alone(self, parse: bytes, prepared: PreparedStatement | None, attempt: Attempt) -> None:
        """The server's own verdict on a statement's text comes first, as it does for one that has no plan."""
        self._pending.attempt = attempt
        if parse and prepared:
            self._pending.send(parse, prepared.parsed)
            self._prepared.set(b"", prepared, prepared.parsed, len(parse))
        elif parse:
            self._pending.send(parse, PendingRequest(b"P", for_simple_query=True))
            self._prepared.drop(b"")

    def _send(
        self, flight: Flight, check: EncodedCheck, prepared: PreparedStatement | None, analysis: StatementAnalysis
    ) -> None:
        binder, entry, in_block, self._check = self._binder, flight.entry, not self._pending.idle, check
        bind, execute = (flight.messages[0], flight.messages[-2]) if prepared else (wire.BARE_BIND, _EXECUTE)
        checking = binder.internal.guarded(check) if flight.checking == GUARDED else check.messages
        self._pending.send(b"".join((flight.parse, bind, checking, DESCRIBE, execute, wire.SYNC)), entry)
        if not prepared:
            self._prepared.drop(b"")
        elif flight.parse:
            prepared.parsed, prepared.parsed_as, prepared.checked = entry, analysis.meaning, analysis
            self._prepared.set(b"", prepared, entry, len(flight.parse))
        # Only a transaction block keeps a portal beyond the Sync.
        replaced = self._portals.latest(b"") if in_block else None
        flight.closes = replaced.execution if replaced else None
        self._portals.drop(b"")
        if in_block and prepared:
            self._portals.set(b"", Portal(flight.execution, binder.executed), entry)
        flight.execution.sent = True
        binder.executed += 1

    async def receive(self, ready: deque[bytes], out: list[bytes], flush: Flush) -> None:
        """Call it when the first replies to a flight have come. It leaves those that need the ordinary way."""
        flight = self.unsettled
        assert flight and self._check
        if await flight.take_answer(self._pending, ready, out, flush):
            self.unsettled = None
            return
        self._pending.expand(flight.expanded(), flight.attempt)
        if flight.checked:
            self._binder.internal.note_run(self._check, flight.checked)

    def retry_later(self) -> None:
        """Call it when the check has failed, before the rest of the flight is withdrawn."""
        flight = self.unsettled
        assert flight
        # The end of the failed transaction must not end the execution.
        self._pending.open.discard(flight.execution)
        flight.retried = asyncio.get_running_loop().create_future()
        self._to_retry.put_nowait(flight)

    async def retry(self, handle: Callable[[bytes], Awaitable[None]]) -> None:
        """Runs for as long as the session does, and has `handle` send each statement whose check has failed."""
        pending, binder = self._pending, self._binder
        while flight := await self._to_retry.get():
            if flight.sync:
                # What has outdated one check has probably outdated the others, and each failure is in the server's log.
                binder.internal.distrust_checks()
                self._portals.drop(b"")
                await pending.answer_to(flight.sync)
                if flight.checking == GUARDED:
                    binder.internal.undo_guarded()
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


def _one_execution(first: bytes, ready: deque[bytes]) -> list[bytes]:
    """A Bind, perhaps a Describe, an Execute and a Sync, all for the unnamed portal, if the batch is just that."""
    messages = [*islice(ready, 4)] if first[0] == _PARSE else [first, *islice(ready, 3)]
    count = 4 if len(messages) > 3 and messages[1] == DESCRIBE else 3
    if len(messages) < count or messages[count - 1] != wire.SYNC:
        return []
    bind, execute = messages[0], messages[count - 2]
    is_bind = bind[0] == _BIND and bind[5:6] == b"\0" and len(bind) <= LARGE
    return messages[:count] if is_bind and execute[:6] == _EXECUTE[:6] else []
