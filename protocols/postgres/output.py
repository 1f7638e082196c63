"""Messages on their way to the client."""

from collections.abc import Callable

from protocols.contract import Stream
from protocols.postgres import wire
from protocols.transport.streams import TunnelWaiter

_AUTHENTICATED = wire.message(b"R", bytes(4))


class ClientWriter(TunnelWaiter):
    """The buffer of whole messages for the client. Either direction may add a notice between any two of them.

    It is also the client's `Waiter`. Ctrl-C does not come through it, but on a connection of its own.
    """

    def __init__(self, client: Stream) -> None:
        super().__init__(client)
        # libpq takes no notice before it has been told that it is logged in.
        self.buffer = [_AUTHENTICATED]
        # It is called before the client is told that something is held.
        self.on_hold: Callable[[], None] = lambda: None

    async def flush(self) -> None:
        data, self.buffer[:] = b"".join(self.buffer), []
        if data:
            await self._client.write(data)

    async def notify(self, text: str) -> None:
        self.buffer.append(wire.error("00000", text, "NOTICE"))
        await self.flush()

    async def tell(self, text: str) -> None:
        self.on_hold()
        await self.notify(text)
