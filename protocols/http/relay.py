"""Takes a reply to the client: masked as JSON, events or text, or else only to those who may have it unmasked."""

import hashlib
import json
import re
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Literal

from protocols.contract import Action, BodyFilter, JsonLayout, Pair, Permit, Refused
from protocols.http import codings, describe
from protocols.http.events import Event, Parser
from protocols.http.exchange import Exchange
from protocols.http.pacing import apply_filter
from protocols.http.upstream import Reply

Form = Literal["json", "events", "text"]

# An answer of up to this size is masked before its status goes out, so that a refusal can still be one.
GATHERED = 1 << 20
_GATHER_SECONDS = 0.05
SILENCE = Event(None)
_TEXT = re.compile(r"text/.*|.*[/+-](json|ndjson|jsonl|json-seq|xml|yaml|javascript|graphql|csv|sql)|")
_CHARSET = re.compile(r'charset="?(?!utf-?8|us-ascii|iso-8859|latin|windows-125)', re.IGNORECASE)
_BOM = b"\xef\xbb\xbf"
_JSON_TOKENS = re.compile(
    rb'(?:[\s,:\[\]{}\x1e]++|"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)|-?(?:[0-9][-+.eE0-9]*+|[a-zA-Z]{0,9})\Z'
    # Digits in groups, as in a card's number, are text.
    rb"|(?:-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?|true|false|null|NaN|-?Infinity)(?=[ \t]*+(?:[,\]}\r\n]|\Z)))*+",
    re.DOTALL,
)


def looks_like_json(start: bytes) -> bool:
    """Whatever it is called, since fields are masked only in what is read as JSON."""
    return start.lstrip(b" \t\r\n\x1e")[:1] in (b"{", b"[") and _JSON_TOKENS.fullmatch(start) is not None


def obstacle(reply: Reply) -> str | None:
    """Why a reply cannot be read, going by its headers."""
    if reply.status == 206:
        return "it is a range"
    if reply.coding not in ("", *codings.KNOWN):
        return f"it is encoded as {reply.coding[:40]!r}"
    if not _TEXT.fullmatch(reply.media) or _CHARSET.search(reply.header("content-type")):
        return f"it is {reply.header('content-type')[:80]!r}"
    return None


async def relay(
    exchange: Exchange, reply: Reply, permit: Permit, pair: Pair, layout: JsonLayout, form: Form | None = None
) -> None:
    """`pair` names the object, for an `opaque` grant. `form` is for a kind that knows better than the reply says."""
    masks = exchange.session.view.has_masks or bool(layout.places)
    if not reply.has_body or reply.header("content-length") == "0":
        await exchange.start(reply.status, exchange.headers_of(reply, rewritten=False))
        await reply.raw()
        await exchange.finish()
    elif why := obstacle(reply):
        await _pass_unread(exchange, reply, pair, why if masks else None, decoded=False)
    elif reply.media == "text/event-stream" and form in (None, "events"):
        await exchange.start(reply.status, exchange.headers_of(reply))
        await (_events(exchange, reply, permit, layout) if masks else stream(exchange, reply, permit.body.text()))
        await exchange.finish()
    else:
        await _document(exchange, reply, permit, pair, layout, form)


