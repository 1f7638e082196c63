"""WebSockets (RFC 6455), as whole messages. No extension is negotiated, so that they can be read."""

import contextlib
from dataclasses import replace

from wsproto import events
from wsproto.connection import Connection, ConnectionState, ConnectionType

from protocols.contract import Code, JsonLayout, Malformed, Pair, Permit, Refused, Stream
from protocols.http import relay
from protocols.http.exchange import Exchange
from protocols.http.model import UPGRADE
from protocols.http.upstream import Reply
from protocols.http.writes import Writer
from protocols.transport.tasks import first

_ABNORMAL, _POLICY_VIOLATION = 1006, 1008
VANISHED = "the target left without a closing frame"


class WebSocket:
    def __init__(self, stream: Stream, early: bytes, kind: ConnectionType, limit: int) -> None:
        # Why the peer closed, once it has.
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
        """Once it has ended: whether that was without a closing frame."""
        return self.ending[0] == _ABNORMAL

    async def send(self, message: str | bytes) -> None:
        if self._state.state is ConnectionState.OPEN:
            await self._stream.write(self._state.send(events.Message(message)))  # type: ignore[type-var]

    async def close(self, code: int = 1000, reason: str = "") -> None:
        """A peer that vanished is passed on as that, with no frame."""
        if code != _ABNORMAL and self._state.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            with contextlib.suppress(OSError):
                await self._stream.write(self._state.send(events.CloseConnection(code, reason)))


async def accept(exchange: Exchange, reply: Reply) -> tuple[WebSocket, WebSocket]:
    """After a status of 101: the client's end, and the target's."""
    if reply.header("upgrade").lower() != "websocket" or reply.header("sec-websocket-extensions"):
        raise Refused(Code.TARGET_LOST, "the target switched to something that was not asked for")
    await exchange.start(101, [*exchange.headers_of(reply), *UPGRADE])
    return to_client(exchange), to_target(exchange, reply)


def to_client(exchange: Exchange) -> WebSocket:
    return WebSocket(*exchange.front.detach(), ConnectionType.SERVER, exchange.settings.max_message)


def to_target(exchange: Exchange, reply: Reply) -> WebSocket:
    return WebSocket(*reply.link.detach(), ConnectionType.CLIENT, exchange.settings.max_message)


async def carry(
    exchange: Exchange, reply: Reply, permit: Permit, pair: Pair, layout: JsonLayout, writer: Writer | None = None
) -> None:
    """Masks and records text. On a masked target, the first binary message needs an `opaque` grant.

    With a `writer`, each message from the client may be a write.
    """
    client, target = await accept(exchange, reply)
    session, messages = exchange.session, relay.Messages(permit.body, layout)

    async def inbound() -> WebSocket:
        while (message := await client.receive()) is not None:
            session.touch()
            data = message.encode() if isinstance(message, str) else message
            permit.body.note("sent", session.masks.for_log(data, layout) if isinstance(message, str) else _size(data))
            if writer and session.view.guards_writes:
                await writer.check(permit, "a message", data)
            await target.send(message)
        return client

    async def outbound() -> WebSocket:
        masks = exchange.has_masks or layout.places
        while (message := await target.receive()) is not None:
            if isinstance(message, str):
                message = (await messages.mask(reply.scrub(message.encode()))).decode()
            else:
                if masks:
                    await exchange.allow_unmasked(pair, "it is a binary message")
                permit.body.note("", _size(message))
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
