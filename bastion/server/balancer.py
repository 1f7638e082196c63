"""Connections through a load balancer. Only an address in `proxy_from` is believed, and must send a header."""

import asyncio
import contextlib
import ipaddress
import logging
import socket
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from bastion.policy.snapshot import ActiveConfig
from bastion.server.acceptor import detach_socket
from protocols.contract import Code, Malformed, Refused
from protocols.transport import proxy
from protocols.transport.streams import exactly
from protocols.transport.tasks import Tasks
from protocols.transport.throttle import MOST_WAITING, AcceptHook, MinuteCounter, address_of

HEADER_SECONDS = 10
log = logging.getLogger(__name__)
Factory = Callable[[], asyncio.Protocol]


class ProxyAcceptor:
    """The first step of every listener, which reads the PROXY header of a connection from a load balancer."""

    def __init__(self, config: ActiveConfig, turn_away: Callable[[str, Refused], None]) -> None:
        self.headers = Tasks()
        self._config = config
        self._turn_away = turn_away
        self._dropped = MinuteCounter(asyncio.get_running_loop().time)

    def before(self, factory: Factory) -> Factory:
        return partial(AcceptHook, partial(self._arrived, factory))

    def _arrived(self, factory: Factory, transport: asyncio.Transport) -> None:
        server, peer = self._config.settings.server, transport.get_extra_info("peername")
        if not (peer and server.proxy_from and any(_address(peer[0]) in network for network in server.proxy_from)):
            _hand_over(factory, transport)
        elif len(self.headers) < server.limits.pending_logins + MOST_WAITING:
            self.headers.start(self._read(factory, detach_socket(transport), peer))
        else:
            self._turn_away(address_of(peer), Refused(Code.THROTTLED, "too many connections owe their PROXY header"))
            transport.abort()

    async def _read(self, factory: Factory, connection: socket.socket, balancer: proxy.Peer) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as stack, contextlib.suppress(EOFError, OSError):
            stack.enter_context(connection)
            try:
                async with asyncio.timeout(HEADER_SECONDS):
                    peer = await proxy.read_header(partial(exactly, partial(loop.sock_recv, connection)))
            except (Malformed, TimeoutError) as error:
                if self._dropped[balancer[0]] < self._config.settings.server.limits.failures_per_minute:
                    why = str(error) or f"it sent no PROXY header in {HEADER_SECONDS} seconds"
                    log.warning("dropped a connection from %s, which is in proxy_from: %s", balancer[0], why)
                    self._dropped.add(balancer[0])
                return

            def arrived(transport: asyncio.Transport) -> None:
                _hand_over(factory, cast(asyncio.Transport, _Relayed(transport, peer or balancer)))

            await loop.connect_accepted_socket(partial(AcceptHook, arrived), connection)
            stack.pop_all()


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(text.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def _hand_over(factory: Factory, transport: asyncio.Transport) -> None:
    protocol = factory()
    transport.set_protocol(protocol)
    protocol.connection_made(transport)


class _Relayed:
    """A transport whose peer is the balancer's client."""

    def __init__(self, transport: asyncio.Transport, peer: proxy.Peer) -> None:
        self._transport = transport
        self._peer = peer
        self.write = transport.write

    def get_extra_info(self, name: str, default: object = None) -> Any:
        return self._peer if name == "peername" else self._transport.get_extra_info(name, default)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
