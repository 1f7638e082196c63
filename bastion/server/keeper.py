"""The keeper: a process beside the relay that seals journals, makes transcripts, alerts and erases what is due.

That work would delay typing if it shared the relay's interpreter. The keeper ends when its standard input does,
so it cannot outlive a server that was killed. The server writes the files in force there.
"""

import itertools
import logging
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator

from bastion.archive.storage import Storage
from bastion.archive.transcripts import TranscriptWorker
from bastion.archive.uploads import UploadWorker
from bastion.audit.dead_nodes import DeadNodeReaper
from bastion.audit.retention import RetentionEraser
from bastion.base.clock import Clock
from bastion.config.settings import Settings
from bastion.server.garbage import GarbageCollector
from bastion.store.relays import leads_here
from recordings.spool import Spool

SEAL_SECONDS = 0.4
log = logging.getLogger(__name__)


def run(storage: Storage, clock: Clock, config: Iterator[Settings]) -> None:
    # Ctrl-C and a service manager signal the whole group. The server says when the keeper is done.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.nice(5)
    eraser = RetentionEraser(storage.store, storage.sealer, storage.recordings, clock)
    first = next(config)

    def erase() -> None:
        if any(eraser.periods):
            eraser.poll(leads=leads_here(storage.store))

    transcriber = TranscriptWorker(storage, clock)
    jobs: list[Callable[[], None]] = [storage.sealer.seal, transcriber.catch_up, transcriber.alerts.poll, erase]
    if storage.store.shared:
        jobs.append(DeadNodeReaper(storage.store, storage.sealer, clock, first.server.storage.give_up).poll)
    if isinstance(storage.recordings, Spool):
        uploads = UploadWorker(storage, clock)
        jobs += [uploads.stream, uploads.settle]
    for work in (*jobs, GarbageCollector().poll):
        threading.Thread(target=_repeat, args=(work,), daemon=True).start()
    for settings in itertools.chain([first], config):
        eraser.periods = settings.server.retention.recordings, settings.server.retention.events
        transcriber.period = eraser.periods[0] or eraser.periods[1]
    # Each job is safe to interrupt at any point, and the next keeper resumes it.
    os._exit(0)


def _repeat(work: Callable[[], None]) -> None:
    complaints: deque[str] = deque(maxlen=8)
    while not threading.Event().wait(SEAL_SECONDS):
        try:
            work()
            complaints.clear()
        except Exception as error:
            if str(error) not in complaints:
                log.error("the keeper will try again: %s", error)
                complaints.append(str(error))
