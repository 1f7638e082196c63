from collections.abc import Awaitable, Callable

from protocols.contract import Malformed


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
