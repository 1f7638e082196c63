"""The read-only transaction in which the database's own routines run when they are not understood.

The server's mode is not enough by itself. Before version 16, a routine can RESET it, and large objects are written in
spite of it. So the mode is set before each message that can run a routine, and the session is checked after it.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from protocols.contract import Code, Outcome, Session
from protocols.postgres import wire
from protocols.postgres.execution import Execution
from protocols.postgres.internal_queries import InternalQueries
from protocols.postgres.pending import PendingRequest, PendingRequests, Skipped

# These decide who the session is, and how its statements are read.
_SETTINGS = ("role", "session_authorization", "client_encoding", "standard_conforming_strings", "backslash_quote")
_VALUES = ", ".join(f"pg_catalog.current_setting('{name}')" for name in _SETTINGS)
# A transaction, or a savepoint in it, gets an id when it first writes, and holds a lock on that.
_IDS = """CASE WHEN pg_catalog.txid_current_if_assigned() IS NOT NULL THEN (
    SELECT pg_catalog.count(transactionid) FROM pg_catalog.pg_lock_status()
    WHERE pid OPERATOR(pg_catalog.=) pg_catalog.pg_backend_pid()) END"""
# A cursor WITH HOLD runs at the commit, which no check can follow.
_HELD = """EXISTS (
    SELECT FROM pg_catalog.pg_cursor() WHERE is_holdable AND creation_time OPERATOR(pg_catalog.>=) pg_catalog.now())"""
_BEFORE = f"SELECT {_IDS}, NULL, pg_catalog.set_config('transaction_read_only', 'on', true), {_VALUES}"
_AFTER = f"SELECT {_IDS}, {_HELD}, pg_catalog.current_setting('transaction_read_only'), {_VALUES}"


class ReadOnlyGuard:
    """The keeper of one session's transaction while a routine that the bastion has not read may run in it."""

    def __init__(self, session: Session, pending: PendingRequests, internal: InternalQueries) -> None:
        # How often routines have had the chance to run. Each time, they could replace a prepared statement or a cursor.
        self.runs = 0
        # The batch that the bastion has put in a block, for a query of several statements.
        self.batch_in_block = -1
        self._session = session
        self._pending = pending
        self._internal = internal

    @asynccontextmanager
    async def around(self, execution: Execution | None = None) -> AsyncIterator[None]:
        """Guards the messages that are sent inside it. It raises Refused before what they did can be committed."""
        # The mode ends with a savepoint, so that the client's transaction can write afterwards.
        savepoint = f"SAVEPOINT {self._internal.name.decode()}" if await self._is_in_block() else None
        self.runs += 1
        if savepoint:
            self._internal.run(savepoint)
        before, _ = self._internal.run(_BEFORE)
        yield
        self._internal.forget()
        after, last = self._internal.run(_AFTER)
        await self._pending.answer_to(last)
        if not (before.succeeded and after.succeeded):
            raise Skipped
        if breach := _breach(wire.read_row(before.rows[0]), wire.read_row(after.rows[0]), fresh=bool(savepoint)):
            why = f"a routine that is not understood runs read-only, and this transaction {breach}; it was aborted"
            if execution:
                self._pending.finish(execution, Outcome("failed", reason=why))
            raise self._session.refuse(Code.DENIED, why)
        if savepoint:
            self._internal.run(f"RELEASE {savepoint}")

    async def _is_in_block(self) -> bool:
        pending = self._pending
        if pending.waiting:
            await pending.answer_to(pending.waiting[-1])
        if pending.failed:
            raise Skipped
        return pending.in_block or self.batch_in_block == pending.batch

    async def begin_block(self) -> bool:
        """Opens a transaction block, in which a procedure cannot commit. Returns whether the client had none."""
        is_ours = not await self._is_in_block()
        # Inside a block this does nothing, so safety does not rest on `in_block`.
        self._internal.run("begin")
        return is_ours

    async def end_block(self, *, keep: bool) -> None:
        pending = self._pending
        if pending.waiting:
            await pending.answer_to(pending.waiting[-1])
        if failed := pending.failed:
            pending.send(wire.SYNC, PendingRequest(b"S", for_simple_query=True))
        _, last = self._internal.run("commit" if keep and not failed else "rollback")
        await pending.answer_to(last)
        # The rest of the client's batch is still to be skipped.
        pending.failed |= failed


def _breach(before: list[str | None], after: list[str | None], *, fresh: bool) -> str | None:
    """Unless the savepoint is `fresh`, a new write cannot be told from an earlier one."""
    ids, holds, read_only, *settings = after
    if ids != (before[0] if fresh else None):
        return "has written, or taken a transaction id"
    if read_only != "on":
        return "was made read-write"
    if holds == "t":
        return "has declared a cursor WITH HOLD"
    changed = (name for name, old, new in zip(_SETTINGS, before[3:], settings, strict=True) if old != new)
    return next((f"has changed {name}" for name in changed), None)
