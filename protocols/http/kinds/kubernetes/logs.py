"""A pod's log."""

import re
from dataclasses import replace
from urllib.parse import unquote_plus

from protocols.contract import Code, JsonLayout, Pair, Permit, Refused
from protocols.http import describe
from protocols.http.exchange import Exchange
from protocols.http.relay import obstacle, relay
from protocols.http.upstream import Reply


async def carry(exchange: Exchange, permit: Permit, pair: Pair) -> None:
    limit = _take_limit(exchange) if exchange.session.view.has_masks else None
    reply = await exchange.forward()
    if reply.status != 200:
        await relay(exchange, reply, permit, pair, JsonLayout())
    elif limit is None or obstacle(reply) or not describe.is_text((await reply.peek(0))[0]):
        await relay(exchange, reply, permit, pair, JsonLayout(), "text")
    else:
        await _up_to(limit, exchange, reply, permit)


def _take_limit(exchange: Exchange) -> int | None:
    """The server would cut a value short, where no detector knows it. So the log is cut here, once it is masked."""
    request = exchange.request
    if not (given := [value for key, value in request.parameters if key == "limitBytes"]):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,18}", given[0]):
        raise Refused(Code.MALFORMED, "limitBytes must be a number greater than 0")
    others = [part for part in request.query.split("&") if unquote_plus(part.partition("=")[0]) != "limitBytes"]
    exchange.request = replace(request, query="&".join(others))
    return int(given[0])


async def _up_to(room: int, exchange: Exchange, reply: Reply, permit: Permit) -> None:
    text, ended = permit.body.text(), False
    await exchange.start(reply.status, exchange.headers_of(reply))
    while room > 0 and not ended:
        data = await reply.read(text.flush_timeout)
        ended = data == b""
        shown = text.release() if data is None else await text.feed(data, last=ended)
        await exchange.front.write(shown[:room])
        room -= len(shown)
    await exchange.finish()
