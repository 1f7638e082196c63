from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import Connection, insert

from bastion.audit.logger import AuditLogger, Fields
from bastion.audit.pending import PendingEventTagger
from bastion.base.clock import Clock
from bastion.store.database import Store
from bastion.store.tables import pending_events

T = TypeVar("T")


class AuditedTransaction:
    """One write transaction, whose events commit or roll back with it."""

    def __init__(self, db: Connection, audit: AuditLogger, tags: PendingEventTagger, clock: Clock) -> None:
        self.db = db
        self.now = clock.now_micros()
        self.events: list[bytes] = []
        self._audit = audit
        self._tags = tags

    def note(self, kind: str, context: Fields, /, **fields: object) -> None:
        self.events.append(self._audit.encode(kind, context, fields))
        self.db.execute(insert(pending_events).values(body=self._tags.tag(self.events[-1])))


class AuditedTransactions:
    """The runner of changes that must not happen without their events, nor be logged without happening."""

    def __init__(self, store: Store, audit: AuditLogger, clock: Clock) -> None:
        self.store = store
        # Called after each change, so that this process need not wait for its next poll of the database.
        self.on_change: Callable[[], None] = lambda: None
        self._audit = audit
        self._tags = PendingEventTagger(store.keys)
        self._clock = clock

    async def run(self, work: Callable[[AuditedTransaction], T]) -> T:
        def in_transaction(db: Connection) -> tuple[T, list[bytes]]:
            tx = AuditedTransaction(db, self._audit, self._tags, self._clock)
            return work(tx), tx.events

        result, events = await self.store.write(in_transaction)
        # The journal's copy puts an event in its place among this process's others. The log keeps only one.
        for body in () if self.store.read_only else events:
            self._audit.journal.keep(body)
        if events:
            self.on_change()
        return result
