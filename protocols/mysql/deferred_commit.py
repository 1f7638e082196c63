from dataclasses import dataclass, replace

from protocols.contract import Code, Refused
from protocols.mysql import wire
from protocols.mysql.upstream import TargetConnection

_SAVEPOINT = "bastion_before_result"
_MARK = f"SAVEPOINT {_SAVEPOINT}"
_OF_A_TRANSACTION = wire.IN_TRANSACTION | wire.AUTOCOMMIT
_ONLY = "AND NO CHAIN NO RELEASE"


@dataclass(frozen=True)
class DeferredCommit:
    """A savepoint or a transaction that lets one statement be undone until its result has been released.

    Inside a transaction only the statement is undone, as after any MySQL error. Otherwise it gets a transaction of its
    own. If the savepoint is gone afterwards, a procedure has ended that transaction, and its state is left as it is.
    """

    server: TargetConnection
    alone: bool
    locked: bool

    @classmethod
    async def begin(cls, server: TargetConnection, *, locked: bool) -> "DeferredCommit":
        """`locked` is for a session with LOCK TABLES in force, which START TRANSACTION would end."""
        # An error does not say whether it ended the transaction, so the last status is not to be trusted.
        if alone := (await _must(server, _MARK)).status & _OF_A_TRANSACTION == wire.AUTOCOMMIT:
            await _must(server, "SET autocommit = 0" if locked else "START TRANSACTION")
            await _must(server, _MARK)
        return cls(server, alone=alone, locked=locked)

    async def commit(self, last: bytes) -> bytes:
        """Returns what the client is told in place of the statement's last packet."""
        if not self.alone:
            return last
        released = await self.server.run(f"RELEASE SAVEPOINT {_SAVEPOINT}")
        is_ours = isinstance(released, wire.OkPacket) and bool(released.status & wire.AUTOCOMMIT or self.locked)
        ended = await self._end("COMMIT" if is_ours else None)
        if isinstance(ended, wire.ErrorPacket) or wire.is_error(last):
            return bytes(ended) if isinstance(ended, wire.ErrorPacket) else last
        ending = wire.OkPacket.read(last)
        return bytes(replace(ending, status=ending.status & ~_OF_A_TRANSACTION | ended.status & _OF_A_TRANSACTION))

    async def roll_back(self) -> bool:
        """Returns False if something stays, because a procedure committed it or a table's engine cannot undo it."""
        undone = await self.server.run(f"ROLLBACK TO {_SAVEPOINT}")
        if self.alone:
            await self._end("ROLLBACK")
        return isinstance(undone, wire.OkPacket) and not undone.warnings

    async def _end(self, verb: str | None) -> wire.OkPacket | wire.ErrorPacket:
        ended = await self.server.run(f"{verb} {_ONLY}" if verb else "DO 0")
        restored = await _must(self.server, "SET autocommit = 1") if self.locked else ended
        return ended if isinstance(ended, wire.ErrorPacket) else restored


async def _must(server: TargetConnection, sql: str) -> wire.OkPacket:
    if isinstance(answer := await server.run(sql), wire.ErrorPacket):
        raise Refused(Code.FAILED, f"a write cannot be held until its result is released (error {answer.code})")
    return answer
