"""The read-only transaction in which the database's own routines run when they are not understood.

A function cannot end a transaction, or change the mode of one that is open. A procedure can, so it runs in an XA
transaction, in which the server refuses COMMIT, ROLLBACK, START TRANSACTION and whatever commits by itself.
"""

import re
import secrets
from dataclasses import replace

from protocols.contract import Code, Refused, Session
from protocols.mysql import wire
from protocols.mysql.statement_analysis import StatementAnalysis
from protocols.mysql.upstream import TargetConnection

_OF_A_TRANSACTION = wire.IN_TRANSACTION | wire.AUTOCOMMIT | wire.READ_ONLY
_COMMIT = "COMMIT AND NO CHAIN NO RELEASE"
_BEGINS = ("START", "BEGIN")
_QUERIES = ("SELECT", "WITH", "(", "TABLE")
_OWN_MODE = re.compile(r"\bread\s+(only|write)\b", re.IGNORECASE)
# What a routine can leave changed, of who the session is and how it is read. MySQL 5.7 has no roles.
_STATE = (
    "MD5(CONCAT_WS('/', @@sql_mode, @@character_set_client, @@character_set_connection, @@character_set_results"
    " /*M! , HEX(CURRENT_ROLE()) */ /*!80000 , HEX(CURRENT_ROLE()) */))"
)


class ReadOnlyGuard:
    """The keeper of one session's transaction while a routine that the bastion has not read may run in it."""

    def __init__(self, session: Session, server: TargetConnection) -> None:
        self._session = session
        self._server = server
        # The bastion has made the open transaction, or else the next one, read-only.
        self._imposed = False
        # The open transaction may have written.
        self._wrote = False
        # For the statement that is being guarded: the state before it, and the statements that end its transaction.
        self._state = ""
        self._ending: list[str] = []

    @property
    def _is_reader(self) -> bool:
        view = self._session.view
        return view.fields.reads_all and not any(map(view.allows, ("insert", "update", "delete")))

    async def before_any(self, analysis: StatementAnalysis) -> None:
        """Begins a reader's transactions read-only, since the mode of an open one cannot be changed."""
        server, fields, kind = self._server, self._session.view.fields, analysis.translation.kind
        is_open = bool(server.status & wire.IN_TRANSACTION)
        reads = analysis.action.read_only or analysis.action.kept_read_only
        # A routine that is vouched for may need to write a temporary table.
        is_vouched = kind == "CALL" and analysis.action.understood and bool(fields.harmless)
        if self._imposed and (is_vouched or not (reads and (is_open or self._is_reader))):
            self._imposed = False
            if not is_open:
                await server.run("SET TRANSACTION READ WRITE")
            elif server.status & wire.READ_ONLY:
                await self._must(_COMMIT, "START TRANSACTION READ WRITE")
        self._wrote = (self._wrote and is_open) or not reads
        if not (is_open or fields.harmless) and self._is_reader:
            begins = kind in _BEGINS or (kind in _QUERIES and not server.status & wire.AUTOCOMMIT)
            if begins and not (kind in _BEGINS and _OWN_MODE.search(analysis.action.command or "")):
                self._imposed = True
                await server.run("SET TRANSACTION READ ONLY")

    async def enter(self, analysis: StatementAnalysis, *, runs: bool = True) -> None:
        """Raises Refused if the session's transaction or locks stand in the way. `runs` is False to prepare it."""
        server, is_call = self._server, runs and analysis.translation.kind == "CALL"
        [[state]] = await server.query(f"SELECT CAST({_STATE} AS BINARY) LIMIT 1")
        # An error does not say whether it ended the transaction, so the last status is not to be trusted.
        self._state, self._ending, status = state or "", [], await self._must("DO 0")
        is_open = bool(status & wire.IN_TRANSACTION)
        if is_open and status & wire.READ_ONLY and not is_call:
            return
        if analysis.under_locks or (is_open and (self._wrote or not (self._imposed or self._is_reader))):
            why = "a routine that is not understood runs in a read-only transaction; end this one, or unlock, first"
            raise self._session.refuse(Code.DENIED, why)
        await self._must(_COMMIT)
        stays_open = is_open or not status & wire.AUTOCOMMIT
        self._imposed |= stays_open
        if is_call:
            # Only a routine that knew this name could end the transaction.
            name = f"'bastion_{secrets.token_hex(16)}'"
            await self._must("SET TRANSACTION READ ONLY", f"XA START {name}")
            self._ending = [f"XA END {name}", f"XA ROLLBACK {name}", *["START TRANSACTION READ ONLY"] * stays_open]
        else:
            await self._must("START TRANSACTION READ ONLY")
            self._ending = [] if stays_open else [_COMMIT]
        if not server.status & wire.READ_ONLY:
            raise Refused(Code.FAILED, "the server does not say that its transaction is read-only")

    async def leave(self) -> None:
        """Raises Refused, which ends the session, if a routine has changed what the bastion relies on."""
        for sql in self._ending:
            # After a deadlock, XA END fails and XA ROLLBACK works.
            await (self._server.run(sql) if sql.startswith("XA END") else self._must(sql))
        # A SELECT would change FOUND_ROWS(). This fails if the state differs, and otherwise changes nothing.
        check = f"SET @@sql_mode = IF({_STATE} = '{self._state}', @@sql_mode, 'changed')"
        if isinstance(answer := await self._server.run(check), wire.ErrorPacket):
            why = "a routine that is not understood has changed the session's role or character set"
            raise self._session.refuse(Code.SETTING, why)
        self._server.status = answer.status

    def with_status(self, last: bytes) -> bytes:
        """Gives a statement's last packet the state of the client's own transaction."""
        if wire.is_error(last):
            return last
        ending = wire.OkPacket.read(last)
        status = ending.status & ~_OF_A_TRANSACTION | self._server.status & _OF_A_TRANSACTION
        return bytes(replace(ending, status=status))

    async def _must(self, *statements: str) -> int:
        for sql in statements:
            if isinstance(answer := await self._server.run(sql), wire.ErrorPacket):
                raise Refused(Code.FAILED, f"the transaction could not be kept read-only (error {answer.code})")
            self._server.status = answer.status
        return self._server.status
