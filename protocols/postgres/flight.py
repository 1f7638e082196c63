"""One statement that goes to the server in one flight, with the check of the catalogue ahead of its Execute."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

from protocols.postgres import framing, wire
from protocols.postgres.execution import Execution
from protocols.postgres.pending import CHECK, FLIGHT, Attempt, PendingRequest, PendingRequests

Flush = Callable[[], Awaitable[None]]
DESCRIBE = wire.message(b"D", b"P\0")
_PARSED, _BOUND, _CLOSED, _NO_DATA = (wire.message(kind) for kind in (b"1", b"2", b"3", b"n"))
_IDLE, _IN_BLOCK = wire.message(b"Z", b"I"), wire.message(b"Z", b"T")
_COMPLETE, _ROW, _DESCRIPTION = b"CDT"
_CHECKED = [_BOUND, wire.message(b"C", b"SELECT 0\0")]
_SAVED, _RELEASED = (
    [_CLOSED, _PARSED, _BOUND, wire.message(b"C", tag), _CLOSED] for tag in (b"SAVEPOINT\0", b"RELEASE\0")
)
# How the catalogue is checked: not at all, ahead of the Execute, or there and inside a savepoint.
UNCHECKED, CHECKED, GUARDED = range(3)
# For each of those, the replies that come before the statement's description, without a Parse and with one.
_EXPECTED = [
    ([_BOUND, *replies], [_PARSED, _BOUND, *replies])
    for replies in ([], _CHECKED, [*_SAVED, *_CHECKED, _CLOSED, *_RELEASED, _CLOSED])
]


class Flight:
    """A statement's messages from its Parse to its Sync, for which one entry stands among the pending requests.

    Nearly always the whole answer comes at once and is as expected, and `take_answer` passes it on in one step. In any
    other case the entry is `expanded` into one for each message, and the replies are matched in the ordinary way.
    """

    # Once it is expanded: the entries of its check, of the last message that goes with that, and of its Sync.
    check: PendingRequest | None = None
    checked: PendingRequest | None = None
    sync: PendingRequest | None = None
    # It is set if the statement must be sent again, and is done when it has been.
    retried: asyncio.Future[None] | None = None
    # The execution in the portal that it replaces.
    closes: Execution | None = None

    def __init__(
        self, parse: bytes, messages: Sequence[bytes], attempt: Attempt, execution: Execution, checking: int
    ) -> None:
        """`messages` are what the client sent, apart from a Parse: one Query, or all from the Bind to the Sync."""
        self.parse = parse
        self.messages = messages
        self.attempt = attempt
        self.execution = execution
        self.checking = checking
        # Once it is expanded, this is the entry of its first message.
        self.entry = PendingRequest(FLIGHT)

    async def take_answer(self, pending: PendingRequests, ready: deque[bytes], out: list[bytes], flush: Flush) -> bool:
        """Moves the answer from `ready` to `out`. Returns False, and takes nothing, unless it is all as expected."""
        expected, replies, execution = _EXPECTED[self.checking][bool(self.parse)], list(ready), self.execution
        first = len(expected)
        if len(replies) < first + 3 or replies[:first] != expected or replies[-2][0] != _COMPLETE:
            return False
        description, rows = replies[first], replies[first + 1 : -2]
        if replies[-1] not in (_IDLE, _IN_BLOCK) or len(framing.leading(rows, _ROW)) != len(rows):
            return False
        if description[0] == _DESCRIPTION:
            execution.described(description)
        elif description != _NO_DATA:
            return False
        ready.clear()
        if self.closes:
            pending.done(self.closes)
        if len(self.messages) > 1:
            out.append(_PARSED + _BOUND if self.parse else _BOUND)
        if len(self.messages) == 4 or (len(self.messages) == 1 and description != _NO_DATA):
            out.append(description)
        if rows:
            shown = await execution.rows(rows, None)
            out += shown
        if execution.withheld:
            pending.expand(self._last_entries(), self.attempt, answered=True)
            ready += replies[-2:]
            return True
        execution.started, execution.tag = True, replies[-2][5:-1].decode(errors="replace")
        out += execution.warning(), replies[-2], replies[-1]
        if execution.analysis.action.read_only:
            # The end of a read is logged while the client takes its answer.
            await flush()
        pending.done(execution)
        pending.settle(pending.waiting.popleft(), True)
        pending.ready(self.entry, idle=replies[-1] == _IDLE)
        return True

    def expanded(self) -> list[PendingRequest]:
        """The entries of its messages, of which the first is its own."""
        is_simple, execution, entries = len(self.messages) == 1, self.execution, [self.entry]
        if self.parse:
            self.entry.kind, self.entry.for_simple_query = b"P", is_simple
            entries.append(PendingRequest(FLIGHT))
        bind = entries[-1]
        bind.kind, bind.for_simple_query, bind.executions, bind.closes = b"B", is_simple, [execution], self.closes
        if self.checking != UNCHECKED:
            # The client hears that its statement is bound only after the check.
            bind.hidden, self.check = True, PendingRequest(CHECK, hidden=True, instead=None if is_simple else _BOUND)
            is_guarded = self.checking == GUARDED
            entries += [*_hidden(b"CPBEC"), self.check, *_hidden(b"CCPBECC")] if is_guarded else [self.check]
            self.checked = entries[-1]
        is_hidden = len(self.messages) == 3
        described = PendingRequest(b"D", hidden=is_hidden, for_simple_query=is_simple, executions=[execution])
        return [*entries, described, *self._last_entries()]

    def _last_entries(self) -> list[PendingRequest]:
        is_simple, self.sync = len(self.messages) == 1, PendingRequest(b"S")
        return [
            PendingRequest(b"E", for_simple_query=is_simple, last=is_simple, executions=[self.execution]),
            self.sync,
        ]


def _hidden(kinds: bytes) -> list[PendingRequest]:
    return [PendingRequest(bytes([kind]), hidden=True) for kind in kinds]
