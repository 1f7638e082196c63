"""Reads what the client of an exec or attach sends, and has the write-back guard check its standard input."""

import asyncio
from collections import deque

from protocols.contract import UploadGuard
from protocols.http.websocket import WebSocket

STDIN = b"\x00"
# In the fifth version of the subprotocol, this ends standard input.
END_OF_STDIN = b"\xff" + STDIN
_MAX_BUFFERED = 1 << 20
# Input may come from another command that has yet to start, or from a user who waits for a prompt.
_QUIET_SECONDS = 2
_BUFFER_SECONDS = 10


class StdinReader:
    """A reader of the client's messages. With no `upload`, as on a terminal, nothing is checked."""

    def __init__(self, client: WebSocket, upload: UploadGuard | None) -> None:
        self.client = client
        self._upload = upload
        self._buffered: deque[bytes | None] = deque()

    async def buffer_start(self) -> None:
        """Checks the start of the input before the command runs, since `cat > file` empties the file at once."""
        clock, size = asyncio.get_running_loop().time, 0
        deadline = clock() + _BUFFER_SECONDS
        while size < _MAX_BUFFERED and clock() < deadline:
            try:
                async with asyncio.timeout(_QUIET_SECONDS):
                    message = await self.client.receive_bytes()
            except TimeoutError:
                break
            self._buffered.append(await self._checked(message))
            if message is None:
                raise ConnectionResetError("the client left")
            if message == END_OF_STDIN:
                return
            size += len(message)
        if self._upload and size < _MAX_BUFFERED:
            await self._upload.check(b"", last=True)

    async def next(self) -> bytes | None:
        """The next message, or None once the client has gone. Raises Refused."""
        return self._buffered.popleft() if self._buffered else await self._checked(await self.client.receive_bytes())

    async def _checked(self, message: bytes | None) -> bytes | None:
        if self._upload and message and (message[:1] == STDIN or message == END_OF_STDIN):
            await self._upload.check(message[1:] if message[:1] == STDIN else b"", last=message == END_OF_STDIN)
        return message
