"""What has been sent to the server and not answered yet.

The server answers in order, so the oldest entry says what each reply is for. After an error in the extended
protocol it skips everything up to the next Sync, and so do we. A *batch* is what lies between two Syncs.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from protocols.contract import Outcome, Stream
from protocols.postgres import wire
from protocols.postgres.execution import Execution


class Skipped(Exception):
    """The client has had an error, and the rest of its batch is void."""


@dataclass(eq=False, slots=True)
class Entry:
    kind: bytes
    # Our own: its replies are kept from the client, but an error still goes there.
    hidden: bool = False
    # Sent for a simple query, whose client expects only a description, rows and a tag.
    quiet: bool = False
    # The end of such a query, whose client hears its tag only once it has been committed.
    last: bool = False
    # In order. Only a simple query has more than one.
    executions: list[Execution] = field(default_factory=list)
    # What the client gets in place of the error that this was sent to cause.
    refusal: bytes | None = None
    # What the client gets in place of the reply.
    instead: bytes | None = None
    offset: int = 0
    batch: int = 0
    rows: list[bytes] = field(default_factory=list)
    copying: bool = False
    # None until it has been answered.
    succeeded: bool | None = None


class Ledger:
    def __init__(self, server: Stream) -> None:
        self.waiting: deque[Entry] = deque()
        self.open: set[Execution] = set()
        self.batch = 0
        # The client's current batch has had an error.
        self.failed = False
        # As of the last ReadyForQuery, no transaction was open.
        self.idle = True
        # A statement of the current transaction had masked values at hand.
        self.handled_masked = False
        # One may have changed something, and the batch of the last that may have.
        self.wrote = False
        self.wrote_in = -1
        self._server = server
        self._outgoing: list[bytes] = []
        # Whoever is waiting for an answer, and to which entry.
        self._awaited: tuple[Entry, asyncio.Future[None]] | None = None

    def send(self, message: bytes, entry: Entry | None = None) -> None:
        self._outgoing.append(message)
        if entry:
            entry.batch = self.batch
            self.waiting.append(entry)
            if entry.kind == b"Q" or entry.kind == b"S":
                self.batch += 1
            if entry.kind == b"S":
                self.failed = self.failed and entry.hidden
            elif self.failed:
                # The error came while this was being made ready. The server would skip it, unanswered.
                self._outgoing.pop()
                self.settle(self.waiting.pop(), False)

    async def flush(self) -> None:
        if self._outgoing:
            data, self._outgoing = b"".join(self._outgoing), []
            await self._server.write(data)

    async def answer_to(self, entry: Entry, *, or_copy: bool = False) -> None:
        if entry.succeeded is None:
            self._outgoing.append(wire.FLUSH)
            await self.flush()
        while entry.succeeded is None and not (or_copy and entry.copying):
            self._awaited = entry, asyncio.get_running_loop().create_future()
            await self._awaited[1]

    def began_copy(self, entry: Entry) -> None:
        entry.copying = True
        self._wake(entry)

    def _wake(self, entry: Entry) -> None:
        if self._awaited and self._awaited[0] is entry and not self._awaited[1].done():
            self._awaited[1].set_result(None)

    def settle(self, entry: Entry, succeeded: bool) -> None:
        entry.succeeded = succeeded
        for execution in () if succeeded else entry.executions:
            self.finish(execution, Outcome("failed", reason="it was skipped after an error"))
        self._wake(entry)

    def finish(self, execution: Execution, outcome: Outcome | None = None) -> None:
        execution.finish(outcome)
        self.open.discard(execution)

    def skip_to_sync(self) -> None:
        while self.waiting and self.waiting[0].kind != b"S":
            self.settle(self.waiting.popleft(), False)
        # A Sync of our own does not end the client's batch.
        self.failed = all(entry.kind != b"S" or entry.hidden for entry in self.waiting)
