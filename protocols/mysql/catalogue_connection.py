"""The second connection of a session, so that the user's warnings and counts stay theirs.

In a burst of statements it takes the server's own metadata locks on their tables, as any transaction that has read a
table does. No session can redefine a table while that lock is held, so its definition need not be asked for again.
"""

import asyncio
import re
import time
from collections.abc import Sequence
from functools import partial

from protocols.contract import Code
from protocols.database.connection import DatabaseConnection
from protocols.database.upstream import QueryFailed
from protocols.mysql import upstream
from protocols.mysql.analysis.facts import BURST_SECONDS
from protocols.sql.catalogue import TextRows

# A transaction lasts for `BURST_SECONDS` at most, which is also the longest that its locks make a change wait. After
# this long it is not relied on, so that in a burst the flight which begins the next one also ends it.
_SURE_SECONDS = 0.8 * BURST_SECONDS
_SECONDS = 60
# The connection is idle while a statement runs, and must keep its name locks for that long.
_IDLE = "wait_timeout = 31536000"
_SETTINGS = f"SET NAMES utf8mb4, sql_mode = '', autocommit = 1, {_IDLE}"
# If the relay freezes or is cut off, the server frees the metadata locks by itself.
_BEGIN = "SET autocommit = 0, wait_timeout = 5"
_COMMIT = "COMMIT AND NO CHAIN NO RELEASE"
_END = f"SET autocommit = 1, {_IDLE}"
_ONLY_READING = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY"
# The hint keeps MySQL from waiting, since its least lock_wait_timeout is a second.
_LOCK = "SELECT /*+ MAX_EXECUTION_TIME(10) */ 1 FROM {} LIMIT 0"
_WOULD_WAIT = ("1205", "1213", "3024")
# A cluster, or a reader of another server's storage, applies a change without waiting for a local lock.
_TRAITS = (
    "SHOW GLOBAL VARIABLES WHERE variable_name IN "
    "('version', 'innodb_read_only', 'wsrep_on', 'ndb_version', 'aurora_version', 'memsql_version')"
)
_OTHER_SERVERS = re.compile(r"tidb|vitess|oceanbase", re.IGNORECASE)


