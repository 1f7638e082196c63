"""Which relays are running, on every node, and which one of them leads.

On one machine a relay holds a file lock. In a shared database it renews a row, whose age is told by the database's
clock alone. The leader stops leading, by its own monotonic clock, before its row is old enough for another to begin.
"""

import asyncio
import contextlib
from importlib.metadata import version

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    delete,
    func,
    insert,
    inspect,
    literal_column,
    select,
    update,
)

from bastion.base.clock import Clock
from bastion.base.disk import is_locked, locked
from bastion.store.database import Store, StoreError
from bastion.store.tables import nodes, relays

LIVE_SECONDS = 10
_LEADING_SECONDS = 7
# PostgreSQL's clock, in microseconds since 1970.
NOW: ColumnElement[int] = literal_column("(extract(epoch FROM clock_timestamp()) * 1000000)::bigint", BigInteger)
# A row from the future was written before the clock was set back. If its relay is running, it soon writes another.
LIVE = func.abs(NOW - relays.c.seen) < LIVE_SECONDS * 10**6


class RelayRegistry:
    """The set of live relays. A process that never calls `heartbeat` is not one of them, but can still `poll`."""

    def __init__(self, store: Store, clock: Clock, worker: int = 0) -> None:
        self.name = f"{store.node}/{worker}"
        self.live: frozenset[str] = frozenset()
        self._store = store
        self._clock = clock
        self._worker = worker
        self._joined = False
        self._leads_until = -1.0
        self._lock = contextlib.ExitStack()

    @property
    def leads(self) -> bool:
        if self._store.shared:
            return self._clock.monotonic() < self._leads_until
        return self._worker == 0

    async def heartbeat(self) -> None:
        """Call every second. While the database is out of reach `live` stays as it was, and `leads` lapses."""
        if not self._store.shared:
            self.live = await asyncio.to_thread(self._live_by_file_lock, join=not self._joined)
            return
        began = self._clock.monotonic()
        with self._store.writes.probing():
            self.live, leads = await self._store.write(self._renew)
            self._joined, self._leads_until = True, began + _LEADING_SECONDS if leads else -1

    async def poll(self) -> frozenset[str]:
        """Brings `live` up to date."""
        if self._store.shared:
            self.live = await self._store.read(lambda db: frozenset(db.scalars(select(relays.c.name).where(LIVE))))
        else:
            self.live = await asyncio.to_thread(self._live_by_file_lock, join=False)
        return self.live

    async def aclose(self) -> None:
        """Leaves at once, so that the other relays need not wait for this one to time out."""
        self._leads_until = -1
        self._lock.close()
        if self._store.shared and self._joined:
            with contextlib.suppress(StoreError):
                await self._store.execute(delete(relays).filter_by(name=self.name))

    def _live_by_file_lock(self, *, join: bool) -> frozenset[str]:
        folder = self._store.state / "relays"
        if join:
            self._joined = True
            folder.mkdir(0o700, exist_ok=True)
            self._lock.enter_context(locked(folder / str(self._worker)))
        return frozenset(f"{self._store.node}/{path.name}" for path in folder.glob("*") if is_locked(path))

    def _renew(self, db: Connection) -> tuple[frozenset[str], bool]:
        node = self._store.node
        db.execute(delete(relays).where(~LIVE | (relays.c.name == self.name)))
        others = {row.name: row.leads for row in db.execute(select(relays))}
        leads = self._worker == 0 and not any(others.values())
        db.execute(insert(relays).values(name=self.name, node=node, seen=NOW, leads=leads))
        if self._worker == 0:
            values = {"seen": NOW} if self._joined else {"seen": NOW, "started": NOW, "version": version("bastion")}
            if not db.execute(update(nodes).filter_by(name=node).values(values)).rowcount:
                db.execute(insert(nodes).values(name=node, seen=NOW, started=NOW, version=version("bastion")))
        return frozenset((*others, self.name)), leads


def known_nodes(db: Connection) -> set[str]:
    """The nodes that have run on a shared database, and have not been forgotten. It may have no tables yet."""
    return set(db.scalars(select(nodes.c.name))) if inspect(db).has_table(nodes.name) else set()


def leads_here(store: Store) -> bool:
    """Blocks. Whether the leading relay is on this node, whose keeper then does the work that only one may do."""
    if not store.shared:
        return True
    with store.reading(long=False) as db:
        return store.node in db.scalars(select(relays.c.node).where(LIVE, relays.c.leads)).all()
