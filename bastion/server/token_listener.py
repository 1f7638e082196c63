"""The listeners on which a token says who the client is."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from protocols.registry.target import TokenHandler
from protocols.transport.proxy import Peer
from protocols.transport.streams import SocketStream
from protocols.transport.tasks import Tasks
from protocols.transport.throttle import Throttle, address_of, origin

# Given the client's address, and what to call once they are known. Returns whether they were turned away.
Serve = Callable[[SocketStream, str, Callable[[], None]], Awaitable[bool]]


class TokenPort(NamedTuple):
    """A token listener as its protocol declares it."""

    handler: TokenHandler
    tls_first: bool


class TokenListener:
    """Serves the connections of one listener, and counts each client that is turned away against its address."""

    def __init__(self, serve: Serve, throttle: Throttle) -> None:
        self.connections = Tasks()
        self._serve = serve
        self._throttle = throttle

    def protocol(self, peer: Peer, leave: Callable[[], None]) -> asyncio.Protocol:
        def opened(stream: SocketStream) -> None:
            self.connections.start(self._run(stream, peer, leave))

        return SocketStream(opened)

    async def _run(self, stream: SocketStream, peer: Peer, leave: Callable[[], None]) -> None:
        try:
            if not self._throttle.exhausted(origin(peer[0])) and await self._serve(stream, address_of(peer), leave):
                self._throttle.fail(origin(peer[0]))
        finally:
            leave()
            stream.close()
