import secrets
from dataclasses import dataclass

from protocols.postgres import wire
from protocols.postgres.analysis.lookups import QuickCheck
from protocols.postgres.pending import PendingRequest, PendingRequests
from protocols.postgres.statement_analysis import EncodedCheck

_KEPT = 64


@dataclass(slots=True)
class _Kept:
    """One of the bastion's prepared statements on the server."""

    name: bytes
    # The last request of its last execution.
    last: PendingRequest
    # It is replaced when the checks that were encoded for this statement would probably fail.
    token: object


class InternalQueries:
    """The sender of the bastion's own statements, which run in the client's session without the client seeing them.

    The check that comes before each execution costs the server far more to plan than to run, so it is kept prepared.
    The client could replace a prepared statement, so they are all prepared again after anything that might remove one.
    """

    def __init__(self, pending: PendingRequests) -> None:
        # This is the name of the portal, and the prefix of the statements' names.
        self.name = f"bastion_{secrets.token_hex(8)}".encode()
        self._pending = pending
        # The one that was used last comes last.
        self._kept: dict[str, _Kept] = {}
        self._last: PendingRequest | None = None
        self._savepoint = f"SAVEPOINT {self.name.decode()}"
        self._before = self._once(self._savepoint)
        self._after = (
            wire.close(b"P", self.name) + self._once(f"RELEASE {self._savepoint}") + wire.close(b"S", self.name)
        )

    def run(self, sql: str, *, keep: bool = False) -> tuple[PendingRequest, PendingRequest]:
        """Sends a query. Returns the request that will collect its rows, and the last request that was sent."""
        kept = self._kept.pop(sql, None) if keep else None
        name = kept.name if kept else self._free_name() if keep else self.name
        # An error may have left the portal or the statement open.
        if self._last and not self._last.succeeded:
            self._send(wire.close(b"P", self.name))
        if not (kept and kept.last.succeeded):
            kept = None
            self._send(wire.close(b"S", name))
            self._send(wire.parse(name, sql.encode()))
        self._send(wire.bind(self.name, name, (None,) if isinstance(sql, QuickCheck) else ()))
        result = self._send(wire.execute(self.name))
        self._last = last = self._send(wire.close(b"P", self.name))
        if keep:
            self._kept[sql] = _Kept(name, last, kept.token if kept else object())
        else:
            last = self._send(wire.close(b"S", name))
        return result, last

    def encode(self, sql: QuickCheck, stamp: str) -> EncodedCheck | None:
        """The messages of a check that has just given this stamp, which fail once it would give any other."""
        if (kept := self._kept.get(sql)) is None:
            return None
        messages = wire.bind(self.name, kept.name, (stamp.encode(),)) + wire.execute(self.name)
        return EncodedCheck(sql, kept.token, messages)

    def can_run(self, check: EncodedCheck) -> bool:
        """Whether the server still has the statement that a check was encoded for, and the portal is free."""
        if (kept := self._kept.pop(check.sql, None)) is None:
            return False
        self._kept[check.sql] = kept
        return kept.token is check.token and bool(kept.last.succeeded and self._last and self._last.succeeded)

    def guarded(self, check: EncodedCheck) -> bytes:
        """The messages of a check in a transaction block, where a savepoint keeps its failure from aborting that."""
        return self._before + check.messages + self._after

    def undo_guarded(self) -> None:
        """Takes the transaction back to before a `guarded` check that has failed."""
        self.run(f"ROLLBACK TO {self._savepoint}")
        self.run(f"RELEASE {self._savepoint}")

    def note_run(self, check: EncodedCheck, last: PendingRequest) -> None:
        """Notes that a check has been sent which may yet fail. `last` is the last request that went with it."""
        self._kept[check.sql].last = self._last = last

    def _once(self, sql: str) -> bytes:
        name = self.name
        opening = wire.close(b"S", name) + wire.parse(name, sql.encode()) + wire.bind(name, name)
        return opening + wire.execute(name) + wire.close(b"P", name)

    def distrust_checks(self) -> None:
        for kept in self._kept.values():
            kept.token = object()

    def forget(self) -> None:
        self._kept.clear()

    def _free_name(self) -> bytes:
        if len(self._kept) < _KEPT:
            return b"%b_%d" % (self.name, len(self._kept))
        return self._kept.pop(next(iter(self._kept))).name

    def _send(self, message: bytes) -> PendingRequest:
        self._pending.send(message, entry := PendingRequest(message[:1], hidden=True))
        return entry
