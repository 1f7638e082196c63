"""Keeps one statement's changes from being committed until its result has been released."""

from protocols.contract import Refused
from protocols.mysql import wire
from protocols.mysql.upstream import Server

_SAVEPOINT = "bastion_before_result"
_OF_A_TRANSACTION = wire.IN_TRANSACTION | wire.AUTOCOMMIT


class Uncommitted:
    """Inside a transaction it is a savepoint, so that only the statement is undone, as after any error of MySQL's.

    Otherwise autocommit is off for the one statement. Unlike START TRANSACTION, that releases no table's lock.
    """

    def __init__(self, server: Server, *, alone: bool) -> None:
        self._server = server
        self._alone = alone

    @classmethod
    async def begin(cls, server: Server) -> "Uncommitted":
        # An error does not say whether it ended the transaction, so the last status is not to be trusted.
        marked = await _must(server, f"SAVEPOINT {_SAVEPOINT}")
        if alone := marked.status & _OF_A_TRANSACTION == wire.AUTOCOMMIT:
            await _must(server, "SET autocommit = 0")
        return cls(server, alone=alone)

    def status(self, status: int) -> int:
        """As the client would have had it."""
        return status & ~_OF_A_TRANSACTION | wire.AUTOCOMMIT if self._alone else status

    async def commit(self) -> wire.Error | None:
        if self._alone and isinstance(error := await self._server.run("SET autocommit = 1"), wire.Error):
            await self.roll_back()
            return error
        return None

    async def roll_back(self) -> bool:
        """False if something stays: a procedure has committed it, or a table's engine cannot undo it."""
        undo = "ROLLBACK AND NO CHAIN NO RELEASE" if self._alone else f"ROLLBACK TO {_SAVEPOINT}"
        undone = await self._server.run(undo)
        if self._alone:
            await _must(self._server, "SET autocommit = 1")
        return isinstance(undone, wire.Ending) and not undone.warnings


async def _must(server: Server, sql: str) -> wire.Ending:
    if isinstance(answer := await server.run(sql), wire.Error):
        raise Refused("failed", f"a write cannot be held until its result is released (error {answer.code})")
    return answer
