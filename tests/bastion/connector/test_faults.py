"""Each end of a link, in this process, facing a peer that misbehaves."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import asyncssh
import pytest

from bastion.connector import allow, link, outbound, reverse_tunnel, wire
from protocols.contract import Refused
from protocols.settings.values import Endpoint
from protocols.ssh.wire import PacketReader
from tests.harness.daemon import free_port
from tests.harness.waiting import DEADLINE

KEY = asyncssh.generate_private_key("ssh-ed25519")


def run(work):
    return asyncio.run(asyncio.wait_for(work, DEADLINE))


def silent(server, name):
    """A link whose peer has signed, and does nothing until it is hung up on."""
    made, closed = reverse_tunnel.ConnectorLink(server, name, KEY, "127.0.0.1:50000"), asyncio.Event()
    made.attach(Mock(wait_closed=closed.wait, hang_up=lambda reason: closed.set()))
    return made


@pytest.fixture
def server():
    return reverse_tunnel.ReverseTunnelServer(Mock(), Mock(), Mock())


def test_a_relay_holds_only_so_many_links_of_one_name(server, monkeypatch):
    async def work():
        links = [silent(server, name) for name in ("office", "lab", "office", "office")]
        held = [asyncio.create_task(server.run_link(each)) for each in links]
        await asyncio.wait(held, return_when=asyncio.FIRST_COMPLETED)
        return [each.reason for each in links]

    monkeypatch.setattr(reverse_tunnel, "MOST_LINKS", 2)
    assert run(work()) == ["", "", "", "a relay takes 2 links of one name"]


def test_a_link_that_never_offers_to_serve_is_dropped(server, monkeypatch):
    monkeypatch.setattr(reverse_tunnel, "_GREETING_SECONDS", 0)
    run(server.run_link(idle := silent(server, "office")))
    assert idle.reason == "the connector did not offer to serve"


def test_a_bastion_that_is_down_or_hangs_up_gives_no_link(monkeypatch):
    def dial():
        return run(link.RelayLink.dial(address, settings, KEY, lambda: None))

    address, settings = Endpoint("127.0.0.1", free_port()), SimpleNamespace(hostname=None, hosts_ca=(), name="office")
    with pytest.raises(Refused, match="refused"):
        dial()
    monkeypatch.setattr(link.sockets, "connect", AsyncMock())
    monkeypatch.setattr(link.ssh, "log_in", AsyncMock(return_value=Mock()))
    monkeypatch.setattr(link.Channel, "open", AsyncMock(return_value=Mock(wait_closed=AsyncMock())))
    with pytest.raises(Refused, match="the bastion hung up"):
        dial()


def test_nothing_is_dialled_for_a_link_that_has_gone(monkeypatch):
    async def work():
        way_out = outbound.OutboundDialler(lambda: settings)
        way_out.opened(channel, wire.STREAM, PacketReader(wire.pack_address(Endpoint("127.0.0.1", 1))))
        await way_out.drain()

    settings = SimpleNamespace(allow=[allow.rule("127.0.0.1:*")], max_connections=1, drain=DEADLINE)
    channel, connect = Mock(closed=True), AsyncMock(side_effect=OSError)
    monkeypatch.setattr(outbound.sockets, "connect", connect)
    run(work())
    assert channel.reject.called and not connect.called
