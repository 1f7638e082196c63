"""One request to a search cluster, from its reading to its answer."""

import asyncio
import json
import secrets
from dataclasses import replace
from functools import partial

from cachetools import LRUCache

from protocols.contract import Action, Code, JsonLayout, Pair, Refused, ResultHandle, Session, Write
from protocols.http import describe
from protocols.http.adapter import READS, HttpAdapter
from protocols.http.exchange import Exchange
from protocols.http.kinds.elasticsearch import answers, changes, handles
from protocols.http.kinds.elasticsearch.endpoints import endpoint_of
from protocols.http.kinds.elasticsearch.indices import Resolver
from protocols.http.kinds.elasticsearch.plans import Plan, plan_for
from protocols.http.kinds.elasticsearch.requests import Reading
from protocols.http.model import Request
from protocols.http.pacing import offload
from protocols.http.relay import relay
from protocols.http.writes import Writer, erased_by

# After a longer wait than this, or any for an approver, the indices are looked up again.
_FRESH_SECONDS = 0.25
_OPEN_RESULTS = 1000
# Their answers have the names of fields for keys, and no documents.
_DESCRIPTIONS = ("catalogue", "capabilities")
_DEFINITIONS = ("define", "clone", "alias", "aliases", "unknown")


class Elasticsearch(HttpAdapter):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # The gate counts a scroll's pages together for as long as its handle is kept here.
        self._results: LRUCache[str, ResultHandle] = LRUCache(_OPEN_RESULTS)

    async def serve(self, exchange: Exchange) -> None:
        session, clock = self.session, asyncio.get_running_loop().time
        size = len(await exchange.read_body())
        request = exchange.request
        if request.upgrade == "websocket":
            raise Refused(Code.UNSUPPORTED, "a search cluster has no WebSockets")
        endpoint = endpoint_of(request)
        reading = await offload(size, Reading, session, request, endpoint)
        exchange.request = self._as_json(await offload(size, reading.written), endpoint.form)
        plan, fields = await plan_for(reading, Resolver(exchange), session.view.fields), session.view.fields
        writes = await offload(size, self._writes, request, reading, plan)
        action = replace(await self._action(exchange.request, reading, plan, size), writes=writes)
        name = self._result_name(reading)
        handle = self._results.setdefault(name, ResultHandle(name)) if name else None
        began = clock()
        result = (await exchange.begin(replace(action, result=handle))).body
        if exchange.front.waited or clock() - began > _FRESH_SECONDS or fields != session.view.fields:
            # The first reading has been starred for the log.
            again = await offload(size, Reading, session, request, endpoint)
            if await plan_for(again, Resolver(exchange), session.view.fields) != plan:
                raise Refused(Code.STALE, "its indices or their masks changed while this waited; send it again")
        exchange.record_body(action)
        reply = await exchange.forward()
        if endpoint.form in _DESCRIPTIONS and not (plan.blind or reading.doubts):
            await relay(exchange, reply, result, Pair("read", "*", wild=True), JsonLayout(), "text")
        else:
            send = answers.send_several if endpoint.form == "searches" else answers.send
            cursor = self._cursor(reading, plan, name)
            await send(exchange, reply, result, plan, partial(handles.seal, session, cursor) if cursor else None)

    def _as_json(self, request: Request, form: str) -> Request:
        """Fields are masked, and ids sealed, only in JSON."""
        if form == "catalogue" or request.path.startswith("/_cat/"):
            return request
        if self.session.view.has_masks and dict(request.parameters).get("format", "json").lower() != "json":
            raise Refused(Code.UNSUPPORTED, "answers are masked here, so `format` must be json")
        return request if "json" in request.header("accept") else request.setting("accept", "application/json")

    def _writes(self, request: Request, reading: Reading, plan: Plan) -> tuple[Write, ...]:
        if not self.session.view.guards_writes or request.method in READS:
            return ()
        erased = erased_by(request)
        if reading.endpoint.form in _DEFINITIONS and not reading.sweeping:
            # What is not understood is shown with a stand-in for every value.
            layout = plan.layout if plan.blind else JsonLayout(plan.layout.scopes)
            return (Writer(layout, erased).write("the body", [request.body]),)
        parts = zip(reading.parts, plan.scopes, strict=False)
        return tuple(changes.writes([(part, Writer(JsonLayout(scopes), erased)) for part, scopes in parts]))

    async def _action(self, request: Request, reading: Reading, plan: Plan, size: int) -> Action:
        layout = JsonLayout(plan.layout.scopes)
        reads = not plan.doubt and all(pair.verb == "read" for pair in plan.pairs)
        action = describe.action(self.session, request, plan.pairs, layout, reads=reads)
        if plan.starred or reading.ids or plan.blind:
            for holder, key in (*plan.starred, *reading.ids):
                holder[key] = "********"
            starred = await offload(size, reading.written)
            if reading.sweeping and starred.body:
                starred = replace(starred, body=b"(a body that is not kept, since it could quote a masked field)")
            kept = describe.action(self.session, starred, plan.pairs, layout, reads=reads)
            action = replace(kept, command=action.command, exact=action.exact)
        unread = f"its body is over {describe.MOST_READ >> 20} MB" if len(request.body) > describe.MOST_READ else None
        # A leak is refused whatever is granted, and says what is allowed instead.
        return replace(
            action,
            understood=not plan.doubt or bool(plan.leak),
            doubt=plan.doubt,
            leak=plan.leak,
            touches=plan.touches,
            sought=plan.sought,
            unread=action.unread or unread,
        )

    def _result_name(self, reading: Reading) -> str | None:
        if reading.endpoint.form == "close":
            for handle in reading.handles:
                self._results.pop(handle.name, None)
            return None
        if len({handle.name for handle in reading.handles}) > 1:
            raise Refused(Code.UNSUPPORTED, "one request may use only one point in time")
        if reading.handles:
            return reading.handles[0].name
        return secrets.token_hex(12) if reading.endpoint.form == "open" or "scroll" in reading.parameters else None

    def _cursor(self, reading: Reading, plan: Plan, name: str | None) -> handles.Handle | None:
        """The state to encrypt with the id in the response, if the request opens or continues a cursor."""
        form = reading.endpoint.form
        if reading.handles and form in ("open", "search", "searches", "scroll"):
            return reading.handles[0]
        if name is None or form not in ("open", "search"):
            return None
        scroll = form == "search"
        # Each search of a point in time is decided afresh.
        pairs, layout = (plan.pairs, plan.layout) if scroll else ((), JsonLayout())
        masks, touches = handles.fingerprint(self.session.view.fields), tuple(sorted(plan.touches))
        return handles.Handle(name, plan.concrete, pairs, layout, touches, plan.blind, masks, scroll)

    def error(self, status: int, refusal: Refused, request: Request) -> bytes:
        kind = "security_exception" if status == 403 else "bastion_exception"
        cause = {"type": kind, "reason": f"bastion: {refusal}"}
        return json.dumps({"error": {"root_cause": [cause], **cause}, "status": status}).encode() + b"\n"

    def last_words(self, status: int, refusal: Refused, request: Request) -> bytes:
        return b"\n" + self.error(status, refusal, request)
