from dataclasses import dataclass, field
from functools import partial

from protocols.contract import Code, Malformed, Refused, Session
from protocols.mysql import cells, errors, upstream, wire
from protocols.mysql.describe import ParseContext, Statement
from protocols.mysql.execution import Execution
from protocols.mysql.runner import StatementRunner
from protocols.transport.pacing import offload

MAX_PREPARED = 16_382
MAX_KEPT = 256 << 20


@dataclass
class PreparedStatement:
    """A statement that the server has prepared, with the parameters that have come for its next execution."""

    id: bytes
    statement: Statement
    context: ParseContext | None
    count: int
    types: bytes | None = None
    # Long data is buffered until the execution has its permit, so that the gate judges just what the server gets.
    long_data: dict[int, bytearray] = field(default_factory=dict)
    overflowed: bool = False
    open: Execution | None = None

    @property
    def size(self) -> int:
        return len(self.statement.text) + sum(map(len, self.long_data.values()))

    def reset(self) -> None:
        self.long_data, self.overflowed = {}, False
        self.close_cursor()

    def close_cursor(self) -> None:
        if self.open:
            self.open.close()
        self.open = None

    def call(self, payload: bytes, *, writes: bool) -> tuple[list[bytes], list[bytes | None]]:
        """Reads COM_STMT_EXECUTE. Returns the commands to send, of which only the last is answered, and the values."""
        body, long_data, overflowed = wire.BodyReader(payload, 5), self.long_data, self.overflowed
        self.reset()
        # MariaDB 10.11 crashes on a cursor for DELETE ... RETURNING, and any statement may be answered without one.
        cursor = body.take(5)[0] & (not writes)
        command = b"\x17%b%c\1\0\0\0" % (self.id, cursor)
        values: list[bytes | None] = []
        if self.count:
            nulls = body.take((self.count + 7) // 8)
            self.types = body.take(2 * self.count) if body.number(1) else self.types
            if self.types is None:
                raise Malformed("a statement was executed without the types of its parameters")
            start, absent = body.position, int.from_bytes(nulls, "little")
            for place, (kind, flags) in enumerate(zip(self.types[::2], self.types[1::2], strict=True)):
                if place in long_data:
                    values.append(bytes(long_data[place]))
                elif absent >> place & 1 or kind == 6:
                    values.append(None)
                else:
                    values.append(cells.readable(kind, bool(flags & 0x80), cells.read_value(body, kind)))
            # The types are always sent on, since the server never saw a refused execution.
            command += nulls + b"\1" + self.types + payload[start : body.position]
        if overflowed:
            raise Refused(
                Code.TOO_LARGE, "a parameter that was sent in pieces is too large, or is not one of this statement's"
            )
        pieces = [
            b"\x18%b%b%b" % (self.id, place.to_bytes(2, "little"), bytes(data)) for place, data in long_data.items()
        ]
        return [*pieces, command], values


class PreparedStatements:
    """A session's prepared statements, and the COM_STMT commands that act on them."""

    def __init__(
        self, session: Session, client: wire.PacketStream, server: upstream.TargetConnection, runner: StatementRunner
    ) -> None:
        self._session = session
        self._client = client
        self._server = server
        self._runner = runner
        self._prepared: dict[bytes, PreparedStatement] = {}
        self._kept = 0

    async def prepare(self, payload: bytes) -> None:
        sql, session, server = payload[1:].decode(errors="surrogateescape"), self._session, self._server
        statement, at = await self._runner.first(sql)
        if statement is None or statement.kill or statement.blind_kill or (await self._runner.first(sql, at))[0]:
            raise Refused(Code.SYNTAX, "exactly one statement can be prepared, and not KILL")
        if len(self._prepared) >= MAX_PREPARED or self._kept + len(sql) > MAX_KEPT:
            raise session.refuse(
                Code.UNSUPPORTED, f"a session may keep {MAX_PREPARED} statements, of {MAX_KEPT >> 20} MB"
            )
        analysis, context = await self._runner.describe(statement), self._runner.describer.context()
        action = analysis.action
        # Preparing can evaluate parts of it, so what could never run is refused now.
        if action.leak or analysis.is_forbidden_opaque(session.view):
            (await self._runner.begin(analysis)).close()
        if action.kept_read_only:
            await self._runner.read_only.enter(analysis, runs=False)
        await server.command(b"\x16" + statement.text.encode(errors="surrogateescape"))
        if wire.is_error(answer := await server.read()):
            if action.kept_read_only:
                await self._runner.read_only.leave()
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
            await self._runner.read_only.leave()
            parameters[-1:], described[-1:] = (
                map(self._runner.read_only.with_status, each[-1:]) for each in (parameters, described)
            )
        codec = cells.ResultSetCodec(described[:-1], analysis, session.view.fields, binary=True)
        described[:-1] = codec.definitions
        self._prepared[name] = PreparedStatement(name, statement, context, count)
        self._kept += len(statement.text)
        await self._client.flush(answer, *parameters, *described)

    def _named(self, payload: bytes) -> PreparedStatement:
        if (prepared := self._prepared.get(wire.BodyReader(payload, 1).take(4))) is None:
            raise Refused(Code.NO_STATEMENT, "Unknown prepared statement handler")
        return prepared

    async def execute(self, payload: bytes) -> None:
        prepared = self._named(payload)
        analysis = await self._runner.describe(prepared.statement, prepared.context)
        self._kept -= prepared.size - len(prepared.statement.text)
        call = partial(prepared.call, payload, writes=analysis.changes_rows or analysis.writes_and_answers)
        # Closing a cursor logs its end, which only the loop may do.
        prepared.close_cursor()
        commands, values = await offload(4 * len(payload), call)
        # The commands are given without the statement's id, which differs between two tries.
        sent = [command[5:] for command in commands]
        for may_repeat in (True, False):
            execution = await self._runner.begin(analysis, values, sent, may_repeat=may_repeat)
            await execution.run(commands, local_file=prepared.statement.local_file)
            self._runner.warning = execution.warning
            self._runner.describer.ran(analysis, execution.ran)
            if not execution.is_unanswered:
                break
            analysis = await self._runner.describe(prepared.statement, prepared.context)
        prepared.open = execution if execution.cursor else None

    async def fetch(self, payload: bytes) -> None:
        execution = self._named(payload).open
        if execution is None or execution.cursor is None:
            raise Refused(Code.NO_CURSOR, "the statement has no open cursor")
        await self._server.command(wire.BodyReader(payload).take(9))
        await execution.fetch()
        self._runner.warning = execution.warning

    async def long_data(self, payload: bytes) -> None:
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

    async def close(self, payload: bytes) -> None:
        if prepared := self._prepared.pop(payload[1:5], None):
            self._kept -= prepared.size
            prepared.reset()
            await self._server.command(payload[:5])

    def reset(self, payload: bytes) -> None:
        prepared = self._named(payload)
        self._kept -= prepared.size - len(prepared.statement.text)
        prepared.reset()

    def clear(self) -> None:
        """Forgets them all, as the server does when the connection is reset."""
        while self._prepared:
            self._prepared.popitem()[1].reset()
        self._kept = 0
