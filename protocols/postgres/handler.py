"""One client's connection, from a tunnel or from the listener."""

import asyncio
import contextlib
import logging
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import replace

from protocols.contract import Action, Claim, Code, Gate, Malformed, Refused, Session, Stream
from protocols.postgres import describe, notices, startup, upstream, wire
from protocols.postgres.output import Output, StatementWaiter
from protocols.postgres.pending import PendingRequests
from protocols.postgres.replies import Replies, check_parameter
from protocols.postgres.requests import Requests
from protocols.postgres.stream import Messages
from protocols.transport.buffered import ReceiveBuffer
from protocols.transport.route import parse_route, read_route
from protocols.transport.streams import CHUNK, SocketStream
from protocols.transport.tasks import Tasks, first, forever, within

log = logging.getLogger(__name__)
_STARTUP_SECONDS = 60
_STATES = {
    Code.ENDED: "57P01",
    Code.TARGET_LOST: "08006",
    Code.UNREACHABLE: "08001",
    Code.TOO_LARGE: "54000",
    Code.MALFORMED: "08P01",
}

# From a start-up packet to who it is that sent it.
Identify = Callable[[startup.Startup, ReceiveBuffer], Awaitable[Claim]]


async def serve(gate: Gate, claim: Claim, client: Stream) -> None:
    """In a tunnel, the SSH login says who the client is."""

    async def identify(hello: startup.Startup, source: ReceiveBuffer) -> Claim:
        named = parse_route(hello.user, lambda name: False)
        return replace(claim, login=named.login if named else hello.user, or_default=True)

    await _serve(gate, claim.client, client, None, identify, _STARTUP_SECONDS)


async def listen(
    gate: Gate, client: SocketStream, address: str, tls: ssl.SSLContext, seconds: float, known: Callable[[], None]
) -> bool:
    """On the listener, a token does. `known` is called once it has. Returns whether the client was turned away."""

    async def secure() -> None:
        await client.start_tls(tls, None, announcement=b"S")

    async def identify(hello: startup.Startup, source: ReceiveBuffer) -> Claim:
        route = read_route(hello.user)
        claim = await gate.redeem(await startup.ask_token(client, source), "postgres", route, address)
        known()
        return claim

    return await _serve(gate, address, client, secure, identify, seconds)


async def _serve(
    gate: Gate,
    address: str,
    client: Stream,
    secure: Callable[[], Awaitable[None]] | None,
    identify: Identify,
    seconds: float,
) -> bool:
    source, claim = ReceiveBuffer(client.read), None
    try:
        async with asyncio.timeout(seconds):
            hello = await startup.greet(client, source, secure)
            if isinstance(hello, startup.Cancel):
                return not await _cancel(gate, hello.key)
            claim = await identify(hello, source)
        session = await gate.admit(claim)
    except (EOFError, OSError):
        return False
    except (Refused, Malformed) as error:
        refusal = error if isinstance(error, Refused) else Refused(Code.MALFORMED, str(error))
        if claim is None:
            gate.turn_away(address, refusal)
        await _last_words(client, _STATES.get(refusal.code, "28000"), str(refusal))
        return claim is None
    await _Connection(session, claim.target, client, source).run(hello)
    return False


async def _cancel(gate: Gate, key: bytes) -> bool:
    """A cancel has no answer, whatever comes of it."""
    with contextlib.suppress(Refused, OSError):
        if found := await gate.resolve_cancel_key(key):
            await upstream.cancel(*found)
            return True
    return False


async def _last_words(client: Stream, state: str, text: str) -> None:
    with contextlib.suppress(OSError):
        await asyncio.wait_for(client.write(wire.error(state, text, "FATAL")), 2)


async def _quietly(write: Awaitable[None]) -> None:
    """A peer that has gone is noticed by whoever reads from it."""
    with contextlib.suppress(OSError):
        await write


