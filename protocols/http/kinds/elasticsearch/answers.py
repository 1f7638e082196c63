"""Takes an answer to the client, masked as it flows, with the ids of its scrolls and points in time sealed."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import replace

from protocols.contract import JsonLayout, Malformed, Pair, Permit
from protocols.http import relay
from protocols.http.exchange import Exchange
from protocols.http.kinds.elasticsearch.documents import responses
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


def _prepared(start: bytes, layout: JsonLayout, seal: Sealer | None) -> tuple[bytes, JsonLayout]:
    if seal and (found := _ID.match(start)):
        start = start[: found.start(2)] + seal(found[2].decode()).encode() + start[found.end(2) :]
        return start, replace(layout, spared=(*layout.spared, (found[1].decode(),)))
    if _HARMLESS.match(start):
        return start, replace(layout, places=tuple(place for place in layout.places if place.stand_in != WITHHELD))
    return start, layout


async def send(exchange: Exchange, reply: Reply, permit: Permit, plan: Plan, seal: Sealer | None) -> None:
    layout, session = plan.layout, exchange.session
    pair = plan.pairs[0] if plan.pairs else Pair("read", "*", wild=True)
    if not reply.has_body or reply.header("content-length") == "0" or not (session.view.has_masks or seal):
        await relay.relay(exchange, reply, permit, pair, layout)
        return
    if "json" not in reply.media or relay.obstacle(reply):
        # Such as the page of a proxy that is in the way.
        if reply.status < 400 and session.view.fields.masked:
            raise Malformed(f"it is {reply.media[:80]!r}, and fields are masked only in JSON")
        await relay.relay(exchange, reply, permit, pair, layout)
        return
    start, whole = await reply.peek(relay.GATHERED)
    if start:
        await reply.read()
    start, layout = _prepared(start, layout, seal)
    body = permit.body.json(layout, label=_label(permit, plan))
    shown = await apply_filter(body, start, last=whole)
    if whole:
        await exchange.respond(reply.status, exchange.headers_of(reply), shown)
        return
    await exchange.start(reply.status, exchange.headers_of(reply))
    await exchange.front.write(shown)
    await relay.stream(exchange, reply, body)
    await exchange.finish()


async def send_several(
    exchange: Exchange, reply: Reply, permit: Permit, plan: Plan, seals: list[Sealer | None]
) -> None:
    """Each response is masked by itself, so that its hits are what a rule counts."""
    if reply.status != 200 or not (exchange.session.view.has_masks or any(seals)):
        await send(exchange, reply, permit, plan, None)
        return
    cut = await asyncio.to_thread(responses, await reply.whole(exchange.settings.max_message))
    if cut is None:
        raise Malformed("it is not a list of responses; leave `responses` in `filter_path`")
    head, answers, tail = cut
    # `filter_path` drops a response that it has emptied, and then there is no telling which is which.
    layouts = plan.layouts if len(plan.layouts) == len(answers) else (plan.layout,) * len(answers)
    seals = seals if len(seals) == len(answers) else [None] * len(answers)
    shown, label = [], _label(permit, plan)
    for answer, layout, seal in zip(answers, layouts, seals, strict=True):
        answer, layout = _prepared(answer, layout, seal)
        shown.append(await apply_filter(permit.body.json(layout, label=label), answer))
    await exchange.respond(reply.status, exchange.headers_of(reply), head + b",".join(shown) + tail)


def _label(permit: Permit, plan: Plan) -> str | None:
    if plan.blind:
        permit.body.note("", "(an answer that is not kept, since it could hold a masked field anywhere)")
    return None if plan.blind else ""
