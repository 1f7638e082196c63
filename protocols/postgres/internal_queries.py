import secrets

from cachetools import LRUCache

from protocols.postgres import wire
from protocols.postgres.pending import PendingRequest, PendingRequests

_KEPT = 32


class InternalQueries:
    """The sender of the bastion's own statements, which run in the client's session without the client seeing them.

    The check that comes before each execution costs the server far more to plan than to run, so it is kept prepared.
    The client could replace a prepared statement, so they are all prepared again after anything that might remove one.
    """

    def __init__(self, pending: PendingRequests) -> None:
        # This is the name of the portal, and the prefix of the statements' names.
        self.name = f"bastion_{secrets.token_hex(8)}".encode()
        self._pending = pending
        # For each statement, its name and its last execution.
        self._kept: LRUCache[str, tuple[bytes, PendingRequest]] = LRUCache(_KEPT)
        self._last: PendingRequest | None = None

    def run(self, sql: str, *, keep: bool = False) -> tuple[PendingRequest, PendingRequest]:
        """Sends a query. Returns the request that will collect its rows, and the last request that was sent."""
        kept = self._kept.get(sql) if keep else None
        name = kept[0] if kept else self._free_name() if keep else self.name
        # An error may have left the portal or the statement open.
        if self._last and not self._last.succeeded:
            self._send(wire.close(b"P", self.name))
        if not (kept and kept[1].succeeded):
            self._send(wire.close(b"S", name))
            self._send(wire.parse(name, sql.encode()))
        self._send(wire.bind(self.name, name))
        result = self._send(wire.execute(self.name))
        self._last = last = self._send(wire.close(b"P", self.name))
        if keep:
            self._kept[sql] = name, last
        else:
            last = self._send(wire.close(b"S", name))
        return result, last

    def forget(self) -> None:
        self._kept.clear()

    def _free_name(self) -> bytes:
        if len(self._kept) < _KEPT:
            return b"%b_%d" % (self.name, len(self._kept))
        return self._kept.popitem()[1][0]

    def _send(self, message: bytes) -> PendingRequest:
        self._pending.send(message, entry := PendingRequest(message[:1], hidden=True))
        return entry
