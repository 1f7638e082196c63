"""Takes a reply to the client: masked as JSON, events or text, or else only to those who may have it unmasked."""

import hashlib
import json
import re
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Literal

from protocols.contract import BodyFilter, JsonLayout, Pair
from protocols.contract.permits import BodyResult
from protocols.http import codings, describe
from protocols.http.events import EVENT_STREAM, Event, Parser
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
    exchange: Exchange, reply: Reply, result: BodyResult, pair: Pair, layout: JsonLayout, form: Form | None = None
) -> None:
    """`pair` names the object, for an `opaque` grant. `form` is for a kind that knows better than the reply says."""
    masks = exchange.has_masks or bool(layout.places)
    if not reply.has_body or reply.header("content-length") == "0":
        await exchange.start(reply.status, exchange.headers_of(reply, rewritten=False))
        await reply.raw()
        await exchange.finish()
    elif why := obstacle(reply):
        await _pass_unread(exchange, reply, pair, why if masks else None, decoded=False)
    elif reply.media == EVENT_STREAM and form in (None, "events"):
        await (_events(exchange, reply, result, layout) if masks else stream(exchange, reply, result.text()))
    else:
        await _document(exchange, reply, result, pair, layout, form)


async def _document(
    exchange: Exchange, reply: Reply, result: BodyResult, pair: Pair, layout: JsonLayout, form: Form | None
) -> None:
    masks = exchange.has_masks or bool(layout.places)
    start, whole = await reply.peek(GATHERED, None if reply.header("content-length") else _GATHER_SECONDS)
    # How it must be read shows only in its first bytes, and the client need not wait for those.
    while not (whole or start.strip() or len(start) > GATHERED):
        await exchange.start(reply.status, exchange.headers_of(reply))
        start, whole = await reply.peek(len(start))
    text = start.removeprefix(_BOM)
    called_json = form is None and "json" in reply.media
    sniff = _JSON_TOKENS.fullmatch if called_json else looks_like_json
    is_json = form == "json" if form else sniff(text)
    if not describe.is_text(start) or (called_json and not is_json and exchange.has_field_masks):
        why = "it is not the JSON that it says it is" if describe.is_text(start) else "it is binary"
        await _pass_unread(exchange, reply, pair, why if masks else None, decoded=True)
    elif masks and is_json:
        await send_peeked(exchange, reply, result.json(layout), text, whole=whole)
    else:
        await send_peeked(exchange, reply, result.text(), start, whole=whole)


async def send_peeked(exchange: Exchange, reply: Reply, body: BodyFilter, start: bytes, *, whole: bool) -> None:
    """`start` replaces what was peeked. It is masked before the status goes, so a refusal can still set that."""
    reply.drop_peeked()
    shown = await apply_filter(body, start, last=whole)
    length = [("content-length", str(len(shown)))] if whole else []
    await exchange.start(reply.status, [*exchange.headers_of(reply), *length])
    await exchange.front.write(shown)
    await (exchange.finish() if whole else stream(exchange, reply, body))


async def stream(exchange: Exchange, reply: Reply, body: BodyFilter, room: int = sys.maxsize) -> None:
    """Sends the rest of a response as it comes, up to `room` bytes of it once masked."""
    await exchange.start(reply.status, exchange.headers_of(reply))
    while room > 0:
        data = await reply.read(body.flush_timeout)
        shown = body.release() if data is None else await body.feed(data, last=not data)
        await exchange.front.write(shown[:room])
        room = 0 if data == b"" else room - len(shown)
    await exchange.finish()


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
            lines = tuple(session.masks.text(line.decode(errors="replace")).encode() for line in event.lines)
            yield replace(event, lines=lines)


async def _events(exchange: Exchange, reply: Reply, result: BodyResult, layout: JsonLayout) -> None:
    messages = Messages(result, layout)
    await exchange.start(reply.status, exchange.headers_of(reply))
    async for event in events_in(exchange, reply):
        await exchange.front.write(bytes(replace(event, data=event.data and await messages.mask(event.data))))
    await exchange.finish()


class Messages:
    """Masks whole messages, each of which may be JSON or text."""

    def __init__(self, result: BodyResult, layout: JsonLayout) -> None:
        self._json, self._text = result.json(layout), result.text()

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


async def _pass_unread(exchange: Exchange, reply: Reply, pair: Pair, why: str | None, *, decoded: bool) -> None:
    if why:
        await exchange.allow_unmasked(pair, why)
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
