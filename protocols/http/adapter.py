"""The kind `http`, whose actions are a method and a path. The other kinds change what they must of it."""

import json
import re
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from protocols.contract import Action, JsonLayout, Pair, Refused, Session
from protocols.http import describe, paths, websocket
from protocols.http.exchange import Exchange
from protocols.http.model import Headers, Request
from protocols.http.relay import relay
from protocols.http.upstream import HttpCredential
from protocols.http.writes import BodyGuard, Writer, erased_by

READS = ("GET", "HEAD", "OPTIONS")
_METHODS = (*READS, "POST", "PUT", "PATCH", "DELETE")
# Frameworks take another method from this parameter, in a query or a body. To PHP a dot or a space is an underscore.
_OVERRIDE = re.compile(r'[?&\n][_. ]method=|name="?_method\b|"_method"\s*:', re.IGNORECASE)
_ARRIVAL_SECONDS = 0.2


class HttpAdapter:
    """One for each session, so it may remember what it has looked up."""

    def __init__(self, session: Session) -> None:
        self.session = session

    async def serve(self, exchange: Exchange) -> None:
        await self.read_start(exchange)
        request = exchange.request
        # However a server may spell a collection's name in a path, its fields stay masked.
        scopes = {*request.segments, *re.split(r"[^\w-]+", unquote(unquote(request.path)))}
        layout = JsonLayout(tuple(sorted(scopes)))
        pair = Pair(request.method.lower(), paths.named(request.path), aliases=paths.other_readings(request.path))
        action = describe.action(self.session, request, [pair], layout, reads=request.method in READS)
        if request.method not in _METHODS or _OVERRIDE.search(action.command or ""):
            action = replace(action, pairs=(replace(pair, verb="opaque"),), reads=False)
        await self.carry(exchange, action, pair, layout)

    async def read_start(self, exchange: Exchange) -> None:
        """A rule may have to read the body, and a short write is better refused whole than cut off. Any other body
        that comes slowly is not waited for."""
        view = self.session.view
        short = 0 < int(exchange.request.header("content-length") or 0) <= describe.MOST_READ
        waits = view.has_rules or (short and view.guards_writes)
        await exchange.read_some(describe.MOST_READ, None if waits else _ARRIVAL_SECONDS)

    async def carry(self, exchange: Exchange, action: Action, pair: Pair, layout: JsonLayout) -> None:
        """To an API of which nothing is known, and back."""
        session, view, request, guard = self.session, self.session.view, exchange.request, None
        may_write = request.method not in (*READS, "DELETE") or _OVERRIDE.search(action.command or "")
        if view.guards_writes and may_write:
            opaque = bool(request.coding) and view.allows("opaque", pair.object)
            guard = await BodyGuard.of(session, request, layout, exchange.settings.max_message, opaque=opaque)
            action = replace(action, writes=await guard.batch())
        permit = await exchange.begin(action)
        exchange.record_body(action)
        if guard:
            await guard.check(permit)
            exchange.check_more = partial(guard.check, permit)
        reply = await exchange.forward()
        if reply.status == 101:
            await websocket.carry(exchange, reply, permit, pair, layout, Writer(layout, erased_by(request)))
        else:
            await relay(exchange, reply, permit.body, pair, layout)

    def behalf(self, credential: HttpCredential) -> Headers:
        return ()

    def error(self, status: int, refusal: Refused, request: Request) -> bytes:
        """The status and the JSON that tell this API's clients of a refusal."""
        return json.dumps({"error": refusal.code, "message": f"bastion: {refusal}"}).encode() + b"\n"

    def last_words(self, status: int, refusal: Refused, request: Request) -> bytes:
        """For an answer that has begun, just before it is cut off."""
        return b""


def any_error(status: int, refusal: Refused) -> bytes:
    """Before there is a session, the target's kind is not the client's to know. Each API's clients find their keys."""
    message = f"bastion: {refusal}"
    error = {"type": refusal.code, "message": message, "reason": message, "root_cause": [{"reason": message}]}
    status_keys = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": status}
    return json.dumps({"message": message, "error": error, **status_keys}).encode() + b"\n"