class _Connection:
    def __init__(self, session: Session, target: str, client: Stream, source: ReceiveBuffer) -> None:
        self._session = session
        self._target = target
        self._client = client
        self._source = source
        self._server: upstream.Server | None = None
        self._ledger: PendingRequests | None = None
        self._output = Output(client)
        self._tasks = Tasks()
        self._ahead: asyncio.Queue[bytes] = asyncio.Queue(4)
        self._leaving = self._told = False

    async def run(self, hello: startup.Startup) -> None:
        session, reason, state = self._session, "the client left", None
        try:
            try:
                await within(session, self._converse(hello))
            except Malformed as error:
                raise session.refuse(
                    Code.TOO_LARGE if isinstance(error, wire.TooLarge) else Code.MALFORMED, str(error)
                ) from None
        except Refused as refusal:
            reason, state = str(refusal), None if self._told else _STATES.get(refusal.code, "28000")
        except OSError:
            pass
        except Exception:
            log.exception("session %s failed", session.view.id)
            reason, state = "the bastion hit an internal error; its log has the details", "XX000"
        finally:
            try:
                await self._tasks.cancel()
                # Together, so that a client that reads nothing cannot keep its query running.
                await asyncio.gather(
                    self._stop_upstream(), *([_last_words(self._client, state, reason)] if state else [])
                )
            finally:
                if self._server:
                    self._server.close()
                session.close(reason)

    async def _stop_upstream(self) -> None:
        """A server notices that its client has gone only when it next has something to say."""
        if self._server and self._ledger and self._ledger.waiting and (self._session.ended.done() or not self._leaving):
            self._server.close()
            await self._cancel()

    async def _cancel(self) -> None:
        assert self._server
        with contextlib.suppress(Refused, OSError):
            await upstream.cancel(await self._session.dial_to_cancel(), self._server.key)

    async def _converse(self, hello: startup.Startup) -> None:
        session = self._session
        for name, value in hello.settings() if session.view.requires_analysis else ():
            if problem := describe.refused_setting(name, value):
                raise session.refuse(Code.SETTING, problem)
        # It stays open for the whole session, whose statements and answers go to its recording.
        await session.begin(Action((), f"connect to {self._target}", reads=True, recorded=True), self._output)
        place = await session.dial()
        try:
            self._server = server = await upstream.log_in(place, hello.parameters)
        except Refused as refusal:
            raise session.refuse(refusal.code, f"{self._target} cannot be used: {refusal}") from None
        for message in server.greeting:
            if message[:1] == b"S":
                check_parameter(message, session)
        greeting = [m if m[:1] == b"S" else notices.cleaned(m, session, sensitive=False) for m in server.greeting]
        # The process id is the real one, as pg_backend_pid() and notifications give it. The secret is ours.
        key = await session.secrets.share(server.key, prefix=server.key[:4], size=4)
        self._output.pending += (*greeting, wire.message(b"K", key), wire.message(b"Z", b"I"))
        await self._output.flush()
        session.on_warning = self._warn
        self._ledger = ledger = PendingRequests(server.stream)
        asked = Messages(self._ahead.get, server.messages.framer.limit)
        requests = Requests(
            session, ledger, asked, StatementWaiter(self._output, lambda: self._tasks.start(_quietly(ledger.flush())))
        )
        await first(
            self._read_ahead(),
            self._ask(requests),
            self._answer(Replies(session, ledger, server.messages, self._output, self._cancel)),
        )

    def _warn(self, text: str) -> bool:
        self._tasks.start(_quietly(self._client.write(wire.error("57P01", text, "WARNING"))))
        return True

    async def _read_ahead(self) -> None:
        """So that a client's leaving is seen even while its last request is being waited on."""
        tail = b""
        while data := await self._source.some(CHUNK):
            tail = (tail + data[-5:])[-5:]
            await self._ahead.put(data)
        if tail == wire.TERMINATE:
            await self._ahead.put(b"")
            await forever()

    async def _ask(self, requests: Requests) -> None:
        try:
            await requests.run()
            self._leaving = True
        except EOFError:
            return
        except ConnectionError:
            pass  # the other direction reports the target's loss, after its last words
        await forever()

    async def _answer(self, replies: Replies) -> None:
        try:
            await replies.run()
        except EOFError:
            self._told = replies.fatal
            if not self._leaving:
                raise self._session.refuse(Code.TARGET_LOST, f"the connection to {self._target} was lost") from None
