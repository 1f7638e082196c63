"""A channel by itself, on a link that only keeps what is sent."""

import asyncio
import contextlib
import random

import pytest

from protocols.contract import Malformed
from protocols.ssh.channel import ADJUST, DATA, EOF, FIRST_WINDOW, Channel
from protocols.ssh.verb_channel import _AgentPipe
from protocols.ssh.wire import PacketReader, string, uint32
from tests.harness.waiting import DEADLINE


class Link:
    congested = False

    def __init__(self):
        self.packets = []

    def attach(self, channel):
        return 0

    def gathering(self):
        return contextlib.nullcontext()

    def send(self, kind, *parts):
        if kind == DATA:
            self.packets.append(PacketReader(b"".join(parts), 4).string())


async def write_by_degrees(dice):
    link, data = Link(), dice.randbytes(dice.randint(1, 5000))
    channel, allowed, size = Channel(link), dice.randint(0, 500), dice.randint(1, 100)
    channel.offered(0, allowed, size)
    writing = asyncio.create_task(channel.write(data))
    while not writing.done():
        await asyncio.sleep(0)
        assert b"".join(link.packets) == data[:allowed]
        allowed += (more := dice.randint(0, 1500))
        channel.receive(ADJUST, PacketReader(uint32(more)))
    await writing
    assert b"".join(link.packets) == data
    assert max(map(len, link.packets)) <= size


def test_a_write_keeps_to_the_peers_window_and_packet_size():
    async def many():
        for seed in range(100):
            await write_by_degrees(random.Random(seed))

    asyncio.run(many())


def opened():
    channel = Channel(Link())
    channel.confirmed(0, 1000, 1000)
    return channel


def test_data_is_taken_only_within_the_window_of_an_open_channel():
    unopened, full, ended = Channel(Link()), opened(), opened()
    full.receive(DATA, PacketReader(string(bytes(FIRST_WINDOW))))
    ended.receive(EOF, PacketReader(b""))
    for channel, reason in ((unopened, "before it was open"), (full, "window or end"), (ended, "window or end")):
        with pytest.raises(Malformed, match=reason):
            channel.receive(DATA, PacketReader(string("x")))


@pytest.mark.parametrize(("size", "ends"), [(4, True), (1 << 30, False)], ids=["cut off", "huge"])
def test_an_agents_answer_is_not_waited_for_if_it_cannot_come(size, ends):
    channel = opened()
    if ends:
        channel.receive(EOF, PacketReader(b""))
    with pytest.raises(EOFError, match="no usable answer"):
        asyncio.run(asyncio.wait_for(_AgentPipe(channel).readexactly(size), DEADLINE))
