import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from protocols.contract import Action, Code, Malformed, Outcome, Refused, Session, WrittenBack
from protocols.database.connection import DatabaseConnection
from protocols.mysql import errors, upstream, wire
from protocols.mysql.analysis.settings import CHARACTER_SETS
from protocols.mysql.catalogue_connection import CatalogueConnection
from protocols.mysql.cells import ResultSetCodec
from protocols.mysql.describe import Describer, ParseContext, SessionSettings, Statement
from protocols.mysql.detecting import SessionDetector
from protocols.mysql.execution import CHANGED, Execution, ExecutionContext
from protocols.mysql.name_locks import NameLocks
from protocols.mysql.planning import Planner
from protocols.mysql.prepared import PreparedStatement
from protocols.mysql.read_only import ReadOnlyGuard
from protocols.mysql.statement_analysis import StatementAnalysis
from protocols.transport.pacing import offload, offload_if_slow
from protocols.transport.streams import TunnelWaiter

MAX_PREPARED = 16_382
MAX_KEPT = 256 << 20
# The cast keeps the name in UTF-8, whatever the connection's character set.
_DATABASE = "CAST(DATABASE() AS BINARY)"
_FACTS = (
    f"SELECT @@version, @@sql_mode, {_DATABASE}, @@lower_case_table_names, "
    "@@character_set_client, @@character_set_connection, @@character_set_results LIMIT 1"
)
_NOT_CARRIED = {0x11: "changing user", **dict.fromkeys((0x12, 0x13, 0x14, 0x15, 0x1E, 0x20), "replication")}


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
        catalogue: CatalogueConnection,
        detector: SessionDetector,
    ) -> None:
        # Whether the server is, or may be, working on something.
        self.busy = False
        self._gate = connection.gate
        self._session = connection.session
        self._client = client
        self._server = server
        self._catalogue = catalogue
        self._detector = detector
        # Whether the client has asked to send several statements at once.
        self.multi_statements = False
        self._read_only = ReadOnlyGuard(self._session, server)
        self.names = NameLocks(self._session, catalogue, lambda: bool(server.status & wire.IN_TRANSACTION))
        self._context = ExecutionContext(
            self._session, client, server, connection.cancel, self._undo_deletes, self._read_only, self.names
        )
        self._prepared: dict[bytes, PreparedStatement] = {}
        self._kept = 0
        # The bastion's own warning on the last statement.
        self._warning: errors.OwnWarning | None = None
        # The open transaction has deleted rows.
        self._deleted = False
        self._describer: Describer
        self._planner: Planner

    async def start(self) -> None:
        """Learns how the server will read this connection's statements."""
        [[version, mode, database, lower, *charsets]] = await self._server.query(_FACTS)
        if self._session.view.inspected and not set(charsets) <= {*CHARACTER_SETS, None}:
            raise self._session.refuse(
                Code.SETTING, f"the character set must be one of {', '.join(CHARACTER_SETS)} here"
            )
        client, _, results = charsets
        settings = SessionSettings(version or "", mode or "", database or "", int(lower or 0), client or "", results)
        self._describer = Describer(self._catalogue.ask, settings, self._detector, self.names.share, self._catalogue)
        self._planner = Planner(self._describer, self._detector, self.names, self._catalogue)

    async def run(self) -> None:
        """Runs until the client sends COM_QUIT."""
        handlers: dict[int, Callable[[bytes], Awaitable[object]]] = {
            0x02: self._use,
            0x03: self._query,
            0x04: self._list_fields,
            0x09: self._pass_on,
            0x0C: self._kill_process,
            0x0E: self._pass_on,
            0x16: self._prepare,
            0x17: self._execute,
            0x18: self._long_data,
            0x19: self._close,
            0x1A: self._reset,
            0x1B: self._set_option,
            0x1C: self._fetch,
            0x1F: self._reset_connection,
        }
        while True:
            self._client.number, self.busy = 0, False
            self._session.set_busy(False)
            # A session that ends in mid-statement keeps its locks until that statement has been cancelled.
            await self.names.finish()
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
                if not (isinstance(refusal, _RefusedByGate) or refusal.code in _RECOVERABLE):
                    raise
                await self._client.flush(errors.refusal_packet(refusal))

    async def _first(self, sql: str, at: int = 0) -> tuple[Statement | None, int]:
        return await offload_if_slow(partial(self._describer.first, sql, at))

    async def _describe(self, statement: Statement, context: ParseContext | None = None) -> StatementAnalysis:
        await self.names.finish()
        return await self._planner.describe(statement, self._session.view, context)

    async def _begin(
        self,
        analysis: StatementAnalysis,
        values: Sequence[bytes | None] = (),
        sent: Sequence[bytes] = (),
        *,
        may_repeat: bool = False,
    ) -> Execution:
        waiter, self._warning = _HoldWatcher(self._client.stream), None
        is_locked = may_repeat and analysis.plan is not None and self._catalogue.has_locked
        self._deleted &= bool(self._server.status & wire.IN_TRANSACTION)
        action = analysis.action
        if sent or analysis.provisos or analysis.stored or analysis.pending_edits:
            action = await offload(analysis.work(values), self._action, analysis, values, sent)
        try:
            permit = await self._session.begin(action, waiter)
        except Refused as refusal:
            if refusal.code == Code.ENDED:
                raise
            raise _RefusedByGate(refusal.code, str(await self._undo_deletes(refusal))) from None
        self._deleted |= not action.read_only and any(pair.verb == "delete" for pair in action.pairs)
        if waiter.waited and not await self._planner.still_holds(analysis):
            permit.finish(Outcome("failed", reason=CHANGED))
            raise self._session.refuse(Code.CHANGING, CHANGED)
        if analysis.plan is None:
            # It may need its tables to itself, and may not be willing to wait.
            await self._catalogue.unlock()
        execution = Execution(self._context, analysis, permit, binary=bool(sent))
        # A change that waited for a burst's lock overtakes the next read, which is no fault of the client's.
        execution.may_repeat = is_locked and action.read_only and not analysis.catalogue.calls_routines
        return execution

    def _action(self, analysis: StatementAnalysis, values: Sequence[bytes | None], sent: Sequence[bytes]) -> Action:
        action = analysis.bound(values, sent)
        # Even a DELETE in a transaction is final before a dump, whose LOCK TABLES commits it.
        return analysis.with_writes(action, values, {}) if analysis.needs_write_check(self._session.view) else action

    async def _undo_deletes(self, refusal: Refused) -> Refused:
        """Rolls back deletions if the rows' rewrite is refused, or a client that commits anyway would lose them."""
        if not (isinstance(refusal, WrittenBack) and self._deleted):
            return refusal
        self._deleted = False
        if isinstance(ended := await self._server.run("ROLLBACK AND NO CHAIN NO RELEASE"), wire.OkPacket):
            self._server.status = ended.status
        return Refused(refusal.code, f"{refusal}. The transaction had deleted rows, so it was rolled back")

    async def _query(self, payload: bytes) -> None:
        if statement := self._planner.recognise(payload[1:], self._session.view):
            await self._run(statement, False)
            return
        sql = payload[1:].decode(errors="surrogateescape")
        statement, at = await self._first(sql)
        if statement is None:
            # The server answers an empty query with an error, and a comment alone with OK.
            await self._server.command(b"\3/**/" if sql.strip("; \t\r\n") else b"\3")
            await self._client.flush(await self._server.read())
        while statement:
            more = (await self._first(sql, at))[0] is not None
            if more and not self.multi_statements:
                raise Refused(Code.SYNTAX, "this connection did not ask to send several statements at once")
            if statement.blind_kill:
                raise self._session.refuse(Code.UNSUPPORTED, "KILL takes the plain number of one of your own sessions")
            if statement.kill:
                await self._kill(*statement.kill, more=more)
            elif self._warning and errors.WARNINGS_QUERY.fullmatch(statement.text):
                await self._show_warnings(statement.text, self._warning, more)
            elif not await self._run(statement, more):
                return
            # What has just run may have changed how the rest is read.
            statement, at = await self._first(sql, at) if more else (None, at)
            if more and statement is None:
                await self._client.flush(self._ok())

    async def _run(self, statement: Statement, more: bool, *, may_repeat: bool = True) -> bool:
        execution = await self._begin(await self._describe(statement), may_repeat=may_repeat)
        command = b"\3" + statement.text.encode(errors="surrogateescape")
        succeeded = await execution.run([command], more=more, local_file=statement.local_file)
        self._describer.ran(execution.analysis, execution.ran)
        self._warning = execution.warning
        return await self._run(statement, more, may_repeat=False) if execution.is_unanswered else succeeded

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
                [[decoded]] = await self._server.query(f"SELECT {_DATABASE} LIMIT 1")
                name = decoded or ""
            self._describer.use(name)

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
            while self._prepared:
                self._prepared.popitem()[1].reset()
            self._kept = 0
            await self.start()

    async def _prepare(self, payload: bytes) -> None:
        sql, session, server = payload[1:].decode(errors="surrogateescape"), self._session, self._server
        statement, at = await self._first(sql)
        if statement is None or statement.kill or statement.blind_kill or (await self._first(sql, at))[0]:
            raise Refused(Code.SYNTAX, "exactly one statement can be prepared, and not KILL")
        if len(self._prepared) >= MAX_PREPARED or self._kept + len(sql) > MAX_KEPT:
            raise session.refuse(
                Code.UNSUPPORTED, f"a session may keep {MAX_PREPARED} statements, of {MAX_KEPT >> 20} MB"
            )
        analysis, context = await self._describe(statement), self._describer.context()
        action = analysis.action
        # Preparing can evaluate parts of it, so what could never run is refused now.
        if action.leak or analysis.is_forbidden_opaque(session.view):
            (await self._begin(analysis)).close()
        if action.kept_read_only:
            await self._read_only.enter(analysis, runs=False)
        await server.command(b"\x16" + statement.text.encode(errors="surrogateescape"))
        if wire.is_error(answer := await server.read()):
            if action.kept_read_only:
                await self._read_only.leave()
            error = wire.ErrorPacket.read(answer)
            shown, failure = errors.cleaned(error, session, action, sensitive=analysis.sensitive, ran=False)
            session.log_failure(len(action.text), lambda: (action.text, failure))
            await self._client.flush(shown)
            return
        body = wire.BodyReader(answer, 1)
        name, columns, count = body.take(4), body.number(2), body.number(2)
        parameters = [await server.read() for _ in range(count + bool(count))]
        described = [await server.read() for _ in range(columns + bool(columns))]
        if action.kept_read_only:
            await self._read_only.leave()
            parameters[-1:], described[-1:] = (
                map(self._read_only.with_status, each[-1:]) for each in (parameters, described)
            )
        codec = ResultSetCodec(described[:-1], analysis, session.view.fields, binary=True)
        described[:-1] = codec.definitions
        self._prepared[name] = PreparedStatement(name, statement, context, count)
        self._kept += len(statement.text)
        await self._client.flush(answer, *parameters, *described)

    def _named(self, payload: bytes) -> PreparedStatement:
        if (prepared := self._prepared.get(wire.BodyReader(payload, 1).take(4))) is None:
            raise Refused(Code.NO_STATEMENT, "Unknown prepared statement handler")
        return prepared

    async def _execute(self, payload: bytes) -> None:
        prepared = self._named(payload)
        analysis = await self._describe(prepared.statement, prepared.context)
        self._kept -= prepared.size - len(prepared.statement.text)
        call = partial(prepared.call, payload, writes=analysis.changes_rows or analysis.writes_and_answers)
        # Closing a cursor logs its end, which only the loop may do.
        prepared.close_cursor()
        commands, values = await offload(4 * len(payload), call)
        # The commands are given without the statement's id, which differs between two tries.
        sent = [command[5:] for command in commands]
        for may_repeat in (True, False):
            execution = await self._begin(analysis, values, sent, may_repeat=may_repeat)
            await execution.run(commands, local_file=prepared.statement.local_file)
            self._warning = execution.warning
            self._describer.ran(analysis, execution.ran)
            if not execution.is_unanswered:
                break
            analysis = await self._describe(prepared.statement, prepared.context)
        prepared.open = execution if execution.cursor else None

    async def _fetch(self, payload: bytes) -> None:
        execution = self._named(payload).open
        if execution is None or execution.cursor is None:
            raise Refused(Code.NO_CURSOR, "the statement has no open cursor")
        await self._server.command(wire.BodyReader(payload).take(9))
        await execution.fetch()
        self._warning = execution.warning

    async def _long_data(self, payload: bytes) -> None:
        """Buffers a piece of a parameter. The command has no answer, so an error waits for the execution."""
        body = wire.BodyReader(payload, 1)
        prepared, place, data = self._prepared.get(body.take(4)), body.number(2), body.rest()
        if prepared is None:
            return
        too_large = self._kept + len(data) > MAX_KEPT or prepared.size + len(data) > self._client.limit
        if too_large or place >= prepared.count:
            prepared.overflowed = True
        else:
            prepared.long_data.setdefault(place, bytearray()).extend(data)
            self._kept += len(data)

    async def _close(self, payload: bytes) -> None:
        if prepared := self._prepared.pop(payload[1:5], None):
            self._kept -= prepared.size
            prepared.reset()
            await self._server.command(payload[:5])

    async def _reset(self, payload: bytes) -> None:
        prepared = self._named(payload)
        self._kept -= prepared.size - len(prepared.statement.text)
        prepared.reset()
        await self._pass_on(payload, 5)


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


class _RefusedByGate(Refused):
    """The gate's refusal of a statement, with any code. Nothing was sent, so the connection can go on."""


class _HoldWatcher(TunnelWaiter):
    """A waiter that notes whether the statement was held. MySQL has no notice that a client would show."""

    waited = False

    async def tell(self, text: str) -> None:
        self.waited = True
        await super().tell(text)
