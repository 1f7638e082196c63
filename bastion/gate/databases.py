"""The listeners on which a token stands in for a password."""

import asyncio
import ssl
from collections.abc import Callable

from protocols.contract import Gate
from protocols.postgres import handler
from protocols.streams import SocketStream
from protocols.tasks import Tasks
from protocols.throttle import LoginLimits, Throttle, address_of, origin


class PostgresListener:
    def __init__(
        self,
        gate: Gate,
        throttle: Throttle,
        limits: Callable[[], LoginLimits],
        tls: Callable[[], ssl.SSLContext | None],
    ) -> None:
        self.connections = Tasks()
        self._gate = gate
        self._throttle = throttle
        self._limits = limits
        self._tls = tls

    def protocol(self, leave: Callable[[], None]) -> asyncio.Protocol:
        def opened(stream: SocketStream) -> None:
            self.connections.start(self._serve(stream, leave))

        return SocketStream(opened)

    async def _serve(self, stream: SocketStream, leave: Callable[[], None]) -> None:
        try:
            peer, tls = stream.peer, self._tls()
            if not peer or not tls or self._throttle.exhausted(origin(peer[0])):
                return
            if await handler.listen(self._gate, stream, address_of(peer), tls, self._limits().seconds, leave):
                self._throttle.fail(origin(peer[0]))
        finally:
            leave()
            stream.close()
