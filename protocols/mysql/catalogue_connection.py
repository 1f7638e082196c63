"""The second connection of a session, so that the user's warnings and counts stay theirs."""

import asyncio
from collections.abc import Sequence
from functools import partial

from protocols.contract import Code
from protocols.database.connection import DatabaseConnection
from protocols.mysql import upstream
from protocols.sql.catalogue import TextRows

_SECONDS = 60
# The connection is idle while a statement runs, and must keep its locks for that long.
_SETTINGS = "SET NAMES utf8mb4, sql_mode = '', autocommit = 1, wait_timeout = 31536000"


class CatalogueConnection:
    """The connection on which one session reads the catalogue and holds its name locks. It opens when first needed."""

    def __init__(self, owner: DatabaseConnection) -> None:
        self._owner = owner
        self._server: upstream.TargetConnection | None = None
        self._turn = asyncio.Lock()
        self._waits = True
        self._losses = 0

    @property
    def losses(self) -> int:
        """How often the server has closed it, and so has freed its locks."""
        if not self._turn.locked():
            self._notice_loss()
        return self._losses

    async def ask(self, sql: str) -> TextRows:
        """It must wait for locks, or MariaDB would leave a locked table out of information_schema."""
        return (await self._results(sql, waits=True))[0]

    async def ask_without_tables(self, sql: str) -> TextRows:
        return (await self._results(sql, waits=None))[0]

    async def show(self, statements: Sequence[str]) -> list[TextRows]:
        """It must not wait: SHOW queues behind a FLUSH TABLES, which may be waiting for the user's own statement."""
        return await self._results(";".join(statements), waits=False)

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _notice_loss(self) -> None:
        if self._server and not self._server.socket.quiet:
            self._server.close()
            self._server = None
            self._losses += 1

    async def _results(self, sql: str, *, waits: bool | None) -> list[TextRows]:
        owner = self._owner
        try:
            async with self._turn, asyncio.timeout(_SECONDS):
                self._notice_loss()
                if self._server is None:
                    self._server, self._waits = (
                        await owner.log_in(partial(upstream.log_in, multi_statements=True)),
                        True,
                    )
                    await self._server.query(_SETTINGS)
                if waits is not None and waits != self._waits:
                    await self._server.query(f"SET lock_wait_timeout = {'DEFAULT' if waits else 0}")
                    self._waits = waits
                return await self._server.results(sql)
        except (OSError, EOFError):
            raise owner.session.refuse(Code.TARGET_LOST, f"the catalogue of {owner.target} could not be read") from None
