"""Opening a TCP connection, and saying why that failed."""

import asyncio
import os
import socket
from collections.abc import Sequence
from typing import Any

from protocols.settings.values import Endpoint

CONNECT_SECONDS = 10
# A family, and an address as that family's sockets take it.
SocketAddress = tuple[int, tuple[Any, ...]]


async def resolve(address: Endpoint) -> list[SocketAddress]:
    found = await asyncio.get_running_loop().getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    return [(family, place) for family, _, _, _, place in found]


async def connect(places: Sequence[SocketAddress]) -> socket.socket:
    """Connects to the first address that answers. No name is looked up again."""
    failure = OSError()
    for family, place in places:
        try:
            # One address that never answers must leave time for the others.
            async with asyncio.timeout(max(CONNECT_SECONDS / len(places), 2)):
                connection = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
                try:
                    connection.setblocking(False)
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                    await asyncio.get_running_loop().sock_connect(connection, place)
                except BaseException:
                    connection.close()
                    raise
                return connection
        except OSError as error:
            failure = error
    raise failure


def cause(error: OSError) -> str:
    """Words an error without the address, which is not the user's to know."""
    if isinstance(error, socket.gaierror):
        return "its name does not resolve"
    return os.strerror(error.errno).lower() if error.errno else "it did not answer in time"
