"""A pod's log."""

import re
from dataclasses import replace
from urllib.parse import unquote_plus

from protocols.contract import Code, JsonLayout, Pair, Refused
from protocols.contract.permits import BodyResult
from protocols.http import describe
from protocols.http.exchange import Exchange
from protocols.http.relay import obstacle, relay, stream


async def carry(exchange: Exchange, result: BodyResult, pair: Pair) -> None:
    limit = _take_limit(exchange) if exchange.has_masks else None
    reply = await exchange.forward()
    if reply.status != 200:
        await relay(exchange, reply, result, pair, JsonLayout())
    elif limit is None or obstacle(reply) or not describe.is_text((await reply.peek(0))[0]):
        await relay(exchange, reply, result, pair, JsonLayout(), "text")
    else:
        await stream(exchange, reply, result.text(), limit)


def _take_limit(exchange: Exchange) -> int | None:
    """The server would cut a value short, where no detector knows it. So the log is cut here, once it is masked."""
    request = exchange.request
    if not (given := request.values("limitBytes")):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,18}", given[0]):
        raise Refused(Code.MALFORMED, "limitBytes must be a number greater than 0")
    others = [part for part in request.query.split("&") if unquote_plus(part.partition("=")[0]) != "limitBytes"]
    exchange.request = replace(request, query="&".join(others))
    return int(given[0])
