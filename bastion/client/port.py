"""A loopback port in front of a tunnel's socket, for programs that can only use TCP.

The tunnel asks for no password and any local user can reach a port, so on Linux the caller's account is checked.
"""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import click
import trio

LOOPBACK = "127.0.0.1"
_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


def is_private() -> bool:
    return _TABLES[0].exists()


def _as_listed(address: tuple[str, int]) -> str:
    return f"{int.from_bytes(socket.inet_aton(address[0]), sys.byteorder):08X}:{address[1]:04X}"


def _is_ours(connection: trio.SocketStream) -> bool:
    ends = _as_listed(connection.socket.getpeername()), _as_listed(connection.socket.getsockname())
    # Java reaches IPv4 addresses from IPv6 sockets.
    prefix = socket.inet_pton(socket.AF_INET6, "::ffff:0.0.0.0")
    mapped = "".join(f"{int.from_bytes(prefix[at : at + 4], sys.byteorder):08X}" for at in (0, 4, 8))
    wanted = (list(ends), [mapped + end for end in ends])
    rows = (line.split() for table in _TABLES if table.exists() for line in table.read_text().splitlines())
    # A socket that its owner has closed has no inode, and may be listed as root's.
    return any(row[1:3] in wanted and row[7] == str(os.geteuid()) and row[9] != "0" for row in rows)


async def _copy(source: trio.SocketStream, sink: trio.SocketStream, both: trio.CancelScope) -> None:
    try:
        async for data in source:
            await sink.send_all(data)
        await sink.send_eof()
    except trio.BrokenResourceError:
        both.cancel()


async def listen(port: int) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(port, host=LOOPBACK)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on port {port}: {error.strerror}.") from None


async def relay(listeners: list[trio.SocketListener], path: Path) -> None:
    async def carry(client: trio.SocketStream) -> None:
        with suppress(OSError):
            if is_private() and not await trio.to_thread.run_sync(_is_ours, client):
                return
            async with await trio.open_unix_socket(path) as tunnel, trio.open_nursery() as nursery:
                nursery.start_soon(_copy, client, tunnel, nursery.cancel_scope)
                nursery.start_soon(_copy, tunnel, client, nursery.cancel_scope)

    await trio.serve_listeners(carry, listeners)
