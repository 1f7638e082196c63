"""What has been sent to the server and not answered yet.

The server answers in order, so the oldest entry says what each reply is for. After an error in the extended
protocol it skips everything up to the next Sync, and so does the bastion. A *batch* lies between two Syncs.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from protocols.contract import Outcome, Stream
from protocols.postgres import wire
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.execution import Execution
from protocols.transport.large import SlicedWriter
from protocols.transport.pacing import Pacer

# A batch may have this many uncommitted writes. Beyond that, the earliest are logged as they were answered.
MOST_UNCOMMITTED = 10_000
# The kind of request that stands for the Bind and the Execute of a check which was sent ahead of a statement's Execute.
CHECK = b"K"
# The kind that stands for a whole batch, until it is answered or expanded. See `flight`.
FLIGHT = b"F"
_ENDING_A_BATCH = (FLIGHT, b"Q", b"S")
SKIPPED = Outcome("failed", reason="it was skipped after an error")


class Skipped(Exception):
    """The sign that the client has had an error, so that the rest of its batch is skipped."""


@dataclass(eq=False, slots=True)
class Attempt:
    """One of the client's statements on its way to a permit. It may fail before, as it is parsed or looked up."""

    statement: Statement
    # Whether the gate has been asked for it, and so has logged it.
    begun: bool = False
    execution: Execution | None = None
    error: Outcome | None = None


@dataclass(eq=False, slots=True)
class PendingRequest:
    """One message that was sent to the server, and what to do with its replies."""

    kind: bytes
    # It is the bastion's own. Its replies are kept from the client, but an error still goes there.
    hidden: bool = False
    # It was sent for a simple query, whose client expects only a description, rows and a tag.
    for_simple_query: bool = False
    # It was sent for a FunctionCall, whose client expects only a value.
    for_function_call: bool = False
    # It ends a simple query, whose client hears its tag only once it has been committed.
    last: bool = False
    # The executions are in order. Only a simple query has more than one.
    executions: list[Execution] = field(default_factory=list)
    # What the client gets in place of the error that this was sent to cause.
    refusal: bytes | None = None
    # What the client gets in place of the reply.
    instead: bytes | None = None
    offset: int = 0
    batch: int = 0
    rows: list[bytes] = field(default_factory=list)
    copying: bool = False
    # The statement for which it was sent.
    attempt: Attempt | None = None
    # The execution in the portal that it closes or replaces.
    closes: Execution | None = None
    # None until it has been answered.
    succeeded: bool | None = None


