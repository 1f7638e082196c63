"""What a link carries, on top of SSH's connection protocol. No I/O.

The connector logs in as `connector:NAME` and opens a CONTROL channel. There it asks for the RELAY_LIST, which the relay
sends at once and whenever it changes. The connector offers to SERVE, or hangs up if it has that relay already. Then
the relay opens a STREAM channel for each connection, which the connector confirms once it has reached the address.
"""

from dataclasses import dataclass

from protocols.contract import Malformed
from protocols.settings.values import Endpoint, hostname
from protocols.ssh.wire import PacketReader, string, uint32

CONTROL, STREAM = b"control-v1@bastion", b"stream-v1@bastion"
RELAY_LIST, SERVE = b"roster", b"serve"
# Each side gives a link up after this many silent intervals, and one more.
KEEPALIVE_SECONDS, KEEPALIVE_MISSES = 5, 3


@dataclass(frozen=True)
class RelayList:
    """What a relay tells a connector: its own name, and the names of all the relays that are running."""

    relay: str
    # This tells a relay from the one that had its name before a restart, whose link may not look dead yet.
    run: str
    live: frozenset[str]

    def packed(self) -> bytes:
        return string(self.relay) + string(self.run) + uint32(len(self.live)) + b"".join(map(string, sorted(self.live)))

    @classmethod
    def read(cls, fields: PacketReader) -> "RelayList":
        return cls(fields.text(), fields.text(), frozenset(fields.text() for _ in range(fields.uint32())))


def pack_address(address: Endpoint) -> bytes:
    return string(address.host) + uint32(address.port)


def read_address(fields: PacketReader) -> Endpoint:
    host, port = fields.text(), fields.uint32()
    try:
        if len(host) <= 253 and 0 < port < 65536:
            return Endpoint(hostname(host), port)
    except ValueError:
        pass
    raise Malformed("a stream was asked for to something that is no address")


def peer_text(text: str) -> str:
    """Makes the other side's words safe for a terminal or a log."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:300])
