import asyncio
import random
import sys
from collections.abc import Callable

import asyncssh

from bastion.connector import sockets, wire
from bastion.connector.settings import ConnectorConfig
from protocols.contract import Code, Refused, Upstream
from protocols.settings.values import Endpoint
from protocols.ssh import upstream as ssh
from protocols.ssh.authenticator import CONNECTOR
from protocols.ssh.channel import Channel
from protocols.ssh.internals import ClientConnection
from protocols.ssh.wire import PacketReader
from protocols.transport.tasks import first


class RelayLink:
    """The connector's end of its SSH connection to one relay."""

    def __init__(self, connection: ClientConnection, on_relay_list: Callable[[], None]) -> None:
        self.connection = connection
        self.relay_list: wire.RelayList
        self._control: Channel
        self._on_relay_list = on_relay_list
        self._has_relay_list = asyncio.Event()

    @classmethod
    async def dial(
        cls, address: Endpoint, settings: ConnectorConfig, key: asyncssh.SSHKey, on_relay_list: Callable[[], None]
    ) -> "RelayLink":
        """Raises Refused, with what an operator should do about it."""
        host = settings.hostname or address.host
        try:
            async with asyncio.timeout(sockets.CONNECT_SECONDS):
                addresses = await sockets.resolve(address)
                # A name may stand for several nodes.
                connection = await sockets.connect(random.sample(addresses, len(addresses)))
            credential = ssh.SshCredential((), settings.hosts_ca, (), asyncssh.load_keypairs([key]), None)
            upstream = Upstream(connection, host, address.port, CONNECTOR + settings.name, credential)
            link = cls(await ssh.log_in(upstream, "the bastion"), on_relay_list)
            await link._greet()
        except Refused as refusal:
            raise Refused(refusal.code, _for_operator(refusal, host, settings.name)) from None
        except OSError as error:
            cause = sockets.cause(error) if error.errno or not error.args else str(error)
            raise Refused(Code.UNREACHABLE, cause) from None
        return link

    async def _greet(self) -> None:
        # The connector's own limit is `max_connections`, which counts over all links.
        self.connection.max_channels = sys.maxsize
        self.connection.set_keepalive(wire.KEEPALIVE_SECONDS, wire.KEEPALIVE_MISSES)
        try:
            async with asyncio.timeout(sockets.CONNECT_SECONDS):
                self._control = await Channel.open(self.connection, wire.CONTROL)
                self._control.on_request = self._on_request
                self._control.request(wire.RELAY_LIST)
                await first(self._has_relay_list.wait(), self._control.wait_closed())
            if not self._has_relay_list.is_set():
                raise ConnectionResetError("the bastion hung up")
        except BaseException:
            self.connection.abort()
            raise

    def _on_request(self, name: bytes, payload: bytes) -> bool:
        if name == wire.RELAY_LIST:
            self.relay_list = wire.RelayList.read(PacketReader(payload))
            self._has_relay_list.set()
            self._on_relay_list()
        return name == wire.RELAY_LIST

    async def serve(self, opened: Callable[[Channel, bytes, PacketReader], None]) -> bool:
        """Offers to carry streams, and returns whether the relay has taken the link into use."""
        self.connection.on_channel = opened
        return await self._control.ask(wire.SERVE)

    def hang_up(self) -> None:
        self.connection.hang_up("the connector left")


def _for_operator(refusal: Refused, host: str, name: str) -> str:
    """Rewords a failed login, whose own text is meant for the user of a target."""
    if refusal.code == Code.HOST_KEY:
        return (
            f"it shows no valid certificate for {host} from `hosts_ca`. Check that against "
            "`bastion ca show hosts`, that `hostname` is among the server's `hostnames`, and this machine's clock"
        )
    if refusal.code == Code.LOGIN_REFUSED:
        return f"it does not list this key under [connectors.{name}]; `bastion connector --show-key` prints it"
    return wire.peer_text(str(refusal))
