"""Serves a pod's log."""

import re
from dataclasses import replace
from urllib.parse import unquote_plus

from protocols.contract import Code, JsonLayout, Pair, Refused
from protocols.http import describe
from protocols.http.exchange import Exchange
from protocols.http.responses import send_response, send_stream, why_unreadable


async def serve(exchange: Exchange, pair: Pair) -> None:
    limit = _take_limit(exchange) if exchange.has_masks else None
    response = await exchange.forward()
    if response.status != 200:
        await send_response(exchange, response, pair, JsonLayout())
    elif limit is None or why_unreadable(response) or not describe.is_text((await response.peek(0))[0]):
        await send_response(exchange, response, pair, JsonLayout(), "text")
    else:
        await send_stream(exchange, response, exchange.result.text(), limit)


def _take_limit(exchange: Exchange) -> int | None:
    """Takes `limitBytes` out, to apply it after masking. The server could cut a value so that no detector finds it."""
    request = exchange.request
    if not (given := request.values("limitBytes")):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,18}", given[0]):
        raise Refused(Code.MALFORMED, "limitBytes must be a number greater than 0")
    others = [part for part in request.query.split("&") if unquote_plus(part.partition("=")[0]) != "limitBytes"]
    exchange.request = replace(request, query="&".join(others))
    return int(given[0])
