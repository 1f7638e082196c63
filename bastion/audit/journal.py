"""This process's journal: events on local disk, before they are in the database.

A writer holds `NAME.lock` for as long as it lives, and appends to `NAME.000001.log` and so on. A line is a CRC-32
in hex, a space and the event. A segment is complete once its writer has a later one or has died.

A failed write or sync may have lost anything since the last good sync. So the segment is given up, and all of that
is written again to a new one. The sealer drops duplicates by their ids.

A line of megabytes is written ahead by a thread, to a draft. It is appended by renaming that as the next segment.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import secrets
import time
import weakref
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bastion.base.disk import sync_folder

SYNC_SECONDS = 0.05
RETRY_SECONDS = 0.5
SEGMENT_BYTES = 8 * 1024 * 1024
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND

log = logging.getLogger(__name__)


class JournalError(Exception):
    """A failure to write or sync the journal."""


def frame(body: bytes) -> bytes:
    # `join` gives up the interpreter's lock while it copies a long body.
    return b"".join((b"%08x " % zlib.crc32(body), body, b"\n"))


def unframe(line: bytes) -> bytes | None:
    """None if the line is torn or damaged."""
    body = line[9:-1]
    return body if body and frame(body) == line else None


class Draft:
    """A file with one line, which is not in the journal yet. Unless it is appended, it is deleted with this object."""

    def __init__(self, path: Path, body: bytes) -> None:
        """Blocks, and raises OSError."""
        self.path, self.line = path, frame(body)
        self.file = os.open(path, _NEW_FILE, 0o600)
        self.discard = weakref.finalize(self, _discard, path, self.file)
        try:
            rest = memoryview(self.line)
            while rest:
                rest = rest[os.write(self.file, rest) :]
        except OSError:
            self.discard()
            raise


def _discard(path: Path, file: int) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
    with contextlib.suppress(OSError):
        os.close(file)


class Journal:
    """One process's append-only file of events, which a task syncs in the background."""

    def __init__(self, folder: Path, make_room: Callable[[int], None] = lambda size: None) -> None:
        """After a failure, `make_room` is given the size of what is to be written again."""
        self._make_room = make_room
        self.name = f"{time.time_ns():020d}-{secrets.token_hex(4)}"
        # Why events cannot be written, while they cannot.
        self.failure: str | None = None
        self._folder = folder
        self._lock: int | None = None
        self._file: int | None = None
        self._retired: list[int] = []
        # Segments that a draft has followed, and that the next sync must include.
        self._followed: list[int] = []
        self._segments = self._size = 0
        self._new_entry = False
        # A disk that takes writes may still be losing them, so only a good sync ends a failed one.
        self._sync_failed = False
        self._unsynced: list[bytes] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._dirty = asyncio.Event()
        self._urgent = asyncio.Event()
        self._closing = False
        self._thread = ThreadPoolExecutor(1, "journal")
        self._syncing = asyncio.create_task(self._keep_synced())

    def draft(self, body: bytes) -> Draft | None:
        """Blocks, in any thread. If it fails, `append` is left to meet the disk's trouble."""
        with contextlib.suppress(OSError):
            # The sealer finds a dead writer's drafts by its lock.
            if self._lock is not None and not self.failure:
                return Draft(self._folder / f"{self.name}.{secrets.token_hex(8)}.draft", body)
        return None

    def append(self, body: bytes, draft: Draft | None = None) -> None:
        """Once this returns, the event survives the process's death. It survives power loss soon after."""
        if draft and self._adopt(draft):
            return
        if self._sync_failed:
            raise JournalError(self.failure)
        if self.failure:
            self._recover()
        line = frame(body)
        self._write(line)
        self._unsynced.append(line)
        self._dirty.set()

    def keep(self, body: bytes) -> None:
        """Appends an event that has already happened, and so cannot be refused. If need be it waits in memory."""
        try:
            self.append(body)
        except JournalError:
            self._unsynced.append(frame(body))

    async def sync(self) -> None:
        """Returns when all that was appended is on disk. Callers that come together share one sync."""
        if not (self._unsynced or self.failure):
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._dirty.set()
        self._urgent.set()
        await waiter

    def rotate(self) -> None:
        """Begins a new segment, so that the sealer deletes the last. What is not yet synced is written again."""
        if self._file is not None and self._size > 1:
            self._retire()
            self._dirty.set()
            with contextlib.suppress(JournalError):
                self._write(b"\n" + b"".join(self._unsynced))

    async def aclose(self) -> None:
        self._closing = True
        self._dirty.set()
        self._urgent.set()
        await self._syncing
        if self._unsynced:
            log.error("%d events could not be written: %s", len(self._unsynced), self.failure)
        self._thread.shutdown()
        for descriptor in (*self._retired, *self._followed, self._file, self._lock):
            if descriptor is not None:
                os.close(descriptor)

    def _adopt(self, draft: Draft) -> bool:
        """Makes the draft the current segment, or else deletes it."""
        if not self.failure:
            self._segments += 1
            try:
                draft.path.rename(self._path())
            except OSError:
                self._segments -= 1
            else:
                draft.discard.detach()
                if self._file is not None:
                    self._followed.append(self._file)
                self._file, self._size, self._new_entry = draft.file, len(draft.line), True
                self._unsynced.append(draft.line)
                self._dirty.set()
                return True
        draft.discard()
        return False

    def _write(self, data: bytes) -> None:
        try:
            file = self._open() if self._file is None else self._file
            self._size += len(data)
            while data:
                data = data[os.write(file, data) :]
        except OSError as error:
            raise self._fail(error) from error

    def _open(self) -> int:
        if self._lock is None:
            # The file is locked before it gets its name, so that the sealer never takes a new writer for a dead one.
            draft = self._folder / f".{self.name}"
            lock = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                draft.rename(self._folder / f"{self.name}.lock")
            except OSError:
                os.close(lock)
                raise
            self._lock = lock
        self._segments += 1
        self._file = os.open(self._path(), _NEW_FILE, 0o600)
        self._size, self._new_entry = 0, True
        return self._file

    def _path(self) -> Path:
        return self._folder / f"{self.name}.{self._segments:09d}.log"

    def _retire(self) -> None:
        """Only the syncing task closes a descriptor, since its thread may be using it."""
        if self._file is not None:
            self._retired.append(self._file)
            self._file = None

    def _fail(self, error: OSError) -> JournalError:
        if not self.failure:
            log.error("the journal cannot be written, so actions are refused: %s", error)
        self.failure = error.strerror or str(error)
        self._retire()
        self._dirty.set()
        return JournalError(self.failure)

    def _recover(self) -> None:
        with contextlib.suppress(OSError):
            self._make_room(sum(map(len, self._unsynced)))
        try:
            # The blank line is a probe, for when there is nothing to write again.
            self._write(b"\n" + b"".join(self._unsynced))
        except JournalError:
            with contextlib.suppress(OSError):
                self._path().unlink()
            raise
        if not self._sync_failed:
            self.failure = None

    async def _keep_synced(self) -> None:
        while True:
            await self._dirty.wait()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS if self.failure else SYNC_SECONDS):
                    await self._urgent.wait()
            self._dirty.clear()
            self._urgent.clear()
            last, waiters, self._waiters = self._closing, self._waiters, []
            error = None
            try:
                await self._sync()
            except JournalError as failure:
                error = failure
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_exception(JournalError(*error.args)) if error else waiter.set_result(None)
            if last:
                return

    async def _sync(self) -> None:
        while self._retired:
            os.close(self._retired.pop())
        followed, self._followed = self._followed, []
        self._retired += followed
        if self.failure:
            # What they hold is written again.
            followed = []
            self._recover()
        file, count, new_entry = self._file, len(self._unsynced), self._new_entry
        if file is None:
            return
        self._new_entry = False
        if self._size >= SEGMENT_BYTES:
            self._retire()
        try:
            await asyncio.get_running_loop().run_in_executor(self._thread, self._flush, [*followed, file], new_entry)
        except OSError as error:
            self._sync_failed = True
            raise self._fail(error) from error
        del self._unsynced[:count]
        if self._sync_failed:
            self._sync_failed, self.failure = False, None
            if self._unsynced:
                # These were kept in memory while the sync ran.
                self._write(b"".join(self._unsynced))
                self._dirty.set()

    def _flush(self, files: list[int], new_entry: bool) -> None:
        for file in files:
            os.fsync(file)
        if new_entry:
            sync_folder(self._folder)
