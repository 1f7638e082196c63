"""A stream, as whole messages."""

from collections import deque
from collections.abc import Awaitable, Callable

from protocols.postgres.wire import Framer


class MessageStream:
    """A reader of whole messages from a stream of bytes."""

    def __init__(self, read: Callable[[], Awaitable[bytes]], limit: int) -> None:
        self.framer = Framer(limit)
        self.ready: deque[bytes] = deque()
        self._read = read

    async def fill(self) -> None:
        """Raises EOFError if the stream ends first."""
        self.ready.extend(() if self.ready else self.framer.feed(b""))
        while not self.ready:
            if not (data := await self._read()):
                raise EOFError
            self.ready.extend(self.framer.feed(data))

    async def next(self) -> bytes:
        if not self.ready:
            await self.fill()
        return self.ready.popleft()

    def alike(self) -> list[bytes]:
        """Takes the next message that is ready, and those of its type that directly follow it."""
        batch: list[bytes] = []
        ready, kind = self.ready, self.ready[0][0]
        for message in ready:
            if message[0] != kind:
                return [ready.popleft() for _ in batch]
            batch.append(message)
        ready.clear()
        return batch
