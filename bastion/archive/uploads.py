"""The keeper's work on a spool: sends recordings to the bucket as they grow, and clears away what the bucket has."""

import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from bastion.archive.storage import Storage
from bastion.audit import event
from bastion.base.clock import Clock
from bastion.store.tables import recordings
from recordings.bucket import THREADS
from recordings.spool import Spool
from recordings.storage import UploadBacklog
from recordings.uploader import Uploader

ALERT_SECONDS = 5
FLUSH_SECONDS = 5
# A file that the database does not wait for, and that nobody has delivered in this time, is left from before.
_LEFTOVER_SECONDS = 3
_BATCH = 200
log = logging.getLogger(__name__)


class UploadWorker:
    """The keeper's uploader. It blocks. `stream` needs no database, so it must not share a thread with `settle`."""

    def __init__(self, storage: Storage, clock: Clock) -> None:
        assert isinstance(storage.recordings, Spool)
        self._storage = storage
        self._spool = storage.recordings
        self._clock = clock
        self._uploader = Uploader(self._spool)
        self._reported: UploadBacklog | None = None
        self._failing: tuple[float, str] | None = None
        self._alert: bytes | None = None
        self._alerted = False
        self._leftovers: dict[str, float] = {}

    def stream(self) -> None:
        backlog, failure = self._uploader.step(self._leftovers), self._uploader.failure
        if backlog != self._reported:
            self._spool.publish_backlog(backlog)
            self._reported = backlog
        if failure is None:
            if self._alerted:
                log.info("recordings are reaching %s again", self._spool.bucket.url)
            self._failing, self._alerted = None, False
            return
        self._failing = self._failing or (self._clock.monotonic(), failure)
        if not self._alerted and self._clock.monotonic() - self._failing[0] >= ALERT_SECONDS:
            reason = f"recordings are piling up on this node's disk, because {self._failing[1]}"
            log.error("%s", reason)
            self._alerted = True
            self._alert = event.encode_unmasked("alert", self._clock.now(), {"code": "bucket", "reason": reason})

    def settle(self) -> None:
        leftovers, self._leftovers = self._leftovers, self._leftovers if self._uploader.failure is None else {}
        if self._alert:
            self._storage.sealer.add([self._alert])
            self._alert = None
        done, now = _releasable(self._storage, self._uploader.finished()), self._clock.monotonic()
        delivered = [name for name in done if name in self._spool.delivered]
        leftovers = {
            name: leftovers.get(name, now) for name in set(done).difference(delivered) if self._spool.is_local(name)
        }
        self._leftovers = leftovers if self._uploader.failure is None else {}
        with ThreadPoolExecutor(THREADS, "release") as threads:
            list(threads.map(self._uploader.release, delivered))
        if old := [name for name, since in leftovers.items() if now - since > _LEFTOVER_SECONDS][:_BATCH]:
            self._storage.sealer.seal()
            self._spool.rescue(_releasable(self._storage, old))


def flush(storage: Storage) -> None:
    """Blocks for a few seconds at most. For a server that has stopped, whose disk may not be seen again."""
    if not isinstance(storage.recordings, Spool):
        return
    deadline = time.monotonic() + FLUSH_SECONDS
    with contextlib.closing(Uploader(storage.recordings)) as uploader:
        while (backlog := uploader.step(hurry=True)).files and not backlog.away and time.monotonic() < deadline:
            time.sleep(0.05)
    if backlog.files:
        log.error("%d recordings have not reached the bucket, and will at the next start", backlog.files)


def move(storage: Storage) -> int:
    """Blocks. Seals, and moves a stopped server's files to any bucket, unless they await a transcript. Counts them."""
    spool = storage.recordings
    storage.sealer.seal()
    if not isinstance(spool, Spool):
        return 0
    names = _releasable(storage, [name for name, _ in spool.files() if not spool.is_growing(name)])
    for start in range(0, len(names), _BATCH):
        spool.rescue(names[start : start + _BATCH])
        with ThreadPoolExecutor(THREADS, "release") as threads:
            list(threads.map(spool.release, names[start : start + _BATCH]))
    return len(names)


def _releasable(storage: Storage, names: list[str]) -> list[str]:
    """The files that neither the sealer nor the transcriber still needs. Those two must never wait for the bucket."""
    if not names:
        return []
    with storage.store.reading() as db:
        waiting = db.scalars(select(recordings.c.name).where(recordings.c.state.in_(("open", "closed"))))
        steps = {_step(name) for name in waiting}
    return [name for name in names if _step(name) not in steps]


def _step(name: str) -> tuple[str, ...]:
    """What a recording's name and its transcript's have in common."""
    return tuple(name.split(".")[:2])
