import re
from collections.abc import Awaitable, Callable

from protocols.contract import Action, Code, Malformed, Outcome, Refused, Session
from protocols.database.connection import DatabaseConnection
from protocols.mysql import errors, upstream, wire
from protocols.mysql.prepared import PreparedStatements
from protocols.mysql.runner import DATABASE, RefusedByGate, StatementRunner
from protocols.transport.streams import TunnelWaiter

_NOT_CARRIED = {0x11: "changing user", **dict.fromkeys((0x12, 0x13, 0x14, 0x15, 0x1E, 0x20), "replication")}
# These are raised only between answers, so the connection can go on.
_RECOVERABLE = (
    Code.DENIED,
    Code.CANCELLED,
    Code.CHANGING,
    Code.SYNTAX,
    Code.UNSUPPORTED,
    Code.TOO_LARGE,
    Code.NO_STATEMENT,
    Code.NO_CURSOR,
    Code.NO_THREAD,
)


def cancel_key(session: Session, thread: int) -> bytes:
    """The key under which a connection's real id is shared. Only that connection's user can make it."""
    return session.signer.sign(f"mysql {thread}").encode()


class CommandLoop:
    """The loop over a client's commands. The server is sent one statement at a time, exactly as it was judged."""

    def __init__(
        self,
        connection: DatabaseConnection,
        client: wire.PacketStream,
        server: upstream.TargetConnection,
        runner: StatementRunner,
    ) -> None:
        # Whether the server is, or may be, working on something.
        self.busy = False
        self._gate = connection.gate
        self._session = connection.session
        self._client = client
        self._server = server
        self._runner = runner
        self._prepared = PreparedStatements(self._session, client, server, runner)
        # Whether the client has asked to send several statements at once.
        self.multi_statements = False

    async def run(self) -> None:
        """Runs until the client sends COM_QUIT."""
        handlers: dict[int, Callable[[bytes], Awaitable[object]]] = {
            0x02: self._use,
            0x03: self._query,
            0x04: self._list_fields,
            0x09: self._pass_on,
            0x0C: self._kill_process,
            0x0E: self._pass_on,
            0x16: self._prepared.prepare,
            0x17: self._prepared.execute,
            0x18: self._prepared.long_data,
            0x19: self._prepared.close,
            0x1A: self._reset,
            0x1B: self._set_option,
            0x1C: self._prepared.fetch,
            0x1F: self._reset_connection,
        }
        while True:
            self._client.number, self.busy = 0, False
            self._session.set_busy(False)
            # A session that ends in mid-statement keeps its locks until that statement has been cancelled.
            await self._runner.names.finish()
            payload = await self._client.read()
            if not payload:
                raise Malformed("a command is empty")
            if payload[0] == 0x01:
                await self._server.command(payload[:1])
                return
            self._session.touch()
            self.busy = True
            self._session.set_busy(True)
            try:
                if payload[0] not in handlers:
                    what = _NOT_CARRIED.get(payload[0], f"the command {payload[0]}")
                    raise self._session.refuse(Code.UNSUPPORTED, f"{what} is not carried")
                await handlers[payload[0]](payload)
            except Refused as refusal:
                if not (isinstance(refusal, RefusedByGate) or refusal.code in _RECOVERABLE):
                    raise
                await self._client.flush(errors.refusal_packet(refusal))

    async def _query(self, payload: bytes) -> None:
        if statement := self._runner.planner.recognise(payload[1:], self._session.view):
            await self._runner.run(statement, False)
            return
        sql = payload[1:].decode(errors="surrogateescape")
        statement, at = await self._runner.first(sql)
        if statement is None:
            # The server answers an empty query with an error, and a comment alone with OK.
            await self._server.command(b"\3/**/" if sql.strip("; \t\r\n") else b"\3")
            await self._client.flush(await self._server.read())
        while statement:
            more = (await self._runner.first(sql, at))[0] is not None
            if more and not self.multi_statements:
                raise Refused(Code.SYNTAX, "this connection did not ask to send several statements at once")
            if statement.blind_kill:
                raise self._session.refuse(Code.UNSUPPORTED, "KILL takes the plain number of one of your own sessions")
            if statement.kill:
                await self._kill(*statement.kill, more=more)
            elif self._runner.warning and errors.WARNINGS_QUERY.fullmatch(statement.text):
                await self._show_warnings(statement.text, self._runner.warning, more)
            elif not await self._runner.run(statement, more):
                return
            # What has just run may have changed how the rest is read.
            statement, at = await self._runner.first(sql, at) if more else (None, at)
            if more and statement is None:
                await self._client.flush(self._ok())

    async def _show_warnings(self, sql: str, warning: errors.OwnWarning, more: bool) -> None:
        await self._note(sql)
        rows = await self._server.query("SHOW WARNINGS") if warning.has_more else []
        theirs = [[warning.cleaned(self._session.masks.text(cell or "")) for cell in row] for row in rows]
        ending = wire.OkPacket(self._server.status).followed(more)
        await self._client.flush(*errors.show_warnings(sql, warning, theirs, ending))

    def _ok(self, more: bool = False) -> bytes:
        return bytes(wire.OkPacket(self._server.status, affected=0).followed(more))

    async def _note(self, text: str) -> None:
        """Logs a command that needs no grant, but is an action all the same."""
        permit = await self._session.begin(Action((), text, text, read_only=True), TunnelWaiter(self._client.stream))
        permit.finish(Outcome("ok"))

    async def _kill_process(self, payload: bytes) -> None:
        await self._kill(False, wire.BodyReader(payload, 1).number(4))

    async def _kill(self, only_query: bool, thread: int, *, more: bool = False) -> None:
        """Kills only the user's own sessions. All share one login, so the server would let anyone kill anyone."""
        await self._note(f"KILL {'QUERY' if only_query else 'CONNECTION'} {thread}")
        found = await self._gate.resolve_cancel_key(cancel_key(self._session, thread))
        if found is None:
            raise self._session.refuse(Code.NO_THREAD, f"Unknown thread id: {thread}; you can kill only your own")
        try:
            await upstream.kill(found[0], int(found[1]), only_query=only_query)
        except (Refused, OSError, EOFError) as error:
            raise Refused(Code.NO_THREAD, f"thread {thread} could not be killed: {error}") from None
        await self._client.flush(self._ok(more))

    async def _pass_on(self, payload: bytes, size: int = 1) -> bool:
        """Forwards a command that is answered by one packet, and returns whether it succeeded."""
        await self._server.command(payload[:size])
        answer = await self._server.read()
        if answer[:1] == b"\0":
            self._server.status = wire.OkPacket.read(answer).status
        await self._client.flush(answer)
        return not wire.is_error(answer)

    async def _use(self, payload: bytes) -> None:
        name = payload[1:].decode(errors="replace")
        if re.search("[\0\ufffd]", name):
            raise Refused(Code.SYNTAX, "the database's name is not text")
        await self._note(f"USE {name}")
        if await self._pass_on(payload, len(payload)):
            if not name.isascii():
                # The server decoded it in the connection's character set.
                [[decoded]] = await self._server.query(f"SELECT {DATABASE} LIMIT 1")
                name = decoded or ""
            self._runner.describer.use(name)

    async def _list_fields(self, payload: bytes) -> None:
        """Forwards COM_FIELD_LIST, from which the mysql client completes column names."""
        await self._server.command(payload)
        while not (wire.is_eof(answer := await self._server.read()) or wire.is_error(answer)):
            self._client.send(answer)
        await self._client.flush(answer)

    async def _set_option(self, payload: bytes) -> None:
        self.multi_statements = wire.BodyReader(payload, 1).number(2) == 0
        await self._client.flush(bytes(wire.OkPacket(self._server.status)))

    async def _reset_connection(self, payload: bytes) -> None:
        await self._note("reset the connection")
        if await self._pass_on(payload):
            self._prepared.clear()
            await self._runner.start()

    async def _reset(self, payload: bytes) -> None:
        self._prepared.reset(payload)
        await self._pass_on(payload, 5)
