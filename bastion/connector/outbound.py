import asyncio
import errno
import logging
import socket
from collections.abc import Callable

from bastion.connector import allow, sockets, splice, wire
from bastion.connector.settings import ConnectorConfig
from protocols.settings.values import Endpoint
from protocols.ssh.channel import CONNECT_FAILED, Channel
from protocols.ssh.wire import PacketReader
from protocols.transport.tasks import Tasks

log = logging.getLogger(__name__)


class _NotAllowed(Exception):
    """An address that `allow` does not cover. Its text says what the name resolved to, for the connector's log."""


class OutboundDialler:
    """The owner of the streams that relays open. It connects each to its target, if `allow` covers that."""

    def __init__(self, settings: Callable[[], ConnectorConfig]) -> None:
        self._settings = settings
        self._streams = Tasks()
        self._stopping = False

    def opened(self, channel: Channel, kind: bytes, fields: PacketReader) -> None:
        """A refusal sends the relay on to another connector, if there is one."""
        if kind != wire.STREAM:
            channel.reject("a connector carries only streams")
        elif self._stopping:
            channel.reject("the connector is stopping")
        elif len(self._streams) >= (most := self._settings().max_connections):
            log.warning("refused a connection: `max_connections` are open")
            channel.reject(f"the connector already carries {most} connections")
        else:
            self._streams.start(self._carry(channel, wire.read_address(fields)))

    async def drain(self) -> None:
        self._stopping = True
        await self._streams.wait(self._settings().drain)

    async def close(self) -> None:
        self._stopping = True
        await self._streams.cancel()

    async def _carry(self, channel: Channel, address: Endpoint) -> None:
        try:
            async with asyncio.timeout(sockets.CONNECT_SECONDS):
                connection = await self._connect(channel, address)
        except _NotAllowed as error:
            log.warning("refused %s%s: `allow` does not cover it", address, error)
            channel.reject("the connector's own settings do not allow its address")
        except (OSError, UnicodeError) as error:
            cause = sockets.cause(error if isinstance(error, OSError) else socket.gaierror())
            log.warning("%s cannot be reached: %s", address, cause)
            channel.reject(cause, CONNECT_FAILED)
        else:
            log.info("connected to %s", address)
            channel.accept()
            await splice.to_target(channel, connection)
        finally:
            channel.close()

    async def _connect(self, channel: Channel, address: Endpoint) -> socket.socket:
        rules = self._settings().allow
        if not allow.could_allow(rules, address):
            raise _NotAllowed
        found = await sockets.resolve(address)
        if channel.closed:
            raise ConnectionAbortedError(errno.ECONNABORTED, "the link went while the name was looked up")
        if allowed := [place for place in found if allow.allows(rules, address, place[1][0])]:
            return await sockets.connect(allowed)
        raise _NotAllowed(f" (at {', '.join(place[0] for _, place in found)})")
