import logging
import math
import time

from sqlalchemy import Connection, select, union

from bastion.audit.log_checker import VerificationReport
from bastion.audit.sealer import Sealer
from bastion.base.clock import Clock, format_duration, stamp
from bastion.store.database import Store
from bastion.store.relays import LIVE_SECONDS, NOW
from bastion.store.tables import event_copies, lost_nodes, nodes, open_actions, recordings, sessions

# After an outage of the database every node looks silent. Each gets this long to be heard again.
WATCH_SECONDS = 60
# A longer pause between two polls may have been such an outage.
_GAP_SECONDS = 5
# Before a verification calls a node silent, it listens for at least this long.
_LISTEN_SECONDS = 2.5
log = logging.getLogger(__name__)


def serving(db: Connection) -> set[str]:
    """The nodes that have a session or an action open. A session's start is in the database before it does anything."""
    queries = (
        # Unlike IS NOT NULL, this is answered from the index.
        select(sessions.c.node).where(sessions.c.writer > ""),
        select(open_actions.c.node),
        select(event_copies.c.node),
    )
    return set(filter(None, db.scalars(union(*queries))))


def unfinished(db: Connection) -> set[str]:
    """The nodes that have a session, an action or a transcript to finish."""
    return serving(db).union(filter(None, db.scalars(select(recordings.c.node).filter_by(state="closed").distinct())))


def report_lost(store: Store, report: VerificationReport) -> None:
    """Blocks, for a second or so if other nodes are serving. Adds the nodes whose last events the log may lack."""
    lost = {name: (seen, False) for name, seen in _silent(store).items()} if store.shared else {}
    with store.reading() as db:
        lost |= {row.name: (row.seen, row.forgotten) for row in db.execute(select(lost_nodes))}
    for name, (seen, is_forgotten) in sorted(lost.items()):
        when = f", and was last heard at {stamp(seen / 1e6)}" if seen else ""
        text = f"the node {name} was lost with sessions open{when}. Its events from about then on are unaccounted for"
        if is_forgotten:
            report.notes.append(f"{text}. An administrator has forgotten the node")
        else:
            report.unaccounted.append(f"{text}. Start it again, or if its disk is gone, run `nodes forget {name}`")


def _silent(store: Store) -> dict[str, int]:
    """The other nodes that are serving and send no heartbeat, with the time of their last."""
    began = time.monotonic()
    silent: dict[str, int] | None = None
    while True:
        with store.reading(long=False) as db:
            seen = {row.name: row.seen for row in db.execute(select(nodes))}
            now = {name: seen.get(name, 0) for name in serving(db) - {store.node}}
            database_time = db.execute(select(NOW)).scalar_one()
        silent = now if silent is None else dict(now.items() & silent.items())
        waited, are_old = time.monotonic() - began, database_time - max(silent.values(), default=0) > LIVE_SECONDS * 1e6
        if not silent or waited > (_LISTEN_SECONDS if are_old else LIVE_SECONDS):
            return silent
        time.sleep(0.1)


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
