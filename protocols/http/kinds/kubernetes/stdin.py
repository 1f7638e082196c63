"""What the client of an exec or attach sends, with its standard input judged by the write-back guard."""

import asyncio
from collections import deque

from protocols.contract import UploadGuard
from protocols.http.websocket import WebSocket

STDIN = b"\x00"
# In the fifth version of the subprotocol, this ends standard input.
END_OF_STDIN = b"\xff" + STDIN
_MOST_HELD = 1 << 20
# Input may come from another command that has yet to start, or from a user who waits for a prompt.
_QUIET_SECONDS = 2
_HELD_SECONDS = 10


def as_bytes(message: str | bytes) -> bytes:
    return message.encode() if isinstance(message, str) else message


class Input:
    """It must be closed. With no `upload`, as on a terminal, nothing is judged."""

    def __init__(self, client: WebSocket, upload: UploadGuard | None) -> None:
        self.client = client
        self._upload = upload
        self._held: deque[bytes | None] = deque()
        # It goes on from one wait to the next, or half a message would be lost.
        self._reading: asyncio.Task[bytes | None] | None = None

    async def hold(self) -> None:
        """Judges the start of the input before the command runs, since `cat > file` empties the file at once."""
        clock, size = asyncio.get_running_loop().time, 0
        deadline = clock() + _HELD_SECONDS
        while size < _MOST_HELD and clock() < deadline:
            self._reading = asyncio.create_task(self._read())
            if not (await asyncio.wait([self._reading], timeout=_QUIET_SECONDS))[0]:
                break
            reading, self._reading = self._reading, None
            self._held.append(message := await self._judged(reading.result()))
            if message is None:
                raise ConnectionResetError("the client left")
            if message == END_OF_STDIN:
                return
            size += len(message)
        if self._upload and size < _MOST_HELD:
            await self._upload.check(b"", last=True)

    async def next(self) -> bytes | None:
        """None once the client has gone. Raises Refused."""
        if self._held:
            return self._held.popleft()
        message, self._reading = await (self._reading or self._read()), None
        return await self._judged(message)

    async def _read(self) -> bytes | None:
        message = await self.client.receive()
        return None if message is None else as_bytes(message)

    async def _judged(self, message: bytes | None) -> bytes | None:
        if self._upload and message and (message[:1] == STDIN or message == END_OF_STDIN):
            await self._upload.check(message[1:] if message[:1] == STDIN else b"", last=message == END_OF_STDIN)
        return message

    async def aclose(self) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.gather(self._reading, return_exceptions=True)
