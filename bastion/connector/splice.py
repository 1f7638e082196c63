"""Joins a socket to a channel of a link. Each way waits for its reader, and ends by itself."""

import asyncio
import select
import socket
from collections.abc import Awaitable, Callable
from typing import cast

from protocols.ssh.channel import Channel
from protocols.transport.streams import SocketStream, Splice
from protocols.transport.tasks import first

# Once the handler has left, what it wrote still goes to the target, unless none of it moves for this long.
STALL_SECONDS = 20.0
POLL_SECONDS = 10.0


class _Unbuffered(SocketStream):
    """A stream whose writes end when the kernel has them, so that closing loses nothing, however slow the reader."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        cast(asyncio.Transport, transport).set_write_buffer_limits(0)
        super().connection_made(transport)


async def to_handler(channel: Channel, end: socket.socket) -> None:
    """Runs in the relay. `end` is one socket of a pair, and the handler has the other."""

    async def handler_left() -> None:
        # To a reader, a peer that has closed looks like one that has only finished writing.
        while not _hung_up(end):
            await asyncio.sleep(POLL_SECONDS)

    await _carry(channel, end, handler_left)


async def to_target(channel: Channel, connection: socket.socket) -> None:
    """Runs in the connector."""
    await _carry(channel, connection, channel.wait_closed)


def _hung_up(end: socket.socket) -> bool:
    if end.fileno() < 0:
        return True
    poll = select.poll()
    poll.register(end, select.POLLHUP)
    return bool(poll.poll(0))


async def _carry(channel: Channel, connection: socket.socket, handler_left: Callable[[], Awaitable[None]]) -> None:
    async def abandoned() -> None:
        await handler_left()
        moved = None
        while moved != splice.outcome:
            moved = splice.outcome
            await asyncio.sleep(STALL_SECONDS)

    try:
        stream = await _Unbuffered.over(connection)
    except BaseException:
        connection.close()
        channel.close()
        raise
    splice = Splice(channel, stream, lambda: None)
    try:
        await first(splice.run(), abandoned())
    finally:
        stream.close()
        channel.close()
