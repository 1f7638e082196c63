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
from protocols.http.kinds.elasticsearch import cursors, responses, writes
from protocols.http.kinds.elasticsearch.endpoints import endpoint_of
from protocols.http.kinds.elasticsearch.indices import IndexResolver
from protocols.http.kinds.elasticsearch.plans import RequestPlan, plan_for
from protocols.http.kinds.elasticsearch.requests import ParsedRequest
from protocols.http.model import Request
from protocols.http.responses import send_response
from protocols.http.writes import WriteBuilder, erased_by
from protocols.transport.pacing import offload

# After a longer wait than this, or any for an approver, the indices are looked up again.
_FRESH_SECONDS = 0.25
_OPEN_RESULTS = 1000
# The responses of these forms have the names of fields for keys, and no documents.
_DESCRIPTIONS = ("catalogue", "capabilities")
_DEFINITIONS = ("define", "clone", "alias", "aliases", "unknown")


class ElasticsearchAdapter(HttpAdapter):
    """The adapter for Elasticsearch and OpenSearch."""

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
        parsed = await offload(size, ParsedRequest, session, request, endpoint)
        exchange.request = self._as_json(await offload(size, parsed.serialise), endpoint.form, exchange.has_masks)
        plan, fields = await plan_for(parsed, IndexResolver(exchange), session.view.fields), session.view.fields
        stored = await offload(size, self._writes, request, parsed, plan)
        action = replace(await self._action(exchange.request, parsed, plan, size), writes=stored)
        name = self._result_name(parsed)
        handle = self._results.setdefault(name, ResultHandle(name)) if name else None
        began = clock()
        await exchange.begin(replace(action, result=handle))
        if exchange.client.waited or clock() - began > _FRESH_SECONDS or fields != session.view.fields:
            # The request is parsed again, since the first copy has been starred for the log.
            again = await offload(size, ParsedRequest, session, request, endpoint)
            if await plan_for(again, IndexResolver(exchange), session.view.fields) != plan:
                raise Refused(Code.STALE, "its indices or their masks changed while this waited; send it again")
        await exchange.record_body(action)
        response = await exchange.forward()
        if endpoint.form in _DESCRIPTIONS and not (plan.blind or parsed.doubts):
            await send_response(exchange, response, Pair("read", "*", wild=True), JsonLayout(), "text")
        else:
            send = responses.send_multi if endpoint.form == "searches" else responses.send
            cursor = self._cursor(parsed, plan, name)
            await send(exchange, response, plan, partial(cursors.encrypt, session, cursor) if cursor else None)

    def _as_json(self, request: Request, form: str, masked: bool) -> Request:
        """Asks for JSON, the only format in which fields are masked and ids are encrypted."""
        if form == "catalogue" or request.path.startswith("/_cat/"):
            return request
        if masked and dict(request.parameters).get("format", "json").lower() != "json":
            raise Refused(Code.UNSUPPORTED, "answers are masked here, so `format` must be json")
        return request if "json" in request.header("accept") else request.with_header("accept", "application/json")

    def _writes(self, request: Request, parsed: ParsedRequest, plan: RequestPlan) -> tuple[Write, ...]:
        if not self.session.view.guards_writes or request.method in READS:
            return ()
        erased = erased_by(request)
        if parsed.endpoint.form in _DEFINITIONS and not parsed.unbounded:
            # What is not understood is shown with a stand-in for every value.
            layout = plan.layout if plan.blind else JsonLayout(plan.layout.scopes)
            return (WriteBuilder(layout, erased).write("the body", [request.body]),)
        parts = zip(parsed.parts, plan.scopes, strict=False)
        return tuple(writes.writes([(part, WriteBuilder(JsonLayout(scopes), erased)) for part, scopes in parts]))

    async def _action(self, request: Request, parsed: ParsedRequest, plan: RequestPlan, size: int) -> Action:
        layout = JsonLayout(plan.layout.scopes)
        read_only = not plan.doubt and all(pair.verb == "read" for pair in plan.pairs)
        action = await describe.paced_action(self.session, request, plan.pairs, layout, read_only=read_only)
        if plan.starred or parsed.ids or plan.blind:
            for parent, key in (*plan.starred, *parsed.ids):
                parent[key] = "********"
            starred = await offload(size, parsed.serialise)
            if parsed.unbounded and starred.body:
                starred = replace(starred, body=b"(a body that is not kept, since it could quote a masked field)")
            kept = await describe.paced_action(self.session, starred, plan.pairs, layout, read_only=read_only)
            action = replace(kept, command=action.command, exact=action.exact)
        unread = f"its body is over {describe.MAX_READ >> 20} MB" if len(request.body) > describe.MAX_READ else None
        # A leak is refused whatever is granted, and says what is allowed instead.
        return replace(
            action,
            understood=not plan.doubt or bool(plan.leak),
            doubt=plan.doubt,
            leak=plan.leak,
            filters=plan.filters,
            exposes=plan.exposes,
            touches=plan.touches,
            sought=plan.sought,
            unread=action.unread or unread,
        )

    def _result_name(self, parsed: ParsedRequest) -> str | None:
        if parsed.endpoint.form == "close":
            for cursor in parsed.cursors:
                self._results.pop(cursor.name, None)
            return None
        if len({cursor.name for cursor in parsed.cursors}) > 1:
            raise Refused(Code.UNSUPPORTED, "one request may use only one point in time")
        if parsed.cursors:
            return parsed.cursors[0].name
        return secrets.token_hex(12) if parsed.endpoint.form == "open" or "scroll" in parsed.parameters else None

    def _cursor(self, parsed: ParsedRequest, plan: RequestPlan, name: str | None) -> cursors.CursorState | None:
        """The state to encrypt with the id in the response, if the request opens or continues a cursor."""
        form = parsed.endpoint.form
        if parsed.cursors and form in ("open", "search", "searches", "scroll"):
            return parsed.cursors[0]
        if name is None or form not in ("open", "search"):
            return None
        scroll = form == "search"
        # Each search of a point in time is decided afresh.
        pairs, layout = (plan.pairs, plan.layout) if scroll else ((), JsonLayout())
        masks, touches = cursors.fingerprint(self.session.view.fields), tuple(sorted(plan.touches))
        state = cursors.CursorState(name, plan.concrete, pairs, layout, touches, plan.blind, masks, scroll)
        return replace(state, filters=tuple(sorted(plan.filters)))

    def error(self, status: int, refusal: Refused, request: Request) -> bytes:
        kind = "security_exception" if status == 403 else "bastion_exception"
        cause = {"type": kind, "reason": f"bastion: {refusal}"}
        return json.dumps({"error": {"root_cause": [cause], **cause}, "status": status}).encode() + b"\n"

    def error_trailer(self, status: int, refusal: Refused, request: Request) -> bytes:
        return b"\n" + self.error(status, refusal, request)
