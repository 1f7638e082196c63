import hashlib

from protocols.contract import Code, Permit, Refused, Session
from protocols.mysql import wire
from protocols.mysql.statement_analysis import StatementAnalysis
from protocols.sql.delimited import DelimitedReader
from protocols.sql.loading import LoadGuard

# This much is checked before the server gets any, so that most refusals leave the connection usable.
_BUFFERED_FIRST = 1 << 20
_PACKET = 64 << 10


class FileUpload:
    """A file on its way to LOAD DATA LOCAL. The server keeps every row that it gets, so each is checked first."""

    def __init__(
        self, session: Session, analysis: StatementAnalysis, permit: Permit, client: wire.PacketStream
    ) -> None:
        self.size = 0
        self.hash = hashlib.sha256()
        self._session = session
        self._client = client
        format = analysis.translation.file_format
        self._rows = LoadGuard(analysis, permit, DelimitedReader(format), client.limit) if format else None
        self._lines = permit.upload("the file")

    async def send(self, server: wire.PacketStream) -> Refused | None:
        """Returns the refusal if the server got an empty file. Raises it if the connection must be cut instead."""
        buffered, data, begun = bytearray(), b"-", not self._session.view.guards_writes
        while data:
            buffered += (data := await self._read())
            try:
                unchecked = await self._check(data)
            except Refused as refusal:
                while data:
                    data = await self._read()
                if begun:
                    # The protocol can only say that a file is complete, and then the server would keep its start.
                    raise Refused(
                        Code.ABORTED, f"{refusal}. The connection is closed, so that the load is undone"
                    ) from None
                await server.flush(b"")
                return refusal
            if begun := begun or not data or len(buffered) - unchecked > _BUFFERED_FIRST:
                ready = len(buffered) - unchecked
                await server.flush(*(bytes(buffered[at : min(at + _PACKET, ready)]) for at in range(0, ready, _PACKET)))
                del buffered[:ready]
        await server.flush(b"")
        return None

    async def _read(self) -> bytes:
        data = await self._client.read()
        self.size += len(data)
        self.hash.update(data)
        self._session.touch()
        return data

    async def _check(self, data: bytes) -> int:
        """Checks a piece of the file, and returns how many of the last bytes must still wait."""
        if not self._session.view.guards_writes:
            return 0
        if self._rows is None:
            await self._lines.check(data, last=not data)
            return len(data)
        await self._rows.check(data, last=not data)
        return self._rows.unchecked
