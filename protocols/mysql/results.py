"""One run of one statement: from the server's first packet to the client, through its permit."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from protocols.contract import Code, Malformed, Outcome, Permit, Refused, Session, Withheld
from protocols.mysql import describe, errors, wire
from protocols.mysql.cells import Shape
from protocols.mysql.uncommitted import Uncommitted
from protocols.mysql.upload import FileUpload
from protocols.mysql.upstream import Server
from protocols.mysql.warnings import Warned
from protocols.sql.analysis import Analysis
from protocols.sql.running import changes_rows, for_the_log, null_warning

_WORTH_STOPPING = 1 << 20
CHANGED = "what this statement reads was redefined while it waited or ran; try it again"


@dataclass(frozen=True)
class Ends:
    session: Session
    client: wire.Link
    server: Server
    stop_query: Callable[[], Awaitable[None]]
    still_holds: Callable[[Analysis], Awaitable[bool]]
    # Undoes what a refused write was meant to make good, and says so in the refusal.
    restore: Callable[[Refused], Awaitable[Refused]]


class Execution:
    def __init__(self, ends: Ends, analysis: Analysis, permit: Permit, *, binary: bool) -> None:
        self.analysis = analysis
        self.permit = permit
        # The columns of a cursor that is still open.
        self.cursor: Shape | None = None
        # Set once a masked value has been shown as NULL.
        self.warned: Warned | None = None
        # Whether the server carried it out, even if its rows were withheld.
        self.ran = True
        self._uncommitted: Uncommitted | None = None
        self._ends = ends
        self._binary = binary
        self._sensitive = analysis.sensitive or (changes_rows(analysis) and bool(ends.session.view.fields.masked))
        self._outcome = Outcome("ok")
        # Why nothing more goes to the client, though the server's answer is still read to its end.
        self._withheld: Refused | None = None
        self._dropped = 0

    async def run(self, commands: Sequence[bytes], *, more: bool = False, local_file: str | None = None) -> bool:
        """Whether it succeeded. `more` says that another of the client's statements follows it."""
        server = self._ends.server
        if self.permit.may_withhold and describe.writes_and_answers(self.analysis):
            await self._hold_commit()
        for command in commands:
            await server.command(command)
        while True:
            payload = await server.read()
            if payload[:1] == b"\xfb":
                await self._upload(payload[1:], local_file)
                payload = await server.read()
            if payload[:1] not in (b"\0", b"\xff"):
                payload = await self._result(wire.Body(payload).length(), more)
            if self._uncommitted and (
                wire.is_error(payload) or not wire.Ending.read(payload).status & wire.MORE_RESULTS
            ):
                payload = await self._settle(self._uncommitted, payload)
            if not self._ending(payload, more):
                return await self._finish(payload)

    async def _hold_commit(self) -> None:
        if table := describe.lasting_table(self.analysis):
            why = f"a rule could withhold this result, and a change to {table} cannot be undone; leave RETURNING out"
            self.permit.finish(Outcome("failed", reason=why))
            raise self._ends.session.refuse(Code.DENIED, why)
        self._uncommitted = await Uncommitted.begin(self._ends.server, locked=describe.is_under_locks(self.analysis))

    async def _settle(self, uncommitted: Uncommitted, last: bytes) -> bytes:
        """Returns what the client is told in place of the server's last packet."""
        if not self._withheld:
            # After an error the server has undone what it would have by itself.
            return await uncommitted.commit(last)
        fate = (
            "what it wrote was rolled back"
            if await uncommitted.roll_back()
            else "not all that it wrote could be undone"
        )
        self._withheld = Refused(self._withheld.code, f"{self._withheld}; {fate}")
        self.ran = False
        return last

    async def fetch(self) -> None:
        assert self.cursor
        payload = await self._rows(self.cursor)
        if wire.is_error(payload) or wire.Ending.read(payload).status & wire.LAST_ROW_SENT:
            self.cursor = None
        self._ending(payload, False)
        await self._finish(payload)

    def close(self) -> None:
        self.cursor = None
        self.permit.finish(self._outcome)

    def _send(self, payload: bytes) -> None:
        if not self._withheld:
            self._ends.client.send(payload)

    def _ending(self, payload: bytes, more: bool) -> bool:
        """Passes on an OK or an EOF, and returns whether the server has another result."""
        if wire.is_error(payload):
            return False
        ending = self._discreet(wire.Ending.read(payload))
        self._ends.server.status = ending.status & ~(wire.MORE_RESULTS | wire.CURSOR_EXISTS | wire.LAST_ROW_SENT)
        if ending.affected is not None:
            self._outcome = replace(self._outcome, tag=f"OK {ending.affected}")
        if nulled := self.permit.table.nulled:
            self.warned = Warned(null_warning(nulled), has_more=bool(ending.warnings))
            ending = replace(ending, warnings=min(ending.warnings + 1, 0xFFFF))
        self._send(bytes(ending.followed(more)))
        return bool(ending.status & wire.MORE_RESULTS)

    def _discreet(self, ending: wire.Ending) -> wire.Ending:
        """The plan, and how many rows changed or gave a warning, can depend on masked values."""
        if self._sensitive and self._ends.session.view.fields.masked:
            return replace(ending, warnings=0, info=b"", status=ending.status & ~wire.OF_THE_PLAN)
        return ending

    async def _finish(self, last: bytes) -> bool:
        client, error = self._ends.client, wire.Error.read(last) if wire.is_error(last) else None
        if self._withheld:
            # An error now is the server's answer to being stopped, which the client is not shown.
            self.ran &= not error
            refusal = await self._ends.restore(self._withheld)
            self._outcome = replace(self._outcome, result="failed", reason=str(refusal), tag=None)
            client.send(errors.ours(refusal))
        elif error:
            understood, self.ran = self.analysis.action.understood, False
            said = errors.discreet(error, sensitive=self._sensitive, understood=understood).text
            message = for_the_log(said, self.analysis.action.text)
            self._outcome = replace(
                self._outcome, result="failed", sqlstate=error.state, status=error.code, tag=None, message=message
            )
            client.send(errors.cleaned(error, self._ends.session, sensitive=self._sensitive, understood=understood))
        if error or self._withheld or not self.cursor:
            self.close()
        await client.flush()
        return not (error or self._withheld)

    async def _result(self, count: int, more: bool) -> bytes:
        """Returns the packet that ends it."""
        server, session = self._ends.server, self._ends.session
        if not 0 < count < 1 << 16:
            raise Malformed("the target announced a result with no columns, or too many")
        definitions = [await server.read() for _ in range(count)]
        shape = Shape(definitions, self.analysis, session.view.fields, binary=self._binary)
        between = await server.read()
        if not self._withheld and not await self._ends.still_holds(self.analysis):
            self._withheld = session.refuse(Code.CHANGING, CHANGED)
        for payload in (wire.length(count), *shape.definitions(session.view.fields.revealed)):
            self._send(payload)
        if wire.is_error(between):
            return between
        if (ending := wire.Ending.read(between)).status & wire.CURSOR_EXISTS and not ending.status & wire.MORE_RESULTS:
            self.cursor = shape
            return between
        self._send(bytes(self._discreet(ending).followed(more)))
        return await self._rows(shape)

    async def _rows(self, shape: Shape) -> bytes:
        server, client = self._ends.server, self._ends.client
        while True:
            rows: list[bytes] = []
            last = None
            while last is None and (server.ready or not rows):
                payload = await server.read()
                if wire.is_eof(payload) or wire.is_error(payload):
                    last = payload
                else:
                    rows.append(payload)
            self._ends.session.touch()
            if rows and not self._withheld:
                try:
                    for row in await self._masked(shape, rows):
                        client.send(row)
                except Withheld as refusal:
                    self._withheld = refusal
            if last is not None:
                return last
            await (self._drop(sum(map(len, rows))) if self._withheld else client.flush())

    async def _masked(self, shape: Shape, rows: list[bytes]) -> list[bytes]:
        sent = shape.split(rows)
        text = [shape.as_text(place, cells) for place, cells in enumerate(sent)]
        changed = await self.permit.table.feed(shape.columns, text, len(rows))
        for place, shown in changed.items():
            sent[place] = shape.as_sent(place, sent[place], text[place], shown)
        return shape.join(sent) if changed else rows

    async def _drop(self, size: int) -> None:
        """A long read is stopped. That fails only the statement, and leaves its transaction as it is."""
        before, self._dropped = self._dropped, self._dropped + size
        if before < _WORTH_STOPPING <= self._dropped and self.analysis.action.reads:
            with contextlib.suppress(Refused, OSError):
                await self._ends.stop_query()

    async def _upload(self, asked: bytes, named: str | None) -> None:
        """The file comes from the client, and only the one that its statement names."""
        client, server = self._ends.client, self._ends.server
        if named is None or asked != named.encode(errors="surrogateescape"):
            raise Malformed("the target asked for a file that the statement does not name")
        await client.flush(b"\xfb" + asked)
        upload = FileUpload(self._ends.session, self.analysis, self.permit, client)
        try:
            self._withheld = await upload.send(server)
        except Refused as refusal:
            self.permit.finish(Outcome("failed", path=named, reason=str(refusal)))
            raise
        self._outcome = replace(self._outcome, path=named, size=upload.size, sha256=upload.hash.hexdigest())
        self.ran &= not self._withheld
