"""Copies, in a shared database, of the events that must outlive this node's disk.

A session's start is copied before its target is dialled, and the event of an action that can change something before
that action is forwarded. The node's sealer deletes each copy once the event is in the log. If the journal is lost, the
copy is sealed instead. So no write reaches a target without reaching the log, however an outage begins.
"""

import asyncio
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import orjson
from sqlalchemy import Connection, delete, select, tuple_

from bastion.audit.pending import PendingEventTagger
from bastion.store.database import Record, Store, StoreError
from bastion.store.tables import event_copies, events
from protocols.contract import Code, Refused, Waiter
from protocols.transport.tasks import Tasks, forever

# This is under the lease, so that the user is told why a write failed before the session ends.
WAIT_SECONDS = 20
_TELL_SECONDS = 1
_RETRY_SECONDS = 0.25
_BATCH = 1000
WAITING = f"the bastion's database does not answer, so this waits for up to {WAIT_SECONDS} seconds"
_GAVE_UP = (
    f"the bastion's database has not taken this action's event in {WAIT_SECONDS} seconds, so it was not forwarded; "
    "try again shortly"
)


class EventCopier:
    """The writer of one relay's copies. Those that are asked for together share one transaction."""

    def __init__(self, store: Store, writer: str) -> None:
        # How many callers have waited for long enough to be told so.
        self.waiting = 0
        self._store = store
        self._writer = writer
        self._tags = PendingEventTagger(store.keys)
        self._numbers = itertools.count()
        self._queue: dict[asyncio.Future[None], list[tuple[int, bytes]]] = {}
        self._tasks = Tasks()
        self._is_sending = False

    async def aclose(self) -> None:
        await self._tasks.cancel()

    async def copy(self, bodies: Sequence[bytes], ended: asyncio.Future[str], waiter: Waiter | None) -> None:
        """Returns once the database has them, or the session has `ended`. Raises Refused if that takes too long."""
        done = asyncio.get_running_loop().create_future()
        self._queue[done] = [(next(self._numbers), body) for body in bodies]
        if not self._is_sending:
            self._is_sending = True
            self._tasks.start(self._send())
        try:
            if not await _any_done((done, ended), _TELL_SECONDS):
                await self._wait((done, ended), waiter)
        finally:
            self._queue.pop(done, None)

    async def _wait(self, futures: tuple[asyncio.Future[Any], ...], waiter: Waiter | None) -> None:
        self.waiting += 1
        watching = Tasks()
        try:
            if waiter:
                await waiter.tell(WAITING)
            left = watching.start(waiter.gives_up() if waiter else forever())
            if not await _any_done((*futures, left), WAIT_SECONDS - _TELL_SECONDS):
                raise Refused(Code.UNAVAILABLE, _GAVE_UP)
            if left.done():
                raise Refused(Code.CANCELLED, "it was still waiting for the bastion's database, and never ran")
        finally:
            self.waiting -= 1
            await watching.cancel()

    async def _send(self) -> None:
        try:
            while batch := dict(itertools.islice(self._queue.items(), _BATCH)):
                try:
                    await self._store.insert(event_copies, partial(self._rows, list(batch.values())))
                except StoreError:
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                for done in batch:
                    self._queue.pop(done, None)
                    done.set_result(None)
        finally:
            self._is_sending = False

    def _rows(self, batch: list[list[tuple[int, bytes]]]) -> list[dict[str, object]]:
        where = {"writer": self._writer, "node": self._store.node}
        return [
            {
                **where,
                "number": number,
                "id": orjson.loads(body.partition(b"\t")[0])["id"],
                "body": self._tags.tag(body),
            }
            for number, body in itertools.chain.from_iterable(batch)
        ]


async def _any_done(futures: tuple[asyncio.Future[Any], ...], seconds: float) -> bool:
    return bool((await asyncio.wait(futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED))[0])


def writers(db: Connection, node: str) -> set[str]:
    return set(db.scalars(select(event_copies.c.writer).filter_by(node=node).distinct()))


def of_writer(db: Connection, writer: str) -> Sequence[Record]:
    """The first of its copies, in the order of its journal."""
    return db.execute(select(event_copies).filter_by(writer=writer).order_by("number").limit(_BATCH)).all()


def drop(db: Connection, rows: Sequence[Record]) -> None:
    key = tuple_(event_copies.c.writer, event_copies.c.number)
    db.execute(delete(event_copies).where(key.in_([(row.writer, row.number) for row in rows])))


def drop_sealed(db: Connection, node: str) -> None:
    is_sealed = select(events.c.id).where(events.c.id == event_copies.c.id).exists()
    db.execute(delete(event_copies).where(event_copies.c.node == node, is_sealed))
