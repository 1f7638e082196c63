from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from protocols.contract import Code, Malformed, Outcome, Permit, Refused, Session
from protocols.contract.shapes import RenameFollower
from protocols.database.results import ResultFilter, masked_text
from protocols.mysql import computed_settings, errors, wire
from protocols.mysql.analysis import show
from protocols.mysql.cells import ColumnDefinition, ResultSetCodec
from protocols.mysql.deferred_commit import DeferredCommit
from protocols.mysql.name_locks import NameLocks
from protocols.mysql.read_only import ReadOnlyGuard
from protocols.mysql.statement_analysis import StatementAnalysis
from protocols.mysql.upload import FileUpload
from protocols.mysql.upstream import TargetConnection
from protocols.transport.copying import fast_replace
from protocols.transport.pacing import in_thread

# The codec of a result with more columns than this is made in a thread.
_WIDE = 150
CHANGED = "what this statement reads was redefined while it waited or ran; try it again"
# It opens a table, and so replaces the session's warnings as well as its FOUND_ROWS().
_FORGET = "SELECT 1 FROM information_schema.engines LIMIT 0"
_OK = Outcome("ok")


def _is_last(payload: bytes) -> bool:
    return wire.is_error(payload) or not wire.OkPacket.read(payload).status & wire.MORE_RESULTS


async def _next_rows(server: wire.PacketStream) -> tuple[Sequence[bytes], bytes | None]:
    """The rows that are ready, or else the next one, and the packet that ends them if it has come too."""
    rows: list[bytes] = []
    while server.ready or not rows:
        payload = await server.read()
        if wire.is_eof(payload) or wire.is_error(payload):
            return rows, payload
        rows += [payload, *server.ready_rows()]
    return rows, None


@dataclass(frozen=True)
class ExecutionContext:
    """The parts of a session that its executions use."""

    session: Session
    client: wire.PacketStream
    server: TargetConnection
    cancel: Callable[[], Awaitable[None]]
    # It rolls back the deletions that a refused write was to make good, and says so in the refusal.
    undo_deletes: Callable[[Refused], Awaitable[Refused]]
    read_only: ReadOnlyGuard
    names: NameLocks


