import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from sqlalchemy import Connection

from bastion.audit.logger import AuditLogger
from bastion.base.clock import Clock, stamp
from bastion.config.notify import ReceiverSettings
from bastion.config.secret import Secrets
from bastion.notify import cursor as cursors
from bastion.notify.delivery import DeliveryWorker
from bastion.notify.sender import Sender
from bastion.policy.snapshot import ActiveConfig
from bastion.store.database import Store, StoreError
from protocols.transport.tasks import Tasks

POLL_SECONDS = 0.25
log = logging.getLogger(__name__)


class Notifier:
    """The supervisor that keeps one delivery worker running for each receiver, as the settings change."""

    def __init__(self, config: ActiveConfig, store: Store, audit: AuditLogger, secrets: Secrets, clock: Clock) -> None:
        self._config = config
        self._store = store
        self._audit = audit
        self._secrets = secrets
        self._clock = clock
        self._head: int | None = None
        self._receivers: tuple[ReceiverSettings, ...] | None = None
        self._workers: dict[ReceiverSettings, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    async def run(self) -> None:
        """Runs for the life of the server."""
        try:
            await _repeat(self._poll)
        finally:
            await self._tasks.cancel()

    async def _poll(self) -> bool:
        head = await self._store.read(cursors.head)
        receivers = self._config.settings.receivers
        if receivers != self._receivers:
            # The last head was read before these files came into force, so a new receiver misses nothing since.
            self._head = head if self._head is None else self._head
            await self._sync_workers(receivers, self._head)
        self._head = head
        return False

    async def _sync_workers(self, receivers: tuple[ReceiverSettings, ...], start: int) -> None:
        stale = [self._workers.pop(receiver) for receiver in self._workers.keys() - receivers]
        self._receivers = None
        for task in stale:
            task.cancel()
        await asyncio.gather(*stale, return_exceptions=True)
        names = [receiver.name for receiver in receivers]
        for name in await self._store.write(partial(cursors.keep_only, receivers=names, start=start)):
            reason = f"the receiver {name} was removed, and the notifications that waited for it are dropped"
            self._audit.alert({}, reason, code="notify", receiver=name)
        for receiver in receivers:
            if receiver not in self._workers:
                cursor = await self._store.read(partial(cursors.load, receiver=receiver.name))
                assert cursor
                if stale:
                    # A change to an entry is most often the fix, so it is tried at once.
                    cursor.due, cursor.checkpoint_rejected = 0, None
                    for entry in cursor.deferred:
                        entry.due = 0
                worker = DeliveryWorker(cursor, self.sender(receiver), self._store, self._audit, self._clock)
                self._workers[receiver] = self._tasks.start(_repeat(partial(self._step, worker)))
        self._receivers = receivers

    async def _step(self, worker: DeliveryWorker) -> bool:
        return await worker.step(self._head or 0)

    def sender(self, receiver: ReceiverSettings) -> Sender:
        return Sender(receiver, self._config, self._secrets, self._clock)

    def status(self, db: Connection, receiver: ReceiverSettings) -> dict[str, object]:
        """Blocks."""
        cursor = cursors.load(db, receiver.name) or cursors.DeliveryCursor(cursors.head(db))
        waiting, oldest = cursors.backlog(db, receiver.types, cursor)
        owed_checkpoint = receiver.checkpoints and (cursor.failures or cursor.checkpoint_rejected)
        failing = owed_checkpoint or (waiting and (cursor.failures or cursor.deferred))
        due = cursor.due if waiting > len(cursor.deferred) else min((entry.due for entry in cursor.deferred), default=0)
        return {
            "id": receiver.name,
            "kind": receiver.kind,
            "events": receiver.events,
            "state": "failing" if failing else "ok",
            "waiting": waiting,
            "set_aside": len(cursor.deferred),
            "dropped": cursor.dropped,
            "oldest": oldest and stamp(oldest / 1e6),
            "last_delivery": cursor.delivered and stamp(cursor.delivered),
            "last_checkpoint": cursor.checkpointed and stamp(cursor.checkpointed),
            "next_attempt": stamp(max(due, cursor.due)) if failing and due else None,
            "error": cursor.error if failing else None,
        }


async def _repeat(work: Callable[[], Awaitable[bool]]) -> None:
    """Repeats `work`, and sleeps when it had nothing to do. No error ends it, and a lasting one is logged once."""
    last_error = None
    while True:
        busy = False
        try:
            busy, last_error = await work(), None
        except Exception as error:
            if str(error) != last_error:
                log.error("notify: will try again: %s", error, exc_info=not isinstance(error, StoreError))
            last_error = str(error)
            await asyncio.sleep(1)
        await asyncio.sleep(0 if busy else POLL_SECONDS)
