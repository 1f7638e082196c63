import asyncio
import contextlib
import logging
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from bastion.audit.logger import AuditLogger
from bastion.audit.sealer import HEARTBEAT
from bastion.base.clock import Clock
from bastion.identity import revocations
from bastion.store.database import Record, Store
from recordings.storage import RecordingFolder

SEALING_SECONDS = 120
# Without the poll for revocations a change to someone's access cannot be seen, so sessions go on for only this long.
LEASE_SECONDS = 30
LEASE_LOST = f"the database has been out of reach for {LEASE_SECONDS} seconds"
# A poll that takes longer counts as failed until it ends.
POLL_SECONDS = 5
LOW_DISK_BYTES = 512 * 1024 * 1024

log = logging.getLogger(__name__)


class Health:
    """The state of a relay's journal, disk and database. While it cannot keep evidence, actions are refused."""

    def __init__(
        self, state: Path, store: Store, recordings: RecordingFolder, audit: AuditLogger, clock: Clock
    ) -> None:
        # `leaving` is set from SIGTERM on, and `stopping` from when the listeners close.
        self.leaving = self.stopping = False
        self.starting = True
        self.free = 0
        self._state = state
        self._store = store
        self._recordings = recordings
        self._audit = audit
        self._clock = clock
        self._recording_failure: str | None = None
        self._sealed = self._reached = clock.monotonic()
        self._heartbeat = 0
        self.database_up = True
        self._low = False

    @property
    def obstacle(self) -> str | None:
        """Why no action may start. A journal that has failed says so itself, when it is tried."""
        if self._recording_failure:
            return f"recordings cannot be written ({self._recording_failure})"
        if self.seal_age > SEALING_SECONDS:
            return f"the audit log has not been sealed for over {SEALING_SECONDS} seconds"
        return None

    @property
    def seal_age(self) -> float:
        return self._clock.monotonic() - self._sealed

    @property
    def lease_lost(self) -> bool:
        """Whether sessions must end. A poll must have failed too, since a paused process gets one to catch up."""
        return not self.database_up and self._clock.monotonic() - self._reached > LEASE_SECONDS

    @property
    def unready(self) -> str | None:
        if self.starting:
            return "the bastion is starting"
        if self.leaving:
            return "the bastion is stopping"
        if self._audit.journal.failure:
            return f"the audit log cannot be written ({self._audit.journal.failure})"
        return self.obstacle or (None if self.database_up else "the database is out of reach")

    def recording_failed(self, error: OSError) -> str:
        if not self._recording_failure:
            log.error("recordings cannot be written, so actions are refused: %s", error)
        self._recording_failure = error.strerror or str(error)
        return self._recording_failure

    @contextlib.asynccontextmanager
    async def renewing_lease(self, seen: int) -> AsyncIterator[Sequence[Record]]:
        """Yields the revocations after `seen`. Nothing renews the lease but acting on them without an error."""
        began, slow = self._clock.monotonic(), f"it has taken over {POLL_SECONDS} seconds"
        # A slow query is left to run: its thread cannot be stopped, and each retry would tie up another.
        timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll_failed, slow)
        try:
            yield await self._store.read(lambda db: revocations.since(db, seen))
        except Exception as error:
            self._poll_failed(str(error))
            raise
        finally:
            timer.cancel()
        self.database_up, self._reached = True, began

    def _poll_failed(self, reason: str) -> None:
        if self.database_up:
            log.error("the poll for revocations fails, so sessions will end with their lease: %s", reason)
        self.database_up = False

    async def poll(self) -> None:
        """Call every second or so."""
        heartbeat, free, records = await asyncio.to_thread(self._inspect_disk)
        self.free = free
        if heartbeat != self._heartbeat:
            self._heartbeat, self._sealed = heartbeat, self._clock.monotonic()
        if records:
            self._recording_failure = None
        if free < LOW_DISK_BYTES and not self._low:
            self._audit.alert(
                {}, f"only {free >> 20} MB of disk are left for the journal and recordings", code="low-disk"
            )
        self._low = free < LOW_DISK_BYTES * (2 if self._low else 1)

    def _inspect_disk(self) -> tuple[int, int, bool]:
        heartbeat, free = self._heartbeat, LOW_DISK_BYTES
        try:
            free = shutil.disk_usage(self._state).free
            heartbeat = (self._state / "journal" / HEARTBEAT).stat().st_mtime_ns
        except OSError:
            pass
        if self._recording_failure:
            try:
                # Random, so that it still needs the room once it is compressed.
                self._recordings.put("probe", os.urandom(64 * 1024))
                return heartbeat, free, True
            except OSError:
                pass
        return heartbeat, free, False