async def _document(
    exchange: Exchange, reply: Reply, permit: Permit, pair: Pair, layout: JsonLayout, form: Form | None
) -> None:
    masks, headers = exchange.session.view.has_masks or bool(layout.places), exchange.headers_of(reply)
    start, whole = await reply.peek(GATHERED, None if reply.header("content-length") else _GATHER_SECONDS)
    # How it must be read shows only in its first bytes, and the client need not wait for those.
    while not (whole or start.strip() or len(start) > GATHERED):
        if not exchange.front.started:
            await exchange.start(reply.status, headers)
        start, whole = await reply.peek(len(start))
    text = start.removeprefix(_BOM)
    called_json = form is None and "json" in reply.media
    is_json = form == "json" or (
        form is None and (_JSON_TOKENS.fullmatch(text) if called_json else looks_like_json(text))
    )
    if not describe.is_text(start) or (called_json and not is_json and exchange.session.view.fields.masked):
        why = "it is not the JSON that it says it is" if describe.is_text(start) else "it is binary"
        await _pass_unread(exchange, reply, pair, why if masks else None, decoded=True)
        return
    body = permit.body.json(layout) if masks and is_json else permit.body.text()
    if start:
        await reply.read()
    shown = await apply_filter(body, text if masks and is_json else start, last=whole)
    if not exchange.front.started:
        await exchange.start(reply.status, [*headers, *[("content-length", str(len(shown)))] * whole])
    await exchange.front.write(shown)
    if not whole:
        await stream(exchange, reply, body)
    await exchange.finish()


async def stream(exchange: Exchange, reply: Reply, body: BodyFilter) -> None:
    while (data := await reply.read(body.flush_timeout)) != b"":
        await exchange.front.write(body.release() if data is None else await body.feed(data))
    await exchange.front.write(await body.feed(b"", last=True))


async def events_in(
    exchange: Exchange, reply: Reply, flush_timeout: Callable[[], float | None] = lambda: None
) -> AsyncIterator[Event]:
    """With their data as it came, and their other lines masked. A silence of `flush_timeout` gives `SILENCE`."""
    parser, session = Parser(exchange.settings.max_message), exchange.session
    while (data := await reply.read(flush_timeout())) != b"":
        if data is None:
            yield SILENCE
            continue
        session.touch()
        for event in parser.feed(data):
            yield replace(
                event, lines=tuple(session.masks.text(line.decode(errors="replace")).encode() for line in event.lines)
            )


async def _events(exchange: Exchange, reply: Reply, permit: Permit, layout: JsonLayout) -> None:
    messages = Messages(permit, layout)
    async for event in events_in(exchange, reply):
        await exchange.front.write(bytes(replace(event, data=event.data and await messages.mask(event.data))))


class Messages:
    """Masks whole messages, each of which may be JSON or text."""

    def __init__(self, permit: Permit, layout: JsonLayout) -> None:
        self._json, self._text = permit.body.json(layout), permit.body.text()

    async def mask(self, data: bytes) -> bytes:
        if (looks_like_json(data) or data[:1] == b'"') and _parses(data):
            return await apply_filter(self._json, data)
        return (await apply_filter(self._text, data + b"\n"))[:-1]


def _parses(data: bytes) -> bool:
    """A message may be only a piece of some JSON, and is then text."""
    try:
        json.loads(data.decode(errors="replace"), parse_int=str, strict=False)
    except ValueError as error:
        return "Extra data" in str(error) and b"\n" in data
    except RecursionError:
        pass
    return True


async def allow_unmasked(exchange: Exchange, pair: Pair, why: str) -> None:
    """It is an action of its own, so the gate decides it and the log shows it."""
    action = Action((replace(pair, verb="opaque"),), f"pass an answer unmasked, since {why}", reads=True)
    try:
        await exchange.begin(action)
    except Refused as refusal:
        raise Refused(refusal.code, f"the answer cannot be masked, since {why}, and {refusal}") from None


async def _pass_unread(exchange: Exchange, reply: Reply, pair: Pair, why: str | None, *, decoded: bool) -> None:
    if why:
        await allow_unmasked(exchange, pair, why)
    if not exchange.front.started:
        await exchange.start(reply.status, exchange.headers_of(reply, rewritten=decoded))
    size, hashed = 0, hashlib.sha256()
    try:
        while data := await (reply.read() if decoded else reply.raw()):
            exchange.session.touch()
            size += len(data)
            hashed.update(data)
            await exchange.front.write(data)
    finally:
        exchange.outcome = replace(exchange.outcome, size=size, sha256=hashed.hexdigest())
    await exchange.finish()
