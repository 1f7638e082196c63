"""How many sessions each user has on this node, in all of its relays.

A relay shows its count for a user as the length of a lock on a range of one empty file. The kernel thus keeps the
counts: they are exact at once, need no room on the disk, and go with a relay that dies.
"""

import fcntl
import hashlib
import os
import struct
import sys
from collections import Counter
from pathlib import Path

# An offset has 34 bits of the user's hash, 8 for the worker and 20 for the count.
_USER_BITS, _WORKER_BITS, _COUNT_BITS = 34, 8, 20


class SessionCounts:
    """One relay's counts of sessions by user, and its view of the other relays' counts."""

    def __init__(self, state: Path, worker: int, workers: int) -> None:
        self._path = state / "sessions.lock"
        self._worker = worker
        self._others = [number for number in range(workers) if number != worker]
        self._counts: Counter[str] = Counter()
        self._file: int | None = None

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)

    def add(self, user: str, limit: int) -> bool:
        """Counts one more session, unless the user is at the limit. Raises OSError."""
        key = user.casefold()
        if (own := self._counts[key]) >= limit:
            return False
        if self._others:
            if self._file is None:
                self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            # The place is taken before the others are counted, so that two relays cannot both take the last one.
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _offset(key, self._worker) + own)
        self._counts[key] += 1
        if own + sum(self._count_in(key, worker) for worker in self._others) >= limit:
            self.remove(user)
            return False
        return True

    def remove(self, user: str) -> None:
        key = user.casefold()
        left = self._counts.pop(key) - 1
        if left:
            self._counts[key] = left
        if self._file is not None:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, _offset(key, self._worker) + left)

    def _count_in(self, key: str, worker: int) -> int:
        """A process's adjacent locks merge into one, whose length F_GETLK gives."""
        assert self._file is not None
        start, is_linux = _offset(key, worker), sys.platform == "linux"
        layout = "hhqqi4x" if is_linux else "qqihh"
        asked = (fcntl.F_WRLCK, os.SEEK_SET, start, 1, 0) if is_linux else (start, 1, 0, fcntl.F_WRLCK, os.SEEK_SET)
        found = struct.unpack(layout, fcntl.fcntl(self._file, fcntl.F_GETLK, struct.pack(layout, *asked)))
        kind, length = (found[0], found[3]) if is_linux else (found[3], found[1])
        return 0 if kind == fcntl.F_UNLCK else int(length)


def _offset(key: str, worker: int) -> int:
    hashed = int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()[:8]) >> (64 - _USER_BITS)
    return (hashed << _WORKER_BITS | worker) << _COUNT_BITS
