"""The room on the state folder's disk, and a reserve of it for the work that must go on when the disk is full.

The reserve is a folder of small files. Deleting one needs no lock, and gives back an inode as well as blocks. They go
only as they are needed, since a program that is filling the disk would take whatever else was given back.
"""

import contextlib
import errno
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

FOLDER = "reserve"
_MIB = 1024 * 1024
_PARTS = 32
# Enough for a transaction, a journal's next lines and the checkpoint file.
_SMALL_WRITE = _MIB // 2
_LEAST_INODES = 4


def no_space() -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def is_no_space(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class DiskRoom:
    """One measurement of the disk, in bytes."""

    free: int
    # What the reserve has now, and when it is whole.
    reserved: int
    reserve_size: int
    # With less than this to spare, the disk is short.
    margin: int

    @property
    def spare(self) -> int:
        """What recordings may still take, so that the reserve is whole and half as much again is free."""
        return self.free + self.reserved - self.reserve_size * 3 // 2

    @property
    def is_short(self) -> bool:
        return self.spare < self.margin

    @property
    def is_exhausted(self) -> bool:
        """Whether half of the reserve has been used. The rest is for locks, retention and a restart."""
        return self.free + self.reserved < self.reserve_size // 2


class DiskReserve:
    """The reserve of one state folder. Any process may use it. Its methods block, briefly."""

    def __init__(self, state: Path) -> None:
        self._state = state
        self._folder = state / FOLDER
        disk = os.statvfs(state)
        total = disk.f_blocks * disk.f_frsize or 1 << 40
        size = min(16 * _MIB, max(total // 16, min(4 * _MIB, total // 4)))
        self._part = max(size // _PARTS // 4096, 1) * 4096
        self._margin = min(total // 8, 256 * _MIB)
        self._reserved = 0

    def measure(self, *, recount: bool = True) -> DiskRoom:
        """Without `recount` it makes two system calls, and takes the reserve to be as it last was."""
        if recount:
            self._reserved = len(self._parts()) * self._part
        # The recordings may have a disk of their own.
        free = min(_free(self._state), _free(self._state / "recordings"))
        return DiskRoom(free, self._reserved, self._part * _PARTS, self._margin)

    def fill(self) -> None:
        """Makes the parts that are missing, unless the disk has nothing to spare."""
        room = self.measure()
        if room.reserved >= room.reserve_size or room.spare < 0:
            return
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, exist_ok=True)
            for number in range(_PARTS):
                with contextlib.suppress(FileExistsError):
                    _allocate(self._folder / f"{number:02d}", self._part)

    def make_room(self, size: int = 0) -> None:
        """Call it before a write. If the disk lacks room for that, it gives up enough of the reserve."""
        if (lacking := max(size, min(_SMALL_WRITE, self._part * 4)) - _free(self._state)) > 0:
            self.release(lacking)

    def make_room_or_raise(self, size: int) -> None:
        """Is like `make_room`, for a write that can wait. It never gets the last quarter of the reserve."""
        if (free := _free(self._state)) < size + self._part * _PARTS // 4:
            room = self.measure()
            if free + room.reserved - size < min(room.reserved, room.reserve_size // 4):
                raise no_space()
        self.make_room(size)

    def release(self, size: int = _SMALL_WRITE) -> None:
        """Gives up this much of the reserve, or what is left of it."""
        for part in self._parts()[: -(-size // self._part)]:
            with contextlib.suppress(OSError):
                part.unlink()

    def rationed(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the blocks of a file that can be written later, or raises OSError if it would crowd out sessions."""
        room = self.measure()
        of_reserve = min(room.reserve_size // 4, room.free + room.reserved - room.reserve_size // 2)
        allowed = room.spare // 2 if room.spare > 0 else of_reserve
        for block in blocks:
            if (allowed := allowed - len(block)) < 0:
                raise no_space()
            self.make_room(len(block))
            yield block

    def _parts(self) -> list[Path]:
        try:
            return list(self._folder.iterdir())
        except OSError:
            return []


def _free(folder: Path) -> int:
    """A file system that gives no figures, as some remote ones do, counts as having room."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return 1 << 62
    if disk.f_files and disk.f_favail < _LEAST_INODES:
        return 0
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else 1 << 62


def _allocate(path: Path, size: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        try:
            with contextlib.suppress(AttributeError, OSError):
                os.posix_fallocate(file.fileno(), 0, size)
            # A file system that compresses keeps no blocks for zeros.
            if os.fstat(file.fileno()).st_blocks * 512 < size:
                file.write(os.urandom(size))
                file.flush()
        except OSError:
            path.unlink()
            raise
