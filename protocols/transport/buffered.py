import asyncio
from collections.abc import Awaitable, Callable

from protocols.contract import Malformed, Stream


class ReceiveBuffer:
    """A reader by size or by line, over a function that returns a stream's next bytes, or none at its end."""

    def __init__(self, read: Callable[[], Awaitable[bytes]]) -> None:
        self._read = read
        self._data = bytearray()

    @property
    def pending(self) -> bool:
        return bool(self._data)

    async def _fill(self) -> bool:
        data = await self._read()
        self._data += data
        return bool(data)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._data[:size])
        del self._data[:size]
        return taken

    def rest(self) -> bytes:
        """Takes what has been read and not yet asked for."""
        return self._take(len(self._data))

    async def some(self, most: int) -> bytes:
        if not self._data:
            await self._fill()
        return self._take(most)

    async def exactly(self, size: int) -> bytes:
        """Raises EOFError if the stream ends first."""
        while len(self._data) < size:
            if not await self._fill():
                raise EOFError
        return self._take(size)

    async def line(self, longest: int) -> bytes:
        """Returns a line with its newline. Raises EOFError if the stream ends first."""
        while (end := self._data.find(b"\n", 0, longest)) < 0:
            if len(self._data) >= longest:
                raise Malformed(f"a line is longer than {longest} bytes")
            if not await self._fill():
                raise EOFError
        return self._take(end + 1)


class ClientReader:
    """A reader of a client's bytes, which also tells when the client leaves while its last request is being waited for.

    It reads ahead only from then on, so a request costs no task and no queue of its own.
    """

    def __init__(self, client: Stream, earlier: ReceiveBuffer, kept: int) -> None:
        """`earlier` has read the client so far. `kept` is how many of the last bytes are remembered."""
        self._client = client
        self._first = earlier.rest()
        self._kept = kept
        self._tail = self._first[-kept:]
        self._is_reading = False
        self._left: asyncio.Queue[bytes] | None = None

    async def read(self) -> bytes:
        if data := self._first:
            self._first = b""
            return data
        if self._left is not None:
            return await self._left.get()
        self._is_reading = True
        data = await self._client.read()
        self._is_reading, self._tail = False, (self._tail + data[-self._kept :])[-self._kept :]
        return data

    async def last_bytes(self) -> bytes:
        """Waits until the client has finished writing, and returns the end of what it wrote."""
        await self._client.wait_eof()
        self._left = asyncio.Queue()
        while self._is_reading:
            await asyncio.sleep(0)
        while data := await self._client.read():
            self._tail = (self._tail + data[-self._kept :])[-self._kept :]
            self._left.put_nowait(data)
        self._left.put_nowait(b"")
        return self._tail