class PendingRequests:
    """The queue of unanswered requests, and the state of the transaction that follows from the answers."""

    def __init__(self, server: Stream) -> None:
        self.waiting: deque[PendingRequest] = deque()
        self.open: set[Execution] = set()
        self.batch = 0
        # The client's current batch has had an error.
        self.failed = False
        # As of the last ReadyForQuery, no transaction was open.
        self.idle = True
        # A statement of the current transaction had masked values in reach.
        self.handled_masked = False
        # A statement of it may have changed something. `wrote_in` is the batch of the last that may have.
        self.wrote = False
        self.wrote_in = -1
        self.attempt: Attempt | None = None
        # The client has begun a transaction, so the COMMIT that ends it is a step of its own.
        self.in_block = False
        # The client has asked for one snapshot for the whole of this transaction, under which no quick check passes.
        self.keeps_snapshot = False
        # These writes have run outside such a block. They end when the server says whether it has committed them.
        self.uncommitted: deque[Execution] = deque()
        self._server = server
        self._writer = SlicedWriter()
        self._outgoing: list[bytes] = []
        # The request whose answer is being waited for, and the future that wakes the waiter.
        self._awaited: tuple[PendingRequest, asyncio.Future[None]] | None = None

    def send(self, message: bytes, entry: PendingRequest | None = None) -> None:
        self._outgoing.append(message)
        if entry:
            entry.batch, entry.attempt = self.batch, self.attempt
            self.waiting.append(entry)
            if entry.kind in _ENDING_A_BATCH:
                self.batch += 1
            if entry.kind == b"S":
                self.failed = self.failed and entry.hidden
            elif self.failed:
                # The error came while this was being made ready. The server would skip it, unanswered.
                self._outgoing.pop()
                self.settle(self.waiting.pop(), False)

    def expand(self, entries: list[PendingRequest], attempt: Attempt, *, answered: bool = False) -> None:
        """Puts entries in the place of the oldest, a `FLIGHT`. With `answered`, they are only the last of its own."""
        flight = self.waiting.popleft()
        for entry in entries:
            entry.batch, entry.attempt = flight.batch, None if entry.kind == b"S" else attempt
        self.waiting.extendleft(reversed(entries))
        if answered:
            self.settle(flight, True)

    async def flush(self) -> None:
        if self._outgoing:
            messages, self._outgoing = self._outgoing, []
            await self._writer.write(self._server, messages)

    async def answer_to(self, entry: PendingRequest, *, or_copy: bool = False) -> None:
        if entry.succeeded is None:
            self._outgoing.append(wire.FLUSH)
            await self.flush()
        while entry.succeeded is None and not (or_copy and entry.copying):
            self._awaited = entry, (answered := asyncio.get_running_loop().create_future())
            await answered

    def began_copy(self, entry: PendingRequest) -> None:
        entry.copying = True
        self._wake(entry)

    def _wake(self, entry: PendingRequest) -> None:
        if self._awaited and self._awaited[0] is entry and not self._awaited[1].done():
            self._awaited[1].set_result(None)
            self._awaited = None

    def settle(self, entry: PendingRequest, succeeded: bool) -> None:
        entry.succeeded = succeeded
        if not succeeded:
            for execution in entry.executions:
                self.finish(execution, (entry.attempt and entry.attempt.error) or SKIPPED)
        elif entry.closes:
            self.done(entry.closes)
        if self._awaited:
            self._wake(entry)

    def done(self, execution: Execution) -> None:
        """Notes that nothing more of an execution will run. A write stays open until it is committed."""
        execution.is_over = True
        if execution.finished or execution.unchecked:
            return
        if "TransactionStmt" in execution.statement.tree:
            self._end_uncommitted(aborted=False)
            self.in_block = execution.tag not in ("COMMIT", "ROLLBACK", "PREPARE TRANSACTION")
        if self.in_block or not execution.needs_commit:
            self.finish(execution)
            return
        self.uncommitted.append(execution)
        if len(self.uncommitted) > MOST_UNCOMMITTED:
            self.finish(self.uncommitted.popleft())

    def abort(self, error: Outcome, batch: int) -> None:
        """Notes an error, which undoes the writes that the server was to commit by itself."""
        for execution in () if self.in_block else self.open:
            if execution.batch <= batch and execution.needs_commit:
                execution.aborted = execution.aborted or error

    def ready(self, entry: PendingRequest, *, idle: bool) -> None:
        """Notes ReadyForQuery, which ends a batch and says whether a transaction is still open."""
        self.idle, self.keeps_snapshot = idle, self.keeps_snapshot and not idle
        if idle or not (entry.hidden or entry.for_simple_query):
            self.in_block = not idle
            self._end_uncommitted(aborted=idle)
        if self.open:
            for execution in [each for each in self.open if each.batch <= entry.batch] if idle else entry.executions:
                self.finish(execution, execution.aborted)
        if idle and not (entry.hidden or self.open):
            self.handled_masked = self.wrote = False

    async def prepare_for(self, reply: bytes) -> None:
        """If the next reply ends very many writes, this ends them first, with turns of the loop between them."""
        if not self.waiting:
            return
        entry, idle = self.waiting[0], reply[:1] + reply[5:] == b"ZI"
        if reply[:1] == b"Z":
            ends = idle or not (entry.hidden or entry.for_simple_query)
        else:
            ends = reply[:1] == b"C" and any("TransactionStmt" in e.statement.tree for e in entry.executions[:1])
        pacer = Pacer()
        while ends and self.uncommitted:
            execution = self.uncommitted.popleft()
            self.finish(execution, execution.aborted if idle else None)
            if pacer.is_due():
                await pacer.pause()

    def _end_uncommitted(self, *, aborted: bool) -> None:
        while self.uncommitted:
            execution = self.uncommitted.popleft()
            self.finish(execution, execution.aborted if aborted else None)

    def finish(self, execution: Execution, outcome: Outcome | None = None) -> None:
        execution.finish(outcome)
        self.open.discard(execution)

    def withdraw(self) -> None:
        """Notes that a `CHECK` has failed. The rest of its batch is forgotten, and will be sent again."""
        while (entry := self.waiting[0]).kind != b"S":
            entry.executions.clear()
            self.settle(self.waiting.popleft(), False)
        entry.hidden = True

    def skip_to_sync(self) -> None:
        while self.waiting and self.waiting[0].kind != b"S":
            self.settle(self.waiting.popleft(), False)
        # An internal Sync does not end the client's batch.
        self.failed = all(entry.kind != b"S" or entry.hidden for entry in self.waiting)
