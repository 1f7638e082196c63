import asyncio
from collections.abc import Callable

from protocols.contract import Code, Handlers, Proof, Refused
from protocols.ssh.authenticator import ConnectorLogin, SshAuthenticator
from protocols.ssh.login import SshLogin
from protocols.ssh.options import ServerOptions
from protocols.ssh.router import ChannelRouter, LoggedInClient
from protocols.ssh.wire import string, uint32
from protocols.transport.pacing import paced
from protocols.transport.tasks import Tasks
from protocols.transport.throttle import AcceptHook, LoginLimits, Throttle, address_of, origin

_MAX_REJECTIONS = 64
_TOO_MANY_CONNECTIONS = 12


class SshListener:
    """The owner of a relay's incoming SSH connections. It applies the limits on those that have not logged in."""

    def __init__(self, authenticator: SshAuthenticator, handlers: Handlers, limits: Callable[[], LoginLimits]) -> None:
        self._authenticator = authenticator
        self._handlers = handlers
        self._limits = limits
        self._throttle = Throttle(limits, asyncio.get_running_loop().time)
        self._options = ServerOptions(authenticator)
        self._logins: set[SshLogin] = set()
        self._connections: set[ChannelRouter | ConnectorLogin] = set()
        self._tasks = Tasks()
        self._rejections = Tasks()

    def protocol(self) -> asyncio.Protocol:
        return AcceptHook(self._accepted)

    async def sweep(self) -> None:
        """Call every second or so, to drop connections whose login no longer counts."""
        async for connection in paced(self._connections):
            if isinstance(connection, ChannelRouter):
                connection.check_login()

    async def close(self, reason: str) -> None:
        for login in list(self._logins):
            login.connection.abort()
        for connection in list(self._connections):
            connection.hang_up(reason)
        await self._tasks.wait(2)
        await self._tasks.cancel()
        await self._rejections.cancel()

    def _may_wait(self) -> bool:
        """A sign-in takes a place for minutes, so half the places are kept for those who have a certificate."""
        return sum(login.waiting for login in self._logins) < max(self._limits().pending // 2, 1)

    def _serve(self, connection: ChannelRouter | ConnectorLogin) -> None:
        self._connections.add(connection)
        self._tasks.start(connection.serve()).add_done_callback(lambda _: self._connections.discard(connection))

    def _accepted(self, transport: asyncio.Transport) -> None:
        peer = transport.get_extra_info("peername")
        if peer is None:
            transport.abort()
            return
        client = address_of(peer)
        source = origin(peer[0])
        options = self._options.get(None)
        if reason := self._throttle.exhausted(source) or self._throttle.exceeded(source):
            if self._throttle.is_news(source):
                self._authenticator.turn_away(client, Refused(Code.THROTTLED, reason))
            if len(self._rejections) < _MAX_REJECTIONS:
                self._rejections.start(_reject(transport, reason))
            else:
                transport.abort()
            return

        leave = self._throttle.enter(source)

        def done(proof: Proof | None) -> None:
            self._logins.discard(login)
            leave()
            if connector := login.connector:
                connector.attach(login.connection)
                self._serve(connector)
            elif proof:
                user = LoggedInClient(self._authenticator, self._handlers, self._options, proof, client)
                self._serve(ChannelRouter(user, login.connection))
            # A load balancer's check connects and says nothing. That is no failed login.
            elif login.connection.get_extra_info("client_version"):
                self._throttle.fail(source)

        login = SshLogin(self._authenticator, client, options, self._limits().seconds, done, self._may_wait)
        self._logins.add(login)
        transport.set_protocol(login.connection)
        login.connection.connection_made(transport)


async def _reject(transport: asyncio.Transport, reason: str) -> None:
    """A disconnect message before any key exchange (RFC 4253 sections 6 and 11.1), which clients print."""
    payload = b"\1" + uint32(_TOO_MANY_CONNECTIONS) + string(f"bastion: {reason}") + string("")
    padding = 8 + -(5 + len(payload)) % 8
    try:
        if not transport.is_closing():
            transport.write(b"SSH-2.0-Bastion\r\n" + string(bytes([padding]) + payload + bytes(padding)))
            # Closing with the client's greeting unread would reset the connection, and lose the message.
            await asyncio.sleep(1)
    finally:
        transport.abort()
