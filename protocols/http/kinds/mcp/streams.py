"""The messages in a reply, whether it is JSON or a stream of events."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

from protocols.contract import Code, JsonLayout, Refused
from protocols.http.events import Parser
from protocols.http.exchange import Exchange
from protocols.http.kinds.mcp import describe, wire
from protocols.http.kinds.mcp.wire import Message
from protocols.http.pacing import offload
from protocols.http.relay import obstacle
from protocols.http.upstream import Reply

EVENTS = "text/event-stream"
_LONGEST_QUOTED = 2000


@dataclass(frozen=True)
class Arrival:
    # None for an event that only keeps the stream alive, or says how to resume it.
    message: Message | None
    size: int = 0
    event_id: str | None = None
    # Milliseconds to wait before resuming.
    retry: int | None = None


class Rejected(Refused):
    """The target answered with something other than MCP."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(Code.TARGET_LOST, message)
        # A client would take the target's distrust of the bastion for a call to sign in.
        self.status = status if 400 <= status < 600 and status not in (401, 403, 407) else 502


def _messages(data: bytes) -> list[Message]:
    try:
        value = wire.load(data)
    except ValueError as error:
        raise Refused(Code.UNMASKABLE, f"the target's message is not valid JSON: {error}") from None
    bodies = value if isinstance(value, list) else [value]
    if not all(isinstance(body, dict) and body.get("jsonrpc") == "2.0" for body in bodies):
        raise Refused(Code.UNMASKABLE, "the target's message is not JSON-RPC")
    return list(map(Message, bodies))


async def arrivals(exchange: Exchange, reply: Reply) -> AsyncIterator[Arrival]:
    limit = exchange.settings.max_message
    if why := obstacle(reply):
        raise Rejected(reply.status, f"the target's answer cannot be read, since {exchange.session.masks.text(why)}")
    if reply.media != EVENTS:
        for message, size in await _whole(exchange, reply):
            yield Arrival(message, size)
        return
    parser = Parser(limit)
    while data := await reply.read():
        for event in parser.feed(data):
            fields = {name: value.removeprefix(b" ") for name, _, value in (x.partition(b":") for x in event.lines)}
            size = len(event.data or b"") if event.name == "message" else 0
            for message in await offload(size, _messages, event.data or b"") if size else ():
                yield Arrival(message, size)
            event_id = fields[b"id"].decode() if re.fullmatch(rb"[ -~]{1,1024}", fields.get(b"id", b"")) else None
            retry = int(fields[b"retry"]) if re.fullmatch(rb"[0-9]{1,9}", fields.get(b"retry", b"")) else None
            if event_id or retry is not None or not size:
                yield Arrival(None, 0, event_id, retry)


async def _whole(exchange: Exchange, reply: Reply) -> list[tuple[Message, int]]:
    body = await reply.whole(exchange.settings.max_message)
    if reply.status < 300 and not body.strip():
        return []
    try:
        return [(message, len(body)) for message in await offload(len(body), _messages, body)]
    except Refused:
        if reply.status < 300:
            raise
    # As it would be stored, since no rule has counted it.
    said = (
        exchange.session.masks.for_log(body, JsonLayout(describe.scopes(exchange.session, ())))
        if len(body) <= _LONGEST_QUOTED
        else ""
    )
    raise Rejected(reply.status, f"the target answered HTTP {reply.status} {' '.join(said.split())}".rstrip())
