"""A logged-in client's connection: sends each channel to where it belongs."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from protocols.contract import Claim, Code, Handlers, Proof, Refused
from protocols.ssh import handler, jump, menu
from protocols.ssh.authenticator import SshAuthenticator
from protocols.ssh.channel import CONNECT_FAILED, Channel
from protocols.ssh.channel_setup import ChannelSetup
from protocols.ssh.internals import ServerConnection
from protocols.ssh.options import ServerOptions
from protocols.ssh.session import SshSession
from protocols.ssh.verb_channel import VerbChannel
from protocols.ssh.wire import PacketReader, text
from protocols.transport.route import Route, parse_route
from protocols.transport.tasks import Tasks, first

log = logging.getLogger(__name__)
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_STATUS = {**dict.fromkeys((Code.DENIED, Code.UNMASKABLE, Code.ALTERED), handler.REFUSED), Code.CANCELLED: 130}
FAULT = "the bastion hit an internal error; its log has the details"


class ChannelRouter:
    def __init__(
        self,
        authenticator: SshAuthenticator,
        handlers: Handlers,
        options: ServerOptions,
        link: ServerConnection,
        proof: Proof,
        client: str,
        route: Route | None = None,
    ) -> None:
        """`route` is given for the inner connection of a ProxyJump. Otherwise the user name may hold one."""
        self._authenticator = authenticator
        self._handlers = handlers
        self._options = options
        self._link = link
        self._proof = proof
        self._client = client
        self._inner = route is not None
        self._name: str = link.get_extra_info("username")
        self._route = route or parse_route(self._name, lambda name: authenticator.protocol_of(name) is not None)
        self._hop: SshSession | None = None
        self._lapsed = False
        self._tasks = Tasks()
        self._hops = Tasks()
        link.on_channel = self._opened
        link.on_listen = self._refuse_listening

    async def serve(self) -> None:
        try:
            await self._link.wait_closed()
            # Input that arrived before the client left is still on its way to the target.
            await self._tasks.wait(handler.LAST_INPUT_SECONDS)
        finally:
            self._link.abort()
            await self._tasks.cancel()
            await self._hops.cancel()

    def hang_up(self, reason: str) -> None:
        self._link.hang_up(f"bastion: {reason}")

    def check_login(self) -> None:
        """Waits for a second look, so that sessions that have just been ended get to say why."""
        reason = self._authenticator.lapsed(self._proof)
        if reason and self._lapsed:
            self.hang_up(reason)
        self._lapsed = reason is not None

    def _refuse(self, code: Code, message: str) -> Refused:
        return self._authenticator.refuse(self._proof, self._client, code, message)

    def _refuse_listening(self) -> None:
        self._refuse(Code.UNSUPPORTED, "remote forwarding (ssh -R) is not carried")

    def _claim(self, route: Route, protocol: str = "ssh") -> Claim:
        return Claim(self._proof, self._client, protocol, route.target, route.login)

    def _new_hop(self, route: Route) -> SshSession:
        hop = SshSession(self._authenticator, self._claim(route), self._link)
        self._hops.start(hop.live())
        return hop

    def _shared_hop(self, route: Route) -> SshSession:
        if self._hop is None or self._hop.over:
            self._hop = self._new_hop(route)
        return self._hop

    def _opened(self, channel: Channel, kind: bytes, fields: PacketReader) -> None:
        if kind == b"session":
            self._tasks.start(self._session(ChannelSetup(channel)))
        elif kind == b"direct-tcpip":
            host, port = fields.text(), fields.uint32()
            self._tasks.start(self._tunnel(channel, lambda: self._connect(channel, host, port)))
        else:
            refusal = self._refuse(Code.UNSUPPORTED, f"channels of type {text(kind[:64])!r} are not carried")
            channel.reject(f"bastion: {refusal}")

    async def _session(self, start: ChannelSetup) -> None:
        try:
            if await start.wait():
                await self._started(start)
        except Refused as refusal:
            await start.notice(str(refusal))
            start.exit(_STATUS.get(refusal.code, 255))
        except ConnectionError:
            pass
        except Exception:
            log.exception("a channel failed")
            await start.notice(FAULT)
            start.exit(255)
        finally:
            start.channel.write_eof()
            start.channel.close()

    async def _started(self, start: ChannelSetup) -> None:
        protocol = self._route and not self._inner and self._authenticator.protocol_of(self._route.target)
        if self._route and protocol and (serve := self._handlers.get(f"{protocol} stdio")):
            claim = self._claim(self._route, protocol)
            if start.kind != b"shell" or start.terminal:
                # Only someone who may use the target learns what it is.
                (await self._authenticator.admit(claim)).close("the client asked for a terminal or a command")
                how = f"give an {protocol.upper()} client the command `ssh -T {claim.target}@bastion`"
                raise self._refuse(Code.UNSUPPORTED, f"{claim.target} takes no terminal and no command; {how}")
            await serve(self._authenticator, claim, start.channel)
            start.exit(0)
        elif self._route:
            ending = await handler.relay(self._shared_hop(self._route), start)
            if ending:
                start.channel.request(*ending)
        elif start.kind == b"subsystem":
            raise self._refuse(Code.NO_ROUTE, f"{self._name!r} is not a target; connect as LOGIN+TARGET to copy files")
        elif start.kind == b"shell" and start.terminal:
            await menu.run(
                start, lambda: self._authenticator.destinations(self._proof), self._new_hop, self._proof.user
            )
            start.exit(0)
        else:
            command = start.argument.decode(errors="replace") if start.kind == b"exec" else "ls"
            verb = self._authenticator.run(self._proof, self._client, command, VerbChannel(start, self._name))
            # A client may leave at once, and its verb still runs, as a command would.
            status = await first(verb, _after(start.channel.wait_closed(), handler.LAST_INPUT_SECONDS))
            start.exit(status)

    async def _tunnel(self, channel: Channel, connect: Callable[[], Awaitable[None]]) -> None:
        try:
            with contextlib.suppress(ConnectionError):
                await connect()
        except Refused as refusal:
            if refusal.code == Code.UNREACHABLE:
                channel.reject(f"bastion: {refusal}", CONNECT_FAILED)
            channel.reject(f"bastion: {refusal}")
        finally:
            channel.close()

    async def _connect(self, channel: Channel, host: str, port: int) -> None:
        if self._route and host.lower() in LOOPBACK:
            await handler.forward(self._shared_hop(self._route), channel, host.lower(), port)
            return
        if self._inner:
            raise self._refuse(Code.DENIED, f"forwards reach only the target's own loopback, not {host[:255]!r}")
        host = host.lower()
        protocol = self._authenticator.protocol_of(host)
        if protocol and protocol in self._handlers:
            await self._handlers[protocol](self._authenticator, self._claim(Route(host), protocol), channel)
            return
        if all(destination.target != host for destination in self._authenticator.destinations(self._proof)):
            # The gate says why not, and logs it, before the client has waited for a key exchange.
            (await self._authenticator.admit(self._claim(Route(host)))).close("the client went on by ProxyJump")

        def logged_in(link: ServerConnection, login: str) -> Callable[[], Awaitable[None]]:
            route = Route(host, login)
            return ChannelRouter(
                self._authenticator, self._handlers, self._options, link, self._proof, self._client, route
            ).serve

        await jump.answer(channel, self._options.get(host), logged_in)


async def _after(event: Awaitable[None], seconds: float) -> int:
    await event
    await asyncio.sleep(seconds)
    return 255