class CatalogueConnection:
    """The connection on which one session reads the catalogue and holds its locks. It opens when first needed."""

    def __init__(self, owner: DatabaseConnection) -> None:
        self._owner = owner
        self._server: upstream.TargetConnection | None = None
        self._turn = asyncio.Lock()
        self._waits = True
        self._losses = 0
        self._honours_locks: bool | None = None
        # The number of the latest transaction, and until when its locks are sure. It is open while the event is set.
        self._transaction = 0
        self._sure_until = self._ends_at = 0.0
        self._is_open = asyncio.Event()

    @property
    def losses(self) -> int:
        """How often the server has closed it, and so has freed its locks."""
        if not self._turn.locked():
            self._notice_loss()
        return self._losses

    @property
    def transaction(self) -> int | None:
        """The number of the transaction whose locks are held at this moment."""
        if time.monotonic() < self._sure_until and self._server and self._server.socket.quiet:
            return self._transaction
        return None

    @property
    def has_locked(self) -> bool:
        """Whether it holds metadata locks, or did so a moment ago."""
        return time.monotonic() < self._ends_at + BURST_SECONDS

    async def ask(self, sql: str) -> TextRows:
        """It must wait for locks, or MariaDB would leave a locked table out of information_schema."""
        await self.unlock()
        return (await self._results(sql, waits=True))[0]

    async def ask_without_tables(self, sql: str) -> TextRows:
        return (await self._results(sql, waits=None))[0]

    async def release(self, sql: str) -> None:
        """Sends a statement that frees locks. If the connection is lost they are free, and the session goes on."""
        async with self._turn:
            self._notice_loss()
            try:
                if self._server:
                    async with asyncio.timeout(_SECONDS):
                        await self._server.results(sql)
            except (OSError, EOFError, QueryFailed):
                self._drop()

    async def show(self, statements: Sequence[str]) -> list[TextRows]:
        """It must not wait: SHOW queues behind a FLUSH TABLES, which may be waiting for the user's own statement."""
        try:
            return await self._results(";".join(statements), waits=False)
        except QueryFailed:
            # After a deadlock the server has ended the transaction.
            await self.unlock()
            raise

    async def lock_and_show(self, tables: Sequence[str], statements: Sequence[str]) -> list[TextRows]:
        if not self._turn.locked():
            self._notice_loss()
        if self._honours_locks is None:
            self._honours_locks = False
            self._honours_locks = _honours_locks((await self.show([_ONLY_READING, _TRAITS]))[-1])
        if not self._honours_locks:
            return await self.show(statements)
        locking = [_LOCK.format(table) for table in tables]
        if (now := time.monotonic()) >= self._sure_until:
            locking[:0] = [_COMMIT, _BEGIN] if self._is_open.is_set() else [_BEGIN]
            self._is_open.set()
            self._transaction += 1
            self._sure_until, self._ends_at = now + _SURE_SECONDS, now + BURST_SECONDS
        return (await self.show([*locking, *statements]))[len(locking) :]

    async def wait_for_changes(self, tables: Sequence[str]) -> None:
        """If a change is waiting for one of these tables, waits until no session's burst can be holding it up."""
        probes = [_LOCK.format(table) for table in tables]
        if self._is_open.is_set():
            # A lock that is held already is granted again, whoever waits.
            self._is_open.clear()
            self._sure_until = 0
            probes.insert(0, _END)
        try:
            await self.show(probes)
        except QueryFailed as error:
            if error.number in _WOULD_WAIT:
                await asyncio.sleep(2 * BURST_SECONDS)
            elif len(tables) > 1:
                # The login may not read one of them.
                for table in tables:
                    await self.wait_for_changes([table])

    async def unlock(self) -> None:
        """Frees the metadata locks."""
        if self._is_open.is_set():
            self._is_open.clear()
            self._sure_until = 0
            await self.release(_END)
        elif self._turn.locked():
            # `expire` may have asked for that, and have had no answer yet.
            async with self._turn:
                pass

    async def expire(self) -> None:
        """Runs as long as the session. It frees the locks even under a statement, which may be behind a change."""
        while True:
            await self._is_open.wait()
            while (left := self._ends_at - time.monotonic()) > 0:
                await asyncio.sleep(left)
            await self.unlock()

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _notice_loss(self) -> None:
        if self._server and not self._server.socket.quiet:
            self._drop()

    def _drop(self) -> None:
        self.close()
        self._server, self._sure_until, self._honours_locks = None, 0, None
        self._losses += 1

    async def _results(self, sql: str, *, waits: bool | None) -> list[TextRows]:
        owner = self._owner
        try:
            async with self._turn, asyncio.timeout(_SECONDS):
                self._notice_loss()
                if self._server is None:
                    self._server = await owner.log_in(partial(upstream.log_in, multi_statements=True))
                    self._waits = True
                    await self._server.query(_SETTINGS)
                if waits is not None and waits != self._waits:
                    await self._server.query(f"SET lock_wait_timeout = {'DEFAULT' if waits else 0}")
                    self._waits = waits
                return await self._server.results(sql)
        except (OSError, EOFError):
            raise owner.session.refuse(Code.TARGET_LOST, f"the catalogue of {owner.target} could not be read") from None


def _honours_locks(variables: TextRows) -> bool:
    """Whether it is a plain MySQL or MariaDB, on which every change of a table waits for the table's readers."""
    traits = {name: value or "" for name, value in variables}
    if _OTHER_SERVERS.search(traits.pop("version", "")) or "innodb_read_only" not in traits:
        return False
    return all(value == "OFF" for value in traits.values())
