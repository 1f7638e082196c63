"""Sends a response to the client, masked as it flows, with the ids of its scrolls and points in time encrypted."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from protocols.contract import JsonLayout, Malformed, Pair
from protocols.http import responses
from protocols.http.exchange import Exchange
from protocols.http.kinds.elasticsearch.plans import WITHHELD, RequestPlan
from protocols.http.pacing import apply_filter
from protocols.http.sliced_json import SlicedParser
from protocols.http.upstream import Response
from protocols.transport.pacing import in_thread, joined

# A function from the target's id to the client's.
EncryptId = Callable[[str], str]

# Both servers write the id first.
_ID = re.compile(rb'\s*\{\s*"(_scroll_id|pit_id|id)"\s*:\s*"([^"\\]*)"')
# These errors are about the request alone, so they quote no document.
_HARMLESS = re.compile(
    rb'\s*\{\s*"error"\s*:\s*\{\s*"root_cause"\s*:\s*\[\s*\{\s*"type"\s*:\s*"(index_not_found|index_closed|parsing'
    rb"|x_content_parse|resource_already_exists|invalid_index_name|action_request_validation|version_conflict_engine"
    rb'|document_missing|search_context_missing|security|cluster_block)_exception"(?:[^"{}]|"(?:[^"\\]|\\.)*+")*+\}\s*\]'
)
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_BETWEEN = re.compile(r"[\s,]*")


def _prepared(start: bytes, layout: JsonLayout, encrypt: EncryptId | None) -> tuple[bytes, JsonLayout]:
    if encrypt and (found := _ID.match(start)):
        start = start[: found.start(2)] + encrypt(found[2].decode()).encode() + start[found.end(2) :]
        return start, replace(layout, spared=(*layout.spared, (found[1].decode(),)))
    if _HARMLESS.match(start):
        return start, replace(layout, places=tuple(place for place in layout.places if place.stand_in != WITHHELD))
    return start, layout


async def send(exchange: Exchange, response: Response, plan: RequestPlan, encrypt: EncryptId | None) -> None:
    pair = plan.pairs[0] if plan.pairs else Pair("read", "*", wild=True)
    if response.has_body and response.header("content-length") != "0" and (exchange.has_masks or encrypt):
        if "json" in response.media and not responses.why_unreadable(response):
            start, whole = await response.peek(responses.MAX_BUFFERED)
            start, layout = _prepared(start, plan.layout, encrypt)
            body = exchange.result.json(layout, label=await _label(exchange, plan))
            await responses.send_peeked(exchange, response, body, start, whole=whole)
            return
        # An error that is not JSON may pass, since it is likely the page of a proxy.
        if response.status < 400 and exchange.has_field_masks:
            raise Malformed(f"it is {response.media[:80]!r}, and fields are masked only in JSON")
    await responses.send_response(exchange, response, pair, plan.layout)


async def send_multi(exchange: Exchange, response: Response, plan: RequestPlan, encrypt: EncryptId | None) -> None:
    """Sends a multi-search's responses, each masked by itself, so that its hits are what a rule counts."""
    if response.status != 200 or not (exchange.has_masks or encrypt):
        await send(exchange, response, plan, None)
        return
    cut = await in_thread(_split, await response.whole(exchange.settings.max_message))
    if cut is None:
        raise Malformed("it is not a list of responses; leave `responses` in `filter_path`")
    head, bodies, tail = cut
    # `filter_path` drops a response that it has emptied, and then there is no telling which is which.
    layouts = plan.layouts if len(plan.layouts) == len(bodies) else (plan.layout,) * len(bodies)
    encrypt = encrypt if len(plan.scopes) == len(bodies) else None
    shown, label = [head], await _label(exchange, plan)
    for body, layout in zip(bodies, layouts, strict=True):
        body, layout = _prepared(body, layout, encrypt)
        shown += [b","] * (len(shown) > 1)
        shown.append(await apply_filter(exchange.result.json(layout, label=label), body))
    await exchange.respond(response.status, exchange.headers_of(response), await joined([*shown, tail]))


async def _label(exchange: Exchange, plan: RequestPlan) -> str | None:
    if plan.blind:
        await exchange.result.note("", "(an answer that is not kept, since it could hold a masked field anywhere)")
    return None if plan.blind else ""


def _split(body: bytes) -> tuple[bytes, list[bytes], bytes] | None:
    """Cuts a multi-search's body into its start, each response and its end. Returns None for any other shape."""
    text = body.decode(errors="surrogateescape")
    if not (start := re.match(r'\s*\{\s*(?:"took"\s*:\s*[0-9]+\s*,\s*)?"responses"\s*:\s*\[', text)):
        return None
    at, found, parser = start.end(), [], SlicedParser(_DECODER, text, keeps=False)
    try:
        while (gap := _BETWEEN.match(text, at)) and text.startswith("{", gap.end()):
            at = parser.value(gap.end())[1]
            found.append(text[gap.end() : at].encode(errors="surrogateescape"))
    except (ValueError, RecursionError):
        return None
    return (start[0].encode(), found, text[at:].encode()) if re.fullmatch(r"\s*\]\s*\}\s*", text[at:]) else None
