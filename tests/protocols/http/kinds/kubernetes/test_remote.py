"""When the buffered end of a command's output is released."""

import asyncio
import socket
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import uvloop
from wsproto.connection import Connection, ConnectionType
from wsproto.events import BytesMessage

from protocols.http.kinds.kubernetes import remote
from protocols.http.model import Request
from protocols.http.websocket import WebSocket
from protocols.transport.streams import CHUNK, SocketStream
from tests.harness.waiting import DEADLINE


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_output_that_has_arrived_is_read_before_an_overdue_release(run):
    """A slow client makes a release overdue, and releasing first would cut in two a value whose end has come."""
    output = SimpleNamespace(flush_timeout=0, release=AsyncMock(return_value=(b"", b"")))
    messages = [remote.STDOUT + b" " * (CHUNK - 16) + b"ana@ex", remote.STDOUT + b"ample.com\n"]

    async def read(near):
        with closing(await SocketStream.over(near)) as stream:
            await stream.wait_eof()
            target = WebSocket(stream, b"", ConnectionType.CLIENT, 1 << 20)
            exchange, permit = SimpleNamespace(request=Request("GET", "/")), SimpleNamespace(stream=output)
            command = remote._Command(exchange, permit, SimpleNamespace(client=None), target)
            return [await target.receive_bytes(), await command._next()]

    near, far = socket.socketpair()
    with far:
        far.sendall(b"".join(Connection(ConnectionType.SERVER).send(BytesMessage(each)) for each in messages))
        far.shutdown(socket.SHUT_WR)
        assert run(asyncio.wait_for(read(near), DEADLINE)) == messages
    output.release.assert_not_called()
