import hashlib
from typing import Literal

from protocols.contract import Outcome, Permit
from protocols.ssh.paths import readable

# Clients keep many reads in flight, and ask again for what a short one left out.
_MAX_AHEAD = 4 * 1024 * 1024


class TransferredFile:
    """One file that SFTP or scp carries. It is counted and hashed for the log, even if its parts come out of order."""

    def __init__(self, permit: Permit, path: str) -> None:
        self.permit = permit
        self.path = path
        self.failure: str | None = None
        self._size = 0
        self._hash = hashlib.sha256()
        self._hashed = 0
        self._ahead: dict[int, bytes] = {}
        self._in_order = True

    def add(self, offset: int, data: bytes) -> None:
        self._size += len(data)
        if not self._in_order or not data:
            return
        if offset < self._hashed or offset in self._ahead or self._size - self._hashed > _MAX_AHEAD:
            self.stop_hashing()
            return
        self._ahead[offset] = data
        while (piece := self._ahead.pop(self._hashed, None)) is not None:
            self._hash.update(piece)
            self._hashed += len(piece)

    def stop_hashing(self) -> None:
        """What passed is not the file from its start, so a hash of it would mislead."""
        self._in_order = False
        self._ahead.clear()

    def finish(self, *, closed: bool) -> None:
        digest = self._hash.hexdigest() if self._in_order and not self._ahead and not self.failure else None
        result: Literal["ok", "failed", "interrupted"] = "failed" if self.failure else "ok" if closed else "interrupted"
        path = readable(self.path)
        self.permit.finish(Outcome(result, reason=self.failure, path=path, size=self._size, sha256=digest))
