"""A listening port's first steps: the limits on unidentified clients, then TLS, and only then a protocol."""

import asyncio
import os
import socket
import ssl
from collections.abc import Callable

from protocols.transport.proxy import Peer
from protocols.transport.tasks import Tasks
from protocols.transport.throttle import AcceptHook, Throttle, origin

HANDSHAKE_SECONDS = 10

# It is given the client, and a function to call once the connection no longer counts as unidentified.
Factory = Callable[[Peer, Callable[[], None]], asyncio.Protocol]


def detach_socket(transport: asyncio.Transport) -> socket.socket:
    """Takes the socket from a transport that has read nothing yet, and aborts the transport."""
    try:
        connection = socket.socket(fileno=os.dup(transport.get_extra_info("socket").fileno()))
    finally:
        transport.abort()
    connection.setblocking(False)
    return connection


class TlsAcceptor:
    """A listener's step that throttles unidentified clients, and then does the TLS handshake if it is given `tls`.

    An asyncio server that did TLS itself would take any number of handshakes, and keep one context for life.
    """

    def __init__(self, factory: Factory, throttle: Throttle, tls: Callable[[], ssl.SSLContext] | None) -> None:
        self._factory = factory
        self._throttle = throttle
        self._tls = tls
        self.handshakes = Tasks()

    def protocol(self) -> asyncio.Protocol:
        return AcceptHook(self._arrived)

    def _arrived(self, transport: asyncio.Transport) -> None:
        peer = transport.get_extra_info("peername")
        if peer and not self._throttle.exceeded(source := origin(peer[0])):
            self.handshakes.start(self._admit(detach_socket(transport), peer, self._throttle.enter(source)))
        else:
            transport.abort()

    async def _admit(self, connection: socket.socket, peer: Peer, leave: Callable[[], None]) -> None:
        tls = self._tls() if self._tls else None
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: self._factory(peer, leave),
                connection,
                ssl=tls,
                ssl_handshake_timeout=HANDSHAKE_SECONDS if tls else None,
            )
        except OSError:
            leave()
            connection.close()
