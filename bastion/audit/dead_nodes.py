import logging
import math

from sqlalchemy import Connection, select, union

from bastion.audit.sealer import Sealer
from bastion.base.clock import Clock, format_duration
from bastion.store.database import Store
from bastion.store.relays import NOW
from bastion.store.tables import nodes, open_actions, recordings, sessions

# After an outage of the database every node looks silent. Each gets this long to be heard again.
WATCH_SECONDS = 60
# A longer pause between two polls may have been such an outage.
_GAP_SECONDS = 5
log = logging.getLogger(__name__)


def unfinished(db: Connection) -> set[str]:
    """The nodes that have a session, an action or a transcript to finish."""
    queries = (
        # Unlike IS NOT NULL, this is answered from the index.
        select(sessions.c.node).where(sessions.c.writer > ""),
        select(open_actions.c.node),
        select(recordings.c.node).filter_by(state="closed"),
    )
    return set(filter(None, db.scalars(union(*queries))))


class DeadNodeReaper:
    """The watcher that gives up any node that has been silent for `timeout` seconds with something still open."""

    def __init__(self, store: Store, sealer: Sealer, clock: Clock, timeout: float) -> None:
        self._store = store
        self._sealer = sealer
        self._clock = clock
        self._timeout = timeout
        self._last_poll = 0.0
        # For each node and its last heartbeat, the time when this process first saw that heartbeat.
        self._watched: dict[tuple[str, int], float] = {}

    def poll(self) -> None:
        """Blocks. Call it every second or so."""
        with self._store.reading(long=False) as db:
            seen = {row.name: row.seen for row in db.execute(select(nodes))}
            heartbeats = [(name, seen.get(name, 0)) for name in unfinished(db) - {self._store.node}]
            database_time = db.execute(select(NOW)).scalar_one()
        now = self._clock.monotonic()
        known = self._watched if now - self._last_poll < _GAP_SECONDS else {}
        self._last_poll, self._watched = now, {heartbeat: known.get(heartbeat, now) for heartbeat in heartbeats}
        for (name, last), since in self._watched.items():
            if database_time - last >= self._timeout * 1e6 and now - since >= min(self._timeout, WATCH_SECONDS):
                reason = f"it was silent for {format_duration(self._timeout)}"
                log.warning("giving up the node %s: %s", name, reason)
                self._sealer.give_up(name, {"reason": reason})
                # Whatever is still unfinished needs the node itself, so it is not given up again.
                self._watched[name, last] = math.inf
                self._last_poll = self._clock.monotonic()
