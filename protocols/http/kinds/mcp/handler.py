"""The three things that a client can do at an MCP endpoint: post messages, listen, and end its session."""

from urllib.parse import urlsplit

from protocols.contract import Action, Code, Refused, Session
from protocols.http.adapter import HttpAdapter
from protocols.http.events import Event
from protocols.http.exchange import Exchange
from protocols.http.kinds.mcp import mirrors, seals, wire
from protocols.http.kinds.mcp.answers import Answers
from protocols.http.kinds.mcp.call import SESSION, Call, headers_of, status_for
from protocols.http.kinds.mcp.outlet import Outlet
from protocols.http.kinds.mcp.streams import EVENTS, Rejected, arrivals
from protocols.http.model import Headers, Request, header
from protocols.http.pacing import offload

# Any other could steer the target where no rule can see it.
_CARRIED = ("user-agent", "traceparent", "tracestate", mirrors.VERSION, "mcp-method", "mcp-name")


class Mcp(HttpAdapter):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # Its client is on stdio, and so sends no headers.
        self.bridged = False
        self._parameters = mirrors.Parameters()

    async def serve(self, exchange: Exchange) -> None:
        request = exchange.request
        if request.method == "POST":
            await exchange.read_body()
        if request.path.rstrip("/") not in ("", "/mcp", urlsplit(exchange.settings.url).path.rstrip("/")):
            raise Refused(Code.NOT_FOUND, "an MCP target has one endpoint, which is its own address")
        if request.query or request.upgrade == "websocket":
            raise Refused(Code.UNSUPPORTED, "an MCP target takes no query and no WebSocket; use streamable HTTP")
        headers = [each for each in request.headers if each[0] in _CARRIED or each[0].startswith(mirrors.PARAM)]
        if shown := request.header(SESSION):
            headers.append((SESSION, seals.opened(self.session, "session", shown)))
        if request.method == "POST":
            await self._post(exchange, [*mirrors.POSTED, *headers])
        elif request.method in ("GET", "DELETE"):
            await self._bodiless(exchange, [each for each in headers if each[0] in (SESSION, mirrors.VERSION)])
        else:
            await exchange.respond(405, [("allow", "GET, POST, DELETE")], b"")

    async def _post(self, exchange: Exchange, headers: Headers) -> None:
        """A batch is taken apart, so that each of its messages is an action with an outcome of its own."""
        data = exchange.request.body
        messages, batch = await offload(len(data), wire.messages, data)
        outlet = Outlet(exchange, batch=batch)
        for message in messages:
            await Call(outlet, message, headers, self._parameters, len(data)).run(bridged=self.bridged)
            await exchange.close()
        await outlet.finish()

    async def _bodiless(self, exchange: Exchange, headers: Headers) -> None:
        method, outlet = exchange.request.method, Outlet(exchange)
        # Only ids from this kind of stream resume one, since a call's stream would bring its result again.
        purpose = f"event of {self.session.signer.sign(header(headers, SESSION))[:8]}"
        if method == "GET" and (shown := exchange.request.header("last-event-id")):
            headers = [*headers, ("last-event-id", seals.opened(self.session, purpose, shown))]
        action = Action((), "listen" if method == "GET" else "end the MCP session", reads=True)
        permit = await exchange.begin(action)
        accept = EVENTS if method == "GET" else dict(mirrors.POSTED)["accept"]
        exchange.request = Request(method, "/", "", [*headers, ("accept", accept)])
        reply = await exchange.forward()
        outlet.status, outlet.headers = reply.status, headers_of(exchange, reply)
        if reply.status >= 300 and reply.status not in (400, 404, 405, 409):
            raise Rejected(reply.status, f"the target answered HTTP {reply.status}")
        if (method, reply.status, reply.media) == ("GET", 200, EVENTS):
            answers, outlet.can_stream = Answers(exchange, permit, action, "", {}), True
            await outlet.open()
            async for arrival in arrivals(exchange, reply):
                if arrival.message is None:
                    event_id = arrival.event_id and seals.sealed(self.session, purpose, arrival.event_id)
                    fields = {"id": event_id, "retry": arrival.retry}
                    lines = [f"{key}: {value}".encode() for key, value in fields.items() if value is not None]
                    await outlet.send(b"" if event_id else None, *(lines or [b":"]))
                elif arrival.message.method:
                    await outlet.send(await answers.mask(arrival.message.body, arrival.size))
        await outlet.finish()

    def error(self, status: int, refusal: Refused, request: Request) -> tuple[int, bytes]:
        return status_for(refusal), wire.failure(wire.id_in(request.body, request.body), refusal)

    def last_words(self, status: int, refusal: Refused, request: Request) -> bytes:
        return bytes(Event(self.error(status, refusal, request)[1], (b"event: message",)))
