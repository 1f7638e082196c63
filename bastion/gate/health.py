import asyncio
import contextlib
import logging
import os
from collections import Counter
from collections.abc import AsyncIterator, Sequence

from bastion.audit.logger import AuditLogger
from bastion.audit.sealer import HEARTBEAT
from bastion.base.clock import Clock
from bastion.base.reserve import DiskRoom
from bastion.gate.disk_shares import DiskShares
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
DISK_FULL = "recordings cannot be written (No space left on device)"
# Once the keeper is this late, it may be that its writes fail.
_LATE_SECONDS = 3

log = logging.getLogger(__name__)


class LimitReached(OSError):
    """The error of a recording that a limit has stopped. It says nothing about any other recording."""


class Health:
    """The state of a relay's journal, disk and database. While it cannot keep evidence, actions are refused."""

    def __init__(self, store: Store, recordings: RecordingFolder, audit: AuditLogger, clock: Clock) -> None:
        # `leaving` is set from SIGTERM on, and `stopping` from when the listeners close.
        self.leaving = self.stopping = False
        self.starting = True
        self.reserve = store.reserve
        self.room = self.reserve.measure()
        # While the disk has nothing to spare, nothing is recorded.
        self.disk_full = False
        self.shares = DiskShares(clock)
        self.limits_reached = Counter(dict.fromkeys(("sessions-per-user", "recording-limit", "disk-filling"), 0))
        self._store = store
        self._recordings = recordings
        self._audit = audit
        self._clock = clock
        self._recording_failure: str | None = None
        self._sealed = self._reached = clock.monotonic()
        self._heartbeat = 0
        # Whether the poll for revocations succeeds. Sessions last for as long as it does, even if writes fail.
        self.database_up = True
        self._low = False

    @property
    def obstacle(self) -> str | None:
        """Why no action may start. A journal that has failed says so itself, when it is tried."""
        if self.disk_full:
            return DISK_FULL
        if self._recording_failure:
            return f"recordings cannot be written ({self._recording_failure})"
        if self.seal_age > SEALING_SECONDS:
            return f"the audit log has not been sealed for over {SEALING_SECONDS} seconds"
        return None

    @property
    def seal_age(self) -> float:
        return self._clock.monotonic() - self._sealed

    @property
    def is_database_usable(self) -> bool:
        return self.database_up and self._store.writes.is_up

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
        if not self.database_up:
            return self.obstacle or "the database is out of reach"
        return self.obstacle or (None if self._store.writes.is_up else "the database cannot be written")

    def recording_failed(self, error: OSError) -> str:
        if isinstance(error, LimitReached):
            return str(error)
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

    async def probe_database(self) -> None:
        """Call every second or so."""
        await self._store.probe(doubtful=self.seal_age > _LATE_SECONDS)

    async def poll(self) -> None:
        """Call every second or so."""
        heartbeat, room, records = await asyncio.to_thread(self._inspect_disk)
        if heartbeat != self._heartbeat:
            self._heartbeat, self._sealed = heartbeat, self._clock.monotonic()
        if records:
            self._recording_failure = None
        self._follow_disk(room)

    def _follow_disk(self, room: DiskRoom) -> None:
        audit, was_full = self._audit, self.disk_full
        # It takes some room to end the state, so that it does not come and go with each write.
        self.disk_full = room.spare < (room.reserve_size // 8 if was_full else 0)
        audit.is_out_of_room = self.disk_full and room.is_exhausted
        if self.disk_full and not was_full:
            self.reserve.make_room()
            audit.alert({}, "the disk is full, so actions are refused until it has room", code="disk-full")
        elif was_full and not self.disk_full:
            log.info("the disk has room again")
        if room.is_short and (not self.room.is_short or self.disk_full != was_full):
            # The sealer then deletes the segment, which may take megabytes.
            audit.journal.rotate()
        self.shares.follow(room)
        if room.free < LOW_DISK_BYTES and not self._low:
            audit.alert(
                {}, f"only {room.free >> 20} MB of disk are left for the journal and recordings", code="low-disk"
            )
        self.room, self._low = room, room.free < LOW_DISK_BYTES * (2 if self._low else 1)

    def _inspect_disk(self) -> tuple[int, DiskRoom, bool]:
        heartbeat, records = self._heartbeat, False
        with contextlib.suppress(OSError):
            heartbeat = (self._store.state / "journal" / HEARTBEAT).stat().st_mtime_ns
        if not (self._recording_failure or self._audit.journal.failure):
            self.reserve.fill()
        room = self.reserve.measure()
        if self._recording_failure and room.spare > 0:
            with contextlib.suppress(OSError):
                # Random, so that it still needs the room once it is compressed.
                self._recordings.put("probe", os.urandom(64 * 1024))
                records = True
        return heartbeat, room, records
