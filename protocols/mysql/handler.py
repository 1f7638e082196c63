"""One client's connection, from a tunnel or from the listener."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import replace

from protocols.contract import Action, Claim, Code, Gate, Malformed, Refused, Session, Stream
from protocols.mysql import errors, startup, upstream, wire
from protocols.mysql.commands import Commands, key_of
from protocols.mysql.startup import Hello, Startup
from protocols.transport.route import parse_route, read_route
from protocols.transport.streams import SocketStream, TunnelWaiter
from protocols.transport.tasks import first, within

log = logging.getLogger(__name__)
_STARTUP_SECONDS = 60
_LOOK_UP_SECONDS = 60
# What a client sent just before it left, such as its goodbye, gets this long.
_LAST_SECONDS = 0.1


async def serve(version: Callable[[str], str], gate: Gate, claim: Claim, stream: Stream) -> None:
    """In a tunnel, the SSH login says who the client is."""
    client = wire.Link(stream, startup.MAX_PACKET)

    async def identify() -> tuple[Hello, Claim]:
        hello = await Startup(client, version(claim.target)).in_tunnel()
        named = parse_route(hello.user, lambda name: False)
        return hello, replace(claim, login=named.login if named else hello.user, or_default=True)

    await _serve(gate, claim.client, client, identify, _STARTUP_SECONDS)


async def listen(
    gate: Gate,
    stream: SocketStream,
    address: str,
    tls: ssl.SSLContext,
    version: str,
    seconds: float,
    known: Callable[[], None],
) -> bool:
    """On the listener, a token does. `known` is called once it has. Returns whether the client was turned away."""
    client = wire.Link(stream, startup.MAX_PACKET)

    async def identify() -> tuple[Hello, Claim]:
        hello, token = await Startup(client, version).with_token(stream, tls)
        claim = await gate.redeem(token, "mysql", read_route(hello.user), address)
        known()
        return hello, claim

    return await _serve(gate, address, client, identify, seconds)


async def _serve(
    gate: Gate, address: str, client: wire.Link, identify: Callable[[], Awaitable[tuple[Hello, Claim]]], seconds: float
) -> bool:
    claim = None
    try:
        hello, claim = await asyncio.wait_for(identify(), seconds)
        session = await gate.admit(claim)
    except (EOFError, OSError):
        return False
    except (Refused, Malformed) as error:
        refusal = _as_refusal(error)
        gate.turn_away(address, refusal)
        await _say_why(client, refusal)
        return claim is None
    await _Connection(gate, session, claim.target, client).run(hello)
    return False


def _as_refusal(error: Refused | Malformed) -> Refused:
    code = Code.TOO_LARGE if isinstance(error, wire.TooLarge) else Code.MALFORMED
    return error if isinstance(error, Refused) else Refused(code, str(error))


async def _say_why(client: wire.Link, refusal: Refused) -> None:
    with contextlib.suppress(OSError):
        await asyncio.wait_for(client.flush(errors.ours(refusal, errors.ACCESS_DENIED)), 2)


class _Connection:
    def __init__(self, gate: Gate, session: Session, target: str, client: wire.Link) -> None:
        self._gate = gate
        self._session = session
        self._target = target
        self._client = client
        self._server: upstream.Server | None = None
        self._aside: upstream.Server | None = None
        self._commands: Commands | None = None

    async def run(self, hello: Hello) -> None:
        session, refusal = self._session, None
        try:
            await within(session, first(self._converse(hello), self._left()))
        except Malformed as error:
            refusal = session.refuse(_as_refusal(error).code, str(error))
        except Refused as raised:
            refusal = raised
        except (EOFError, OSError):
            if self._server and not self._server.socket.quiet:
                refusal = session.refuse(Code.TARGET_LOST, f"the connection to {self._target} was lost")
        except Exception:
            log.exception("session %s failed", session.view.id)
            refusal = Refused(Code.ENDED, "the bastion hit an internal error; its log has the details")
        finally:
            try:
                for server in filter(None, (self._server, self._aside)):
                    server.close()
                # Together, so that a client that reads nothing cannot keep its query running.
                await asyncio.gather(self._abandon(), *([_say_why(self._client, refusal)] if refusal else []))
            finally:
                session.close(str(refusal or "the client left"))

    async def _left(self) -> None:
        await self._client.stream.wait_eof()
        await asyncio.sleep(_LAST_SECONDS)

    async def _abandon(self) -> None:
        """A server notices that its client has gone only when it next has something to say."""
        if self._commands and self._commands.busy:
            with contextlib.suppress(Refused, OSError, EOFError, Malformed):
                await self._stop_query()

    async def _stop_query(self) -> None:
        assert self._server
        await upstream.kill(await self._session.dial_to_cancel(), self._server.id, only_query=True)

    async def _log_in(self, chosen: int = 0, collation: int = wire.UTF8MB4, database: str = "") -> upstream.Server:
        place = await self._session.dial()
        try:
            return await upstream.log_in(place, chosen, collation, database)
        except Refused as refusal:
            raise self._session.refuse(refusal.code, f"{self._target} cannot be used: {refusal}") from None

    async def _converse(self, hello: Hello) -> None:
        session, client = self._session, self._client
        # It stays open for the whole session, whose statements and answers go to its recording.
        await session.begin(
            Action((), f"connect to {self._target}", reads=True, recorded=True), TunnelWaiter(client.stream)
        )
        # The first changes how a statement is read. Without the second, an UPDATE says whether it found a value there.
        chosen = hello.capabilities & ~(wire.IGNORE_SPACE * session.view.requires_analysis) | wire.FOUND_ROWS * bool(
            session.view.fields.masked
        )
        database = "" if hello.database.lower() == self._target.lower() else hello.database
        self._server = server = await self._log_in(chosen, hello.collation, database)
        client.limit, several = server.limit, bool(hello.capabilities & wire.MULTI_STATEMENTS)
        self._commands = commands = Commands(
            self._gate, session, client, server, self._ask, self._stop_query, several=several
        )
        await commands.start()
        # Ctrl-C names the id from the greeting, and CONNECTION_ID() gives the server's.
        for thread in (hello.id, server.id):
            await session.secrets.share(b"%d" % server.id, prefix=key_of(session, thread), size=0)
        await client.flush(bytes(wire.Ending(server.status, affected=0)))
        await first(commands.run(), self._lost(server, commands))

    @staticmethod
    async def _lost(server: upstream.Server, commands: Commands) -> None:
        """Once the server has let go of our id, it may give it to someone else."""
        await server.stream.wait_eof()
        while commands.busy:
            await asyncio.sleep(_LAST_SECONDS)
        raise EOFError

    async def _ask(self, sql: str) -> list[list[str | None]]:
        """On a connection of its own, so that the user's warnings and counts stay theirs."""
        try:
            async with asyncio.timeout(_LOOK_UP_SECONDS):
                if self._aside and not self._aside.socket.quiet:
                    self._aside.close()
                    self._aside = None
                if self._aside is None:
                    self._aside = await self._log_in()
                    await self._aside.query("SET NAMES utf8mb4, sql_mode = '', autocommit = 1")
                return await self._aside.query(sql)
        except (OSError, EOFError):
            raise self._session.refuse(Code.TARGET_LOST, f"the catalogue of {self._target} could not be read") from None
