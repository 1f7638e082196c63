"""Carrying bytes that nobody inspects, between two streams."""

import asyncio
import contextlib
from collections.abc import Callable

from protocols.contract import Outcome, Stream
from protocols.tasks import first, forever

# One stream gets this much per turn of the loop, so that a bulk copy does not delay others' typing.
CHUNK = 32 * 1024


class SocketStream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def read(self) -> bytes:
        return await self._reader.read(CHUNK)

    async def write(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError("the connection is closed")
        self._writer.write(data)
        await self._writer.drain()

    def write_eof(self) -> None:
        if not self._writer.is_closing():
            self._writer.write_eof()

    async def wait_closed(self) -> None:
        with contextlib.suppress(OSError):
            await asyncio.shield(self._writer.wait_closed())


class Splice:
    """Copies both ways until both have ended. One way ending leaves the other open."""

    def __init__(self, client: Stream, target: Stream, touch: Callable[[], None]) -> None:
        self._ends = (client, target)
        self._touch = touch
        self._counts = [0, 0]
        self._open = 2
        self._result: Outcome = Outcome("interrupted")

    @property
    def outcome(self) -> Outcome:
        return Outcome(self._result.result, sent=self._counts[0], received=self._counts[1])

    async def run(self) -> None:
        with contextlib.suppress(OSError):
            await first(self._copy(0), self._copy(1))
            self._result = Outcome("ok")

    async def _copy(self, side: int) -> None:
        source, sink = self._ends[side], self._ends[1 - side]
        while data := await source.read():
            self._touch()
            self._counts[side] += len(data)
            try:
                await sink.write(data)
            except ConnectionError:
                # The sink has gone, but what it said before that is still on its way to the source.
                await forever()
        sink.write_eof()
        self._open -= 1
        if self._open:
            await source.wait_closed()
