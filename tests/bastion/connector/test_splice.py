"""A stream's end, between two real channels and two sockets, with the waits made short."""

import asyncio
import socket

import pytest
import uvloop

from bastion.connector import splice
from protocols.ssh.channel import Channel
from protocols.ssh.wire import PacketReader
from protocols.transport import streams
from tests.harness.waiting import DEADLINE


class Line:
    """As much of a connection as one channel needs."""

    congested = False

    def attach(self, channel):
        return 0

    def detach(self, number):
        pass

    def widen(self, number):
        return True

    def send(self, kind, *parts):
        asyncio.get_running_loop().call_soon(self.far.receive, kind, PacketReader(b"".join(parts), 4))


@pytest.fixture
def joined(monkeypatch):
    """Runs `scene(handler's socket, target's socket, the two carrying tasks)`."""
    for module, name in ((splice, "STALL_SECONDS"), (splice, "POLL_SECONDS"), (streams, "LINGER_SECONDS")):
        monkeypatch.setattr(module, name, 0.05)

    async def run(scene):
        near, far = Channel(Line()), Channel(Line())
        near.connection.far, far.connection.far = far, near
        for channel in (near, far):
            channel.confirmed(0, 65536, 32768)
        (handler, ours), (theirs, target) = socket.socketpair(), socket.socketpair()
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
        with handler, target:
            handler.setblocking(False)
            target.setblocking(False)
            both = asyncio.gather(splice.to_handler(near, ours), splice.to_target(far, theirs))
            await asyncio.wait_for(scene(handler, target, both), DEADLINE / 6)

    return lambda scene: uvloop.run(run(scene))


@pytest.mark.parametrize("size", [0, 600_000])
def test_a_target_that_never_reads_or_closes_is_let_go_after_the_handler(joined, size):
    async def scene(handler, target, both):
        handler.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        await asyncio.get_running_loop().sock_sendall(handler, bytes(size))
        handler.close()
        assert await both == [None, None]

    joined(scene)


def test_a_handler_that_half_closed_and_reads_late_gets_the_whole_answer(joined):
    async def scene(handler, target, both):
        loop, got = asyncio.get_running_loop(), 0
        handler.shutdown(socket.SHUT_WR)
        await asyncio.sleep(0.3)
        await loop.sock_sendall(target, bytes(50_000))
        target.close()
        await asyncio.sleep(0.3)
        while data := await loop.sock_recv(handler, 65536):
            got += len(data)
        await both
        assert got == 50_000

    joined(scene)
