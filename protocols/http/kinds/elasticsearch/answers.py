"""Takes an answer to the client, masked as it flows, with the ids of its scrolls and points in time sealed."""

import asyncio
import json
import re
from collections.abc import Callable
from dataclasses import replace

from protocols.contract import JsonLayout, Malformed, Pair
from protocols.contract.permits import BodyResult
from protocols.http import relay
from protocols.http.exchange import Exchange
from protocols.http.kinds.elasticsearch.plans import WITHHELD, Plan
from protocols.http.pacing import apply_filter
from protocols.http.upstream import Reply

# From the target's id to the client's.
Sealer = Callable[[str], str]

# Both servers write it first.
_ID = re.compile(rb'\s*\{\s*"(_scroll_id|pit_id|id)"\s*:\s*"([^"\\]*)"')
# Errors that are about the request alone, so they have seen no document.
_HARMLESS = re.compile(
    rb'\s*\{\s*"error"\s*:\s*\{\s*"root_cause"\s*:\s*\[\s*\{\s*"type"\s*:\s*"(index_not_found|index_closed|parsing'
    rb"|x_content_parse|resource_already_exists|invalid_index_name|action_request_validation|version_conflict_engine"
    rb'|document_missing|search_context_missing|security|cluster_block)_exception"(?:[^"{}]|"(?:[^"\\]|\\.)*+")*+\}\s*\]'
)
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_BETWEEN = re.compile(r"[\s,]*")


def _prepared(start: bytes, layout: JsonLayout, seal: Sealer | None) -> tuple[bytes, JsonLayout]:
    if seal and (found := _ID.match(start)):
        start = start[: found.start(2)] + seal(found[2].decode()).encode() + start[found.end(2) :]
        return start, replace(layout, spared=(*layout.spared, (found[1].decode(),)))
    if _HARMLESS.match(start):
        return start, replace(layout, places=tuple(place for place in layout.places if place.stand_in != WITHHELD))
    return start, layout


async def send(exchange: Exchange, reply: Reply, result: BodyResult, plan: Plan, seal: Sealer | None) -> None:
    pair = plan.pairs[0] if plan.pairs else Pair("read", "*", wild=True)
    if reply.has_body and reply.header("content-length") != "0" and (exchange.has_masks or seal):
        if "json" in reply.media and not relay.obstacle(reply):
            start, whole = await reply.peek(relay.GATHERED)
            start, layout = _prepared(start, plan.layout, seal)
            body = result.json(layout, label=_label(result, plan))
            await relay.send_peeked(exchange, reply, body, start, whole=whole)
            return
        # An error that is not JSON may pass, since it is likely the page of a proxy.
        if reply.status < 400 and exchange.has_field_masks:
            raise Malformed(f"it is {reply.media[:80]!r}, and fields are masked only in JSON")
    await relay.relay(exchange, reply, result, pair, plan.layout)


async def send_several(exchange: Exchange, reply: Reply, result: BodyResult, plan: Plan, seal: Sealer | None) -> None:
    """Each response is masked by itself, so that its hits are what a rule counts."""
    if reply.status != 200 or not (exchange.has_masks or seal):
        await send(exchange, reply, result, plan, None)
        return
    cut = await asyncio.to_thread(_split, await reply.whole(exchange.settings.max_message))
    if cut is None:
        raise Malformed("it is not a list of responses; leave `responses` in `filter_path`")
    head, answers, tail = cut
    # `filter_path` drops a response that it has emptied, and then there is no telling which is which.
    layouts = plan.layouts if len(plan.layouts) == len(answers) else (plan.layout,) * len(answers)
    seal = seal if len(plan.scopes) == len(answers) else None
    shown, label = [], _label(result, plan)
    for answer, layout in zip(answers, layouts, strict=True):
        answer, layout = _prepared(answer, layout, seal)
        shown.append(await apply_filter(result.json(layout, label=label), answer))
    await exchange.respond(reply.status, exchange.headers_of(reply), head + b",".join(shown) + tail)


def _label(result: BodyResult, plan: Plan) -> str | None:
    if plan.blind:
        result.note("", "(an answer that is not kept, since it could hold a masked field anywhere)")
    return None if plan.blind else ""


def _split(answer: bytes) -> tuple[bytes, list[bytes], bytes] | None:
    """The answer to several searches, cut into its start, each response and its end. None if it is anything else."""
    text = answer.decode(errors="surrogateescape")
    if not (start := re.match(r'\s*\{\s*(?:"took"\s*:\s*[0-9]+\s*,\s*)?"responses"\s*:\s*\[', text)):
        return None
    at, found = start.end(), []
    try:
        while (gap := _BETWEEN.match(text, at)) and text.startswith("{", gap.end()):
            at = _DECODER.raw_decode(text, gap.end())[1]
            found.append(text[gap.end() : at].encode(errors="surrogateescape"))
    except (ValueError, RecursionError):
        return None
    return (start[0].encode(), found, text[at:].encode()) if re.fullmatch(r"\s*\]\s*\}\s*", text[at:]) else None
