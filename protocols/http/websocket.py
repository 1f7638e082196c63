"""WebSockets (RFC 6455), as whole messages. No extension is negotiated, so that they can be read."""

import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace

from wsproto import events
from wsproto.connection import Connection, ConnectionState, ConnectionType

from protocols.contract import Code, JsonLayout, Malformed, Pair, Refused, Stream
from protocols.http import responses
from protocols.http.exchange import Exchange
from protocols.http.model import UPGRADE
from protocols.http.upstream import Response
from protocols.transport.tasks import first

CheckWrite = Callable[[bytes], Awaitable[None]]

_ABNORMAL, _POLICY_VIOLATION = 1006, 1008
VANISHED = "the target left without a closing frame"


class WebSocket:
    """One end of an open WebSocket, which sends and receives whole messages."""

    def __init__(self, stream: Stream, early: bytes, kind: ConnectionType, limit: int) -> None:
        # The peer's closing code and reason, once it has closed.
        self.ending = (_ABNORMAL, "")
        self._stream = stream
        self._limit = limit
        self._message = bytearray()
        self._state = Connection(kind, trailing_data=early)

    async def receive(self) -> str | bytes | None:
        """The next message, or None once the peer has closed or gone. Nothing is lost if it is cancelled."""
        while True:
            for event in self._state.events():
                if isinstance(event, events.Message):
                    self._message += event.data.encode() if isinstance(event.data, str) else event.data
                    if len(self._message) > self._limit:
                        self._message.clear()
                        raise Refused(Code.TOO_LARGE, f"a message is larger than the limit of {self._limit} bytes")
                    if event.message_finished:
                        message, self._message = self._message, bytearray()
                        return message.decode() if isinstance(event, events.TextMessage) else bytes(message)
                elif isinstance(event, events.Ping) and self._state.state is ConnectionState.OPEN:
                    await self._stream.write(self._state.send(event.response()))
                elif isinstance(event, events.CloseConnection):
                    self.ending = event.code, event.reason or ""
                    return None
            if not (data := await self._stream.read()):
                return None
            self._state.receive_data(data)

    async def receive_bytes(self) -> bytes | None:
        message = await self.receive()
        return message.encode() if isinstance(message, str) else message

    @property
    def vanished(self) -> bool:
        """Whether a connection that has ended did so without a closing frame."""
        return self.ending[0] == _ABNORMAL

    async def send(self, message: str | bytes) -> None:
        if self._state.state is ConnectionState.OPEN:
            await self._stream.write(self._state.send(events.Message(message)))  # type: ignore[type-var]

    async def close(self, code: int = 1000, reason: str = "") -> None:
        """Sends a closing frame, unless the code says that the other peer vanished without one."""
        if code != _ABNORMAL and self._state.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            with contextlib.suppress(OSError):
                await self._stream.write(self._state.send(events.CloseConnection(code, reason)))


async def accept(exchange: Exchange, response: Response) -> tuple[WebSocket, WebSocket]:
    """Passes a status of 101 on. Returns the WebSockets to the client and to the target."""
    if response.header("upgrade").lower() != "websocket" or response.header("sec-websocket-extensions"):
        raise Refused(Code.TARGET_LOST, "the target switched to something that was not asked for")
    await exchange.start(101, [*exchange.headers_of(response), *UPGRADE])
    return to_client(exchange), to_target(exchange, response)


def to_client(exchange: Exchange) -> WebSocket:
    return WebSocket(*exchange.client.detach(), ConnectionType.SERVER, exchange.settings.max_message)


def to_target(exchange: Exchange, response: Response) -> WebSocket:
    return WebSocket(*response.connection.detach(), ConnectionType.CLIENT, exchange.settings.max_message)


async def proxy(
    exchange: Exchange, response: Response, pair: Pair, layout: JsonLayout, check: CheckWrite | None = None
) -> None:
    """Masks and records text, and has `check` see what the client sends. Binary messages need an `opaque` grant."""
    client, target = await accept(exchange, response)
    session, messages = exchange.session, responses.MessageMasker(exchange.result, layout)

    async def inbound() -> WebSocket:
        while (message := await client.receive()) is not None:
            session.touch()
            data = message.encode() if isinstance(message, str) else message
            stored = session.masks.for_log(data, layout) if isinstance(message, str) else _size(data)
            exchange.result.note("sent", stored)
            if check and session.view.guards_writes:
                await check(data)
            await target.send(message)
        return client

    async def outbound() -> WebSocket:
        masks = exchange.has_masks or layout.places
        while (message := await target.receive()) is not None:
            if isinstance(message, str):
                message = (await messages.mask(response.scrub(message.encode()))).decode()
            else:
                if masks:
                    await exchange.allow_unmasked(pair, "it is a binary message")
                exchange.result.note("", _size(message))
            await client.send(message)
        return target

    try:
        ended = await first(inbound(), outbound())
    except (Refused, Malformed) as error:
        await client.close(_POLICY_VIOLATION, f"bastion: {error}")
        raise
    code, reason = ended.ending
    exchange.outcome = replace(exchange.outcome, tag=f"closed with {code}")
    if not ended.vanished:
        exchange.outcome = replace(exchange.outcome, result="ok")
    elif ended is target:
        exchange.outcome = replace(exchange.outcome, result="failed", reason=VANISHED)
    await target.close(code, reason)
    await client.close(code, session.masks.text(reason))


def _size(message: bytes) -> str:
    return f"({len(message)} bytes)"
