"""One message from a client, from the gate to its response."""

import asyncio
import contextlib
import secrets
from dataclasses import replace

from protocols.contract import Action, Code, JsonLayout, Outcome, Permit, Refused, Withheld, Write, WrittenBack
from protocols.http.events import EVENT_STREAM
from protocols.http.kinds.mcp import describe, mirrors, wire, writes
from protocols.http.kinds.mcp.answers import Answers, arrivals
from protocols.http.kinds.mcp.mirrors import SESSION
from protocols.http.kinds.mcp.outlet import Holding, Outlet
from protocols.http.kinds.mcp.wire import Message
from protocols.http.model import Headers, Request, header, without
from protocols.http.pacing import offload
from protocols.http.session import status_of
from protocols.http.strict_json import JsonObject, dump, object_at
from protocols.http.writes import erased_by
from protocols.transport.tasks import first, forever

# A call that ends sooner is not worth cancelling, so it costs no write to the store.
_CANCELLABLE_SECONDS = 0.2
# In a row, with no new event in between.
_MOST_RESUMPTIONS = 5
_LONGEST_PAUSE = 30


class Call:
    def __init__(
        self, outlet: Outlet, message: Message, headers: Headers, parameters: mirrors.Parameters, size: int
    ) -> None:
        """`headers` are those for the target."""
        self._outlet = outlet
        self._exchange = outlet.exchange
        self._session = outlet.exchange.session
        self._message = message
        self._headers = headers
        self._parameters = parameters
        self._size = size
        self._holding = Holding(outlet, message, self._handle(message.id))
        self._permit: Permit | None = None
        self._sent_id = message.id

    def _handle(self, request_id: object) -> str:
        return self._session.signer.sign(f"call {header(self._headers, SESSION)} {dump(request_id).decode()}")

    async def run(self, *, over_stdio: bool) -> None:
        """With `over_stdio`, the client could send no headers, so those for its arguments are added."""
        try:
            await self._run(over_stdio)
        except Refused as refusal:
            if refusal.code == Code.ENDED:
                raise
            if not refusal.logged and refusal.code not in (Code.DENIED, Code.CANCELLED):
                self._session.refuse(refusal.code, str(refusal))
            if self._permit:
                self._permit.finish(Outcome("failed", reason=str(refusal)))
            self._refuse(refusal)

    def _refuse(self, refusal: Refused) -> None:
        message, outlet = self._message, self._outlet
        if refusal.code == Code.CANCELLED and str(refusal).endswith("abandoned"):
            again = "It has run, and will run again. " * isinstance(refusal, Withheld)
            held = "; ".join(notice for notice in self._holding.notices if " is held " in notice) or str(refusal)
            refusal = Refused(Code.HELD, f"{held}. {again}After approval, try again with the same arguments.")
        # Clients take 403 for a call to sign in, and show only a JSON-RPC error that comes with 200.
        status = status_of(refusal)
        outlet.status = 200 if status == 403 and message.is_request else status
        for_the_model = refusal.code == Code.HELD or isinstance(refusal, WrittenBack)
        if for_the_model and message.is_request and message.method == "tools/call" and "task" not in message.params:
            # A result, since the model is the one that must try again.
            result = {"content": [{"type": "text", "text": f"bastion: {refusal}"}], "isError": True}
            result |= {} if message.version is None else {"resultType": "complete"}
            outlet.respond(dump({"jsonrpc": "2.0", "id": message.id, "result": result}))
        else:
            outlet.respond(wire.failure(message.id if message.is_request else None, refusal))

    async def _run(self, over_stdio: bool) -> None:
        self._message, erased = writes.without_erasure(self._message)
        message, exchange, session = self._message, self._exchange, self._session
        mirrors.check(self._headers, message)
        action = await describe.action(session, message, self._size)
        action = replace(action, writes=await self._writes(action, erased | erased_by(exchange.request)))
        self._permit = permit = await exchange.begin(action, self._holding)
        exchange.record_body(action)
        given = [each for each in self._headers if each[0].startswith(mirrors.PARAM)]
        self._headers = without(self._headers, *dict(given))
        if message.method == "tools/call" and message.version is not None and (given or over_stdio):
            self._headers = [*self._headers, *await self._parameters.headers(exchange, message, given)]
        body = await self._for_target()
        data = await offload(self._size, dump, body)
        answers = Answers(exchange, permit.body, action, message.method, message.params)
        work = self._converse(Request("POST", "/", "", self._headers, data), answers)
        failed = await (work if self._sent_id == message.id else first(work, self._make_cancellable()))
        tag = "error" if failed else "result" if message.is_request else "accepted"
        permit.finish(Outcome("failed" if failed else "ok", self._outlet.status, tag=tag, sent=len(data)))

    async def _writes(self, action: Action, erased: frozenset[str]) -> tuple[Write, ...]:
        message, session = self._message, self._session
        values = writes.values_in(message) if session.view.guards_writes else []
        if not await offload(self._size, writes.may_hold_mask, values):
            return ()
        if message.method and session.view.allows(message.method, message.params["name"]):
            in_session = mirrors.of_session(self._headers) if message.version is None else ()
            if await self._parameters.is_read_only(self._exchange, message, in_session):
                return ()
        layout = JsonLayout(describe.scopes(session, action.pairs))
        return await offload(self._size, writes.described, values, layout, erased)

    async def _for_target(self) -> JsonObject:
        """In a session, a target sends a response to whichever stream last used its id. A client could so have one
        tool's result masked and counted as another's, and therefore does not choose the id."""
        message, session = self._message, self._session
        if not header(self._headers, SESSION):
            return message.body
        if message.is_request and session.view.inspected:
            self._sent_id = f"bastion-{secrets.token_hex(12)}"
            return {**message.body, "id": self._sent_id}
        if message.method == "notifications/cancelled":
            handle = self._handle(message.params.get("requestId"))
            await session.abandon(handle)
            if sent_id := await session.secrets.find(handle.encode()):
                return {**message.body, "params": {**message.params, "requestId": sent_id.decode()}}
        return message.body

    async def _make_cancellable(self) -> bool:
        """The cancellation comes over another connection."""
        await asyncio.sleep(_CANCELLABLE_SECONDS)
        key = self._holding.handle.encode()
        with contextlib.suppress(Refused):
            if await self._session.secrets.find(key) is None:
                await self._session.secrets.share(str(self._sent_id).encode(), prefix=key, size=0)
        return bool(await forever())

    async def _converse(self, request: Request, answers: Answers) -> bool:
        """Whether it failed. A target may end its stream early, to be asked for the rest. The bastion does that
        itself, so that the rest is masked and counted as this call's."""
        exchange, outlet, message = self._exchange, self._outlet, self._message
        last_id, pause, tries = None, 1.0, 0
        while True:
            reply = await exchange.forward(request)
            if request.method == "POST":
                outlet.copy_head(reply)
            async for arrival in arrivals(exchange, reply):
                if arrival.message is None:
                    last_id, tries = arrival.event_id or last_id, 0 if arrival.event_id else tries
                    pause = pause if arrival.retry is None else min(arrival.retry / 1000, _LONGEST_PAUSE)
                    await outlet.send(None, b":")
                elif arrival.message.method:
                    self._holding.follow(arrival.message)
                    await outlet.send(await answers.mask(arrival.message.body, arrival.size))
                elif arrival.message.id in (self._sent_id, None) or reply.status >= 400:
                    return await self._respond(arrival.message.body, arrival.size, answers)
            if not message.is_request:
                return False
            if reply.media != EVENT_STREAM or last_id is None or (tries := tries + 1) > _MOST_RESUMPTIONS:
                raise Refused(Code.TARGET_LOST, "the target's answer ended with no response")
            reply.link.socket.close()
            await asyncio.sleep(pause)
            resuming = [*mirrors.of_session(self._headers), ("accept", EVENT_STREAM), ("last-event-id", last_id)]
            request = Request("GET", "/", "", resuming)

    async def _respond(self, body: JsonObject, size: int, answers: Answers) -> bool:
        result = object_at(body, "result")
        failed = "error" in body or result.get("isError") is True
        if self._message.method == "tools/list":
            self._parameters.learn(result.get("tools"))
        elif "error" in body:
            self._parameters.forget()
        self._outlet.check_room(size)
        body["id"] = self._message.id if self._message.is_request else None
        self._outlet.respond(await answers.mask(body, size))
        return failed