class Execution(ResultFilter):
    """One run of one statement, whose answer passes through its permit to the client."""

    def __init__(self, context: ExecutionContext, analysis: StatementAnalysis, permit: Permit, *, binary: bool) -> None:
        super().__init__(permit)
        self.analysis = analysis
        # The codec of its cursor, while that is open.
        self.cursor: ResultSetCodec | None = None
        # It is set once a masked value has been made up, or shown as NULL.
        self.warning: errors.OwnWarning | None = None
        # Whether the server carried it out, even if its rows were withheld.
        self.ran = True
        # The catalogue changed before the server ran it, so its warnings and its count of rows could tell anything.
        self._is_stale = False
        # If it is stale, the client is told nothing, and the caller judges and sends the statement again.
        self.may_repeat = False
        self._deferred: DeferredCommit | None = None
        # It reports the outcome of renames that were declared.
        self._conclude: Callable[..., Awaitable[None]] | None = None
        self._context = context
        self._binary = binary
        self._sensitive = analysis.may_quote_masked(context.session.view)
        self._outcome = _OK

    @property
    def is_unanswered(self) -> bool:
        return self._is_stale and self.may_repeat

    async def run(self, commands: Sequence[bytes], *, more: bool = False, local_file: str | None = None) -> bool:
        """Returns whether it succeeded. `more` says that another of the client's statements follows it."""
        if self.analysis.redefines:
            await self._or_fail(self._context.names.exclude(self.analysis.redefines))
        if self.analysis.renames and (follower := self._context.session.view.fields.follow_renames):
            await self._or_fail(self._declare_renames(follower))
        server, guard = self._context.server, self._context.read_only
        await guard.before_any(self.analysis)
        if self.analysis.action.kept_read_only:
            await self._or_fail(guard.enter(self.analysis))
        if not self.analysis.action.read_only and self.permit.may_withhold and self.analysis.writes_and_answers:
            await self._defer_commit()
        for command in commands:
            await server.command(command)
        while True:
            payload = await server.read()
            if payload[:1] == b"\xfb":
                await self._upload(payload[1:], local_file)
                payload = await server.read()
            if payload[:1] == b"\0" and (assigned := self.analysis.translation.settings).changes:
                self.withheld = await computed_settings.resolve(assigned, server, self._context.session)
            if payload[:1] not in (b"\0", b"\xff"):
                payload = await self._result(wire.column_count(payload), more)
            if self._deferred and _is_last(payload):
                payload = await self._settle(self._deferred, payload)
            elif self.analysis.action.kept_read_only and _is_last(payload):
                await self._or_fail(guard.leave())
                payload = guard.with_status(payload)
            if not self._ending(payload, more):
                return await self._finish(payload)

    async def _or_fail(self, step: Awaitable[None]) -> None:
        try:
            await step
        except Refused as refusal:
            self.permit.finish(Outcome("failed", reason=str(refusal)))
            raise

    async def _declare_renames(self, follower: RenameFollower) -> None:
        self._conclude = partial(follower.conclude, await follower.declare(self.analysis.renames))
        if not await self.analysis.catalogue.unchanged():
            await self._conclude(succeeded=False)
            raise self._context.session.refuse(Code.CHANGING, CHANGED)

    async def _defer_commit(self) -> None:
        if table := self.analysis.irreversible_table:
            why = f"a rule could withhold this result, and a change to {table} cannot be undone; leave RETURNING out"
            self.permit.finish(Outcome("failed", reason=why))
            raise self._context.session.refuse(Code.DENIED, why)
        self._deferred = await DeferredCommit.begin(self._context.server, locked=self.analysis.under_locks)

    async def _settle(self, deferred: DeferredCommit, last: bytes) -> bytes:
        """Commits or rolls back. Returns what the client is told in place of the server's last packet."""
        if not self.withheld:
            # After an error the server has undone what it would have by itself.
            return await deferred.commit(last)
        undone = await deferred.roll_back()
        fate = "what it wrote was rolled back" if undone else "not all that it wrote could be undone"
        self.withheld = Refused(self.withheld.code, f"{self.withheld}; {fate}")
        self.ran = False
        return last

    async def fetch(self) -> None:
        assert self.cursor
        payload = await self._rows(self.cursor)
        if wire.is_error(payload) or wire.OkPacket.read(payload).status & wire.LAST_ROW_SENT:
            self.cursor = None
        self._ending(payload, False)
        await self._finish(payload)

    def close(self) -> None:
        self.cursor = None
        self.permit.finish(self._outcome)

    def _send(self, payload: bytes) -> None:
        if not self.withheld:
            self._context.client.send(payload)

    def _ending(self, payload: bytes, more: bool) -> bool:
        """Passes on an OK or an EOF, and returns whether the server has another result."""
        if wire.is_error(payload):
            return False
        ending = self._redacted(wire.OkPacket.read(payload))
        self._context.server.status = ending.status & ~(wire.MORE_RESULTS | wire.CURSOR_EXISTS | wire.LAST_ROW_SENT)
        if ending.affected is not None:
            self._outcome = fast_replace(self._outcome, tag=f"OK {ending.affected}")
        if text := self.mask_warning:
            self.warning = errors.OwnWarning(text, bool(ending.warnings), self.analysis.without_detected)
            ending = replace(ending, warnings=min(ending.warnings + 1, 0xFFFF))
        elif ending.warnings:
            self._guard_warnings()
        self._send(bytes(ending.followed(more)))
        return bool(ending.status & wire.MORE_RESULTS)

    def _guard_warnings(self) -> None:
        analysis = self.analysis
        involved = analysis.detection and analysis.detection.involved
        if (involved or (analysis.detects and analysis.checks_stored_rows)) and not self._sensitive:
            self.warning = errors.OwnWarning(None, True, self.analysis.without_detected)

    def _redacted(self, ending: wire.OkPacket) -> wire.OkPacket:
        """Removes the plan's flags and the counts of changed rows and warnings, which can depend on masked values."""
        tells = ending.warnings or ending.info or ending.status & wire.OF_THE_PLAN
        if tells and self._sensitive and self._context.session.view.fields.masked:
            return fast_replace(ending, warnings=0, info=b"", status=ending.status & ~wire.OF_THE_PLAN)
        return ending

    async def _finish(self, last: bytes) -> bool:
        client, error = self._context.client, wire.ErrorPacket.read(last) if wire.is_error(last) else None
        if self.withheld:
            # An error here is the server's answer to the cancel, which the client is not shown.
            self.ran &= not error
            refusal = await self._context.undo_deletes(self.withheld)
            self._outcome = replace(self._outcome, result="failed", reason=str(refusal), tag=None)
            if self._is_stale:
                await self._context.server.query(_FORGET)
            if not self.is_unanswered:
                client.send(errors.refusal_packet(refusal))
        elif error:
            session, action, self.ran = self._context.session, self.analysis.action, False
            masked = masked_text(session, error.text)
            if (starred := self.analysis.without_detected(masked)) != masked:
                error = replace(error, text=starred)
                self._guard_warnings()
            shown, failure = errors.cleaned(error, session, action, sensitive=self._sensitive, ran=True)
            file = self._outcome
            self._outcome = replace(failure, path=file.path, size=file.size, sha256=file.sha256)
            client.send(shown)
        elif self.analysis.action.read_only and not self.cursor:
            # The end of a read is logged while the client takes its answer.
            try:
                await client.flush()
            finally:
                self.close()
            return True
        if error or self.withheld or not self.cursor:
            self.close()
        if self._conclude:
            await self._conclude(succeeded=not error)
        await client.flush()
        return not (error or self.withheld)

    async def _result(self, count: int, more: bool) -> bytes:
        """Passes on one result set, and returns the packet that ends it."""
        server = self._context.server
        if not 0 < count < 1 << 16:
            raise Malformed("the target announced a result with no columns, or too many")
        *definitions, between = await server.read_many(count + 1)
        if not self.withheld and not await self.analysis.catalogue.unchanged():
            self.withheld, self._is_stale = self._context.session.refuse(Code.CHANGING, CHANGED), True
        codec = await in_thread(self._codec, definitions) if count > _WIDE else self._codec(definitions)
        if not self.withheld:
            self._context.client.send_rows([wire.length(count), *codec.definitions])
        if wire.is_error(between):
            return between
        ending = wire.OkPacket.read(between)
        if ending.status & wire.CURSOR_EXISTS and not ending.status & wire.MORE_RESULTS:
            self.cursor = codec
            return between
        self._send(bytes(self._redacted(ending).followed(more)))
        return await self._rows(codec)

    def _codec(self, definitions: Sequence[bytes]) -> ResultSetCodec:
        analysis, fields = self.analysis, self._context.session.view.fields
        if analysis.result_sets:
            analysis = analysis.for_result([ColumnDefinition.read(each).name for each in definitions])
        make = partial(
            ResultSetCodec, definitions, analysis, fields, binary=self._binary, in_chosen_zone=analysis.in_chosen_zone
        )
        if analysis.plan is None or analysis.plan.dropped:
            return make()
        codec = analysis.plan.codec((self._binary, *definitions), make)
        assert isinstance(codec, ResultSetCodec)
        return codec if codec.serves(analysis, fields) else make()

    async def _rows(self, codec: ResultSetCodec) -> bytes:
        server, client = self._context.server, self._context.client
        while True:
            joined = () if server.ready else await server.read_rows()
            rows, last = (joined, None) if joined else await _next_rows(server)
            self._context.session.touch()
            if rows and (redaction := self.analysis.translation.redaction):
                rows = codec.join(show.redacted(redaction, codec.split(rows), self._context.session.view))
            # Cancelling a read fails only that statement, and leaves its transaction as it is.
            goes_on = last is None and not server.ready
            cancel = self._context.cancel if goes_on and self.analysis.action.read_only else None
            if rows:
                client.send_rows(await self.filter(codec, rows, cancel))
            if last is not None:
                return last
            if not self.withheld:
                await client.flush()

    async def _upload(self, asked: bytes, named: str | None) -> None:
        """Carries a file from the client. The server may ask only for the one that the statement names."""
        client, server = self._context.client, self._context.server
        if named is None or asked != named.encode(errors="surrogateescape"):
            raise Malformed("the target asked for a file that the statement does not name")
        await client.flush(b"\xfb" + asked)
        upload = FileUpload(self._context.session, self.analysis, self.permit, client)
        try:
            self.withheld = await upload.send(server)
        except Refused as refusal:
            self.permit.finish(Outcome("failed", path=named, reason=str(refusal)))
            raise
        self._outcome = replace(self._outcome, path=named, size=upload.size, sha256=upload.hash.hexdigest())
        self.ran &= not self.withheld
