"""The listeners on which a token says who the client is."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from protocols.registry.target import TokenHandler
from protocols.transport.proxy import Peer
from protocols.transport.streams import SocketStream
from protocols.transport.tasks import Tasks
from protocols.transport.throttle import Throttle, address_of, origin

# A `TokenHandler` that has been given its gate, its TLS context and its time limit.
Serve = Callable[[SocketStream, str, Callable[[], None]], Awaitable[bool]]


class TokenPort(NamedTuple):
    """A token listener as its protocol declares it."""

    handler: TokenHandler
    tls_first: bool


class TokenListener:
    """One listener's connections. Each client that is turned away counts against its address."""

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
