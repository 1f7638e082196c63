"""From the server to the client. Each reply is matched to its request, and one that fits none ends the session."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from protocols.contract import FieldMasks, Malformed, Outcome, Refused, Session, Stream
from protocols.postgres import fast_path, notices, wire
from protocols.postgres.analysis.lookups import OUTDATED
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.execution import Execution
from protocols.postgres.flights import Flights
from protocols.postgres.pending import CHECK, FLIGHT, SKIPPED, PendingRequest, PendingRequests
from protocols.postgres.statement_analysis import unfollowed_text
from protocols.sql.messages import for_the_log, without_values
from protocols.transport.large import LARGE, SlicedWriter
from protocols.transport.pacing import Pacer, in_thread
from protocols.transport.streams import TunnelWaiter

# For each kind of request, the replies that end it.
_LAST = {b"P": b"1", b"B": b"2", b"C": b"3", b"D": b"Tn", b"E": b"CIs", b"S": b"Z", b"Q": b"Z"}
# So many replies, or ends of writes, are handled with no thought of a pause.
_FEW = 20
_UNREMARKABLE = {b"1": b"P", b"2": b"B", b"3": b"C", b"C": b"E"}
_AUTHENTICATED = wire.message(b"R", bytes(4))
# A longer error or notice is masked in a thread.
_LONG_REPORT = 2048
_AT_COMMIT = "it could not be committed"
_ROLLED_BACK = Outcome("failed", reason="it was rolled back, since a later statement that was sent with it failed")


class _MaskedReport(NamedTuple):
    """An error or a notice as the client gets it, its fields, and its message for the log."""

    shown: bytes
    fields: dict[bytes, str]
    said: str | None


class ClientWriter(TunnelWaiter):
    """The buffer of whole messages for the client. Either direction may add a notice between any two of them.

    It is also the client's `Waiter`. Ctrl-C does not come through it, but on a connection of its own.
    """

    def __init__(self, client: Stream) -> None:
        super().__init__(client)
        # libpq takes no notice before it has been told that it is logged in.
        self.buffer = [_AUTHENTICATED]
        self._writer = SlicedWriter()
        # It is called before the client is told that something is held.
        self.on_hold: Callable[[], None] = lambda: None

    async def flush(self) -> None:
        if messages := self.buffer.copy():
            self.buffer.clear()
            await self._writer.write(self._client, messages)

    async def notify(self, text: str) -> None:
        self.buffer.append(wire.error("00000", text, "NOTICE"))
        await self.flush()

    async def tell(self, text: str) -> None:
        self.on_hold()
        await self.notify(text)


@dataclass
class ReplyForwarder:
    """The half of a session that reads the server's replies, masks them and passes them on."""

    _session: Session
    _pending: PendingRequests
    _flights: Flights
    _server: wire.MessageStream
    _output: ClientWriter
    _cancel: Callable[[], Awaitable[None]]
    _tag: bytes = b""
    # The error for a result that was withheld, while later statements of its batch are still being answered.
    _deferred_error: bytes = b""
    # The server has said why it is hanging up.
    fatal: bool = False

    async def run(self) -> None:
        """Runs until the server hangs up, which raises EOFError."""
        ready, out, waiting = self._server.ready, self._output.buffer, self._pending.waiting
        pending, pacer = self._pending, Pacer()
        while True:
            await self._server.fill()
            self._session.touch()
            pacer.restart()
            try:
                if waiting and waiting[0].kind == FLIGHT:
                    await self._flights.receive(ready, out, self._output.flush)
                while ready:
                    if len(ready) > _FEW and pacer.is_due():
                        await pacer.pause()
                    if len(pending.uncommitted) > _FEW:
                        await pending.prepare_for(ready[0])
                    if ready[0][0] in b"Dd":
                        out.extend(await self._rows(batch := self._server.alike()))
                        if not ready and len(batch) > _FEW and batch[0][:1] == b"D":
                            await self._further_rows()
                            pacer.restart()
                        continue
                    if len(message := ready.popleft()) > _LONG_REPORT and message[0] in b"EN":
                        passed = self._report(message, await in_thread(self._report_masker(message)))
                    else:
                        passed = self._reply(message)
                    if passed:
                        if self._tag and passed[:1] != b"N":
                            passed, self._tag = passed if passed[:1] == b"E" else self._tag + passed, b""
                        out.append(passed)
            except (Refused, Malformed):
                await self._output.flush()
                raise
            await self._output.flush()

    def _current(self) -> PendingRequest:
        if not self._pending.waiting:
            raise Malformed("the target answered something that was not asked")
        return self._pending.waiting[0]

    def _running(self) -> Execution:
        entry = self._current()
        if entry.kind not in b"EQ" or not entry.executions:
            raise Malformed("the target sent a result out of turn")
        return entry.executions[0]

    async def _rows(self, batch: Sequence[bytes]) -> list[bytes]:
        entry = self._current()
        if entry.hidden:
            entry.rows += batch
            return []
        rows = await self._running().rows(batch, self._cancel_withheld)
        return [fast_path.response(b"".join(rows))] if entry.for_function_call and rows else rows

    async def _further_rows(self) -> None:
        """Passes on the rest of a long result, which belongs to the same request, without cutting it into messages."""
        while not self._server.ready:
            await self._output.flush()
            rows = await self._server.read_rows()
            self._session.touch()
            if rows:
                self._output.buffer.extend(await self._rows(rows))

    async def _cancel_withheld(self) -> None:
        """Cancels a long result, unless that could undo a write that is to be kept, or hit another statement."""
        execution = self._running()
        others = any(e is not execution for entry in self._pending.waiting for e in entry.executions)
        if (self._pending.wrote and not execution.undoable) or others:
            await self._output.notify(f"{execution.withheld}; waiting for the statement to finish")
        else:
            await self._cancel()

    def _withhold(self, entry: PendingRequest, refusal: Refused, ending: bytes) -> bytes:
        """Replaces the message that ends a withheld fetch. The server has not failed, so it skips nothing."""
        pending = self._pending
        following = pending.waiting[0] if pending.waiting else None
        if entry.last or (
            not entry.for_simple_query and (following is None or (following.kind == b"S" and not following.hidden))
        ):
            pending.failed |= following is None and not entry.last
            return notices.refused(refusal)
        self._deferred_error = notices.refused(Refused(refusal.code, f"{refusal}; what was sent with it has run"))
        return wire.error("01000", str(refusal), "WARNING") + ending

    def _reply(self, message: bytes) -> bytes | None:
        kind, waiting = message[:1], self._pending.waiting
        if waiting and _UNREMARKABLE.get(kind) == (entry := waiting[0]).kind and (entry.hidden or kind != b"C"):
            # Most replies only say that a step is done.
            self._pending.settle(waiting.popleft(), True)
            return None if entry.hidden or (entry.for_simple_query and kind != b"3") else entry.instead or message
        if kind == b"S":
            notices.check_parameter(message, self._session)
        if kind in b"SA":
            return notices.with_value_masked(message, self._session)
        if kind in b"EN":
            return self._report(message)
        entry = self._current()
        if entry.kind == CHECK and kind in b"2C":
            if kind == b"2":
                return None
            self._pending.settle(waiting.popleft(), True)
            return entry.instead
        ending = entry.executions[0] if kind in b"Cs" and entry.executions else None
        self._note(entry, message)
        if kind in _LAST.get(entry.kind, b""):
            self._pending.settle(self._pending.waiting.popleft(), True)
        elif kind not in (b"t" if entry.kind == b"D" else b"TCIGHc" if entry.kind in b"EQ" else b""):
            raise Malformed(f"the target sent the message {kind!r} out of turn")
        if ending and ending.withheld:
            # A write that is to be undone gets its error later, when the server is made to fail.
            return None if ending.undoable else self._withhold(entry, ending.withheld, message)
        if ending:
            self._output.buffer.append(ending.warning())
        elif kind == b"Z" and self._deferred_error and not (entry.hidden or entry.for_simple_query):
            message, self._deferred_error, self._tag = self._deferred_error + message, b"", b""
        if entry.for_function_call:
            return None
        if entry.last and kind == b"C":
            self._tag = message
            return None
        return None if entry.hidden or (entry.for_simple_query and kind in b"12nZ") else entry.instead or message

    def _note(self, entry: PendingRequest, message: bytes) -> None:
        kind, pending = message[:1], self._pending
        if kind == b"Z":
            pending.ready(entry, idle=message[5:] == b"I")
        elif kind == b"T" and entry.executions:
            entry.executions[0].described(message)
        elif kind == b"H":
            self._running().begin_copy_out(message, masked=self._session.view.has_masks)
        elif kind == b"G":
            # If `requests` did not expect a COPY, it would lose count of the messages that the server ignores.
            if entry.kind != b"E" or not (copy := self._running().statement.copy) or not copy.inward:
                raise Malformed("the target began a COPY that was not expected")
            pending.began_copy(entry)
        elif kind in b"Cs" and entry.executions:
            execution = self._running()
            execution.started = True
            if kind == b"C":
                execution.tag = wire.BodyReader(message).string().decode(errors="replace")
                pending.done(entry.executions.pop(0))

    def _report_masker(self, message: bytes) -> Callable[[], _MaskedReport]:
        """The work of masking an error or a notice as things stand, which a thread may do."""
        pending, session = self._pending, self._session
        entry = pending.waiting[0] if pending.waiting else None
        execution = entry.executions[0] if entry and entry.executions else None
        # A statement that is only being parsed has seen no rows. A commit may quote any that were written.
        commits = not execution.analysis.action.pairs if execution else entry is None or entry.kind in b"SEQ"
        sensitive = bool(execution and execution.analysis.sensitive) or (commits and pending.handled_masked)
        if entry and entry.kind == b"E" and execution:
            sensitive = sensitive or execution.analysis.may_quote_masked(session.view)

        def masked() -> _MaskedReport:
            short = notices.shortened(message)
            if commits and session.view.fields.judge and not (execution and execution.analysis.detection):
                # A deferred constraint may be on any column.
                short = notices.without_detected(short, lambda text: without_values(text, None, ""), session)
            elif execution and (execution.analysis.detection or execution.analysis.detects):
                short = notices.without_detected(short, execution.analysis.without_detected, session)
            given = short if session.view.has_masks or len(message) <= LARGE else message
            shown = notices.cleaned(given, session, sensitive=sensitive, offset=entry.offset if entry else 0)
            report = wire.read_report(short)
            return _MaskedReport(shown, report, (notices.redacted(report) if sensitive else report).get(b"M"))

        return masked

    def _report(self, message: bytes, masked: _MaskedReport | None = None) -> bytes | None:
        pending = self._pending
        entry = pending.waiting[0] if pending.waiting else None
        if entry and entry.kind == CHECK and message[:1] == b"E" and OUTDATED.encode() in message:
            self._flights.retry_later()
            pending.withdraw()
            return b""
        execution = entry.executions[0] if entry and entry.executions else None
        shown, report, said = masked or self._report_masker(message)()
        self.fatal = report.get(b"V") in ("FATAL", "PANIC")
        if message[:1] == b"N" or entry is None:
            return None if entry and entry.hidden else shown
        self._attribute_error(entry, execution, Outcome("failed", sqlstate=report.get(b"C"), message=said))
        if entry.kind == b"Q":
            while entry.executions:
                pending.finish(entry.executions.pop(), SKIPPED)
        elif entry.kind != b"S":
            pending.skip_to_sync()
        self._deferred_error = b""
        if execution and execution.withheld and not self.fatal:
            return notices.refused(execution.refusal)
        return entry.refusal or shown

    def _attribute_error(self, entry: PendingRequest, execution: Execution | None, error: Outcome) -> None:
        """Logs an error against its statement. One with no statement is a commit's, and fails all that was written."""
        pending, attempt = self._pending, None if entry.refusal else entry.attempt
        if culprit := execution or (attempt and attempt.execution):
            pending.finish(culprit, error)
        elif attempt:
            attempt.error = error
            if not attempt.begun:
                describe = partial(_unprepared, attempt.statement, self._session.view.fields, error)
                self._session.log_failure(len(attempt.statement.text), describe)
        at_commit = not (execution or attempt or entry.refusal) and entry.kind in b"SEQ"
        pending.abort(replace(error, reason=_AT_COMMIT) if at_commit else _ROLLED_BACK, entry.batch)


def _unprepared(statement: Statement, fields: FieldMasks, error: Outcome) -> tuple[str, Outcome]:
    text = unfollowed_text(statement, fields)
    return text, replace(error, message=for_the_log(error.message or "", text))
