"""The three things that a client can do at an MCP endpoint: post messages, listen, and end its session."""

from urllib.parse import urlsplit

from protocols.contract import Action, Code, Refused, Session
from protocols.http.adapter import HttpAdapter
from protocols.http.events import EVENT_STREAM, Event
from protocols.http.exchange import Exchange
from protocols.http.kinds.mcp import mirrors, wire
from protocols.http.kinds.mcp.answers import Answers, arrivals
from protocols.http.kinds.mcp.call import Call
from protocols.http.kinds.mcp.mirrors import SESSION
from protocols.http.kinds.mcp.outlet import Outlet
from protocols.http.model import Headers, Request, header
from protocols.http.pacing import offload
from protocols.http.session import UnexpectedResponse

# Any other could steer the target where no rule can see it.
_CARRIED = ("user-agent", "traceparent", "tracestate", mirrors.VERSION, "mcp-method", "mcp-name")


class Mcp(HttpAdapter):
    def __init__(self, session: Session, *, over_stdio: bool = False) -> None:
        super().__init__(session)
        self._over_stdio = over_stdio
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
            headers.append((SESSION, mirrors.opened(self.session, "session", shown)))
        if request.method == "POST":
            await self._post(exchange, [*mirrors.POSTED, *headers])
        elif request.method in ("GET", "DELETE"):
            await self._bodiless(exchange, mirrors.of_session(headers))
        else:
            await exchange.respond(405, [("allow", "GET, POST, DELETE")], b"")

    async def _post(self, exchange: Exchange, headers: Headers) -> None:
        """A batch is taken apart, so that each of its messages is an action with an outcome of its own."""
        data = exchange.request.body
        messages, batch = await offload(len(data), wire.messages, data)
        outlet = Outlet(exchange, batch=batch)
        for message in messages:
            await Call(outlet, message, headers, self._parameters, len(data)).run(over_stdio=self._over_stdio)
            await exchange.close()
        await outlet.finish()

    async def _bodiless(self, exchange: Exchange, headers: Headers) -> None:
        method, outlet = exchange.request.method, Outlet(exchange)
        # Only ids from this kind of stream resume one, since a call's stream would bring its result again.
        purpose = f"event of {self.session.signer.sign(header(headers, SESSION))[:8]}"
        if method == "GET" and (shown := exchange.request.header("last-event-id")):
            headers = [*headers, ("last-event-id", mirrors.opened(self.session, purpose, shown))]
        action = Action((), "listen" if method == "GET" else "end the MCP session", reads=True)
        permit = await exchange.begin(action)
        accept = EVENT_STREAM if method == "GET" else dict(mirrors.POSTED)["accept"]
        reply = await exchange.forward(Request(method, "/", "", [*headers, ("accept", accept)]))
        outlet.copy_head(reply)
        if reply.status >= 300 and reply.status not in (400, 404, 405, 409):
            raise UnexpectedResponse(reply.status, f"the target answered HTTP {reply.status}")
        if (method, reply.status, reply.media) == ("GET", 200, EVENT_STREAM):
            answers, outlet.can_stream = Answers(exchange, permit.body, action, "", {}), True
            await outlet.open()
            async for arrival in arrivals(exchange, reply):
                if arrival.message is None:
                    event_id = arrival.event_id and mirrors.sealed(self.session, purpose, arrival.event_id)
                    fields = {"id": event_id, "retry": arrival.retry}
                    lines = [f"{key}: {value}".encode() for key, value in fields.items() if value is not None]
                    await outlet.send(b"" if event_id else None, *(lines or [b":"]))
                elif arrival.message.method:
                    await outlet.send(await answers.mask(arrival.message.body, arrival.size))
        await outlet.finish()

    def error(self, status: int, refusal: Refused, request: Request) -> bytes:
        return wire.failure(wire.id_in(request.body, request.body), refusal)

    def last_words(self, status: int, refusal: Refused, request: Request) -> bytes:
        return bytes(Event(self.error(status, refusal, request), (b"event: message",)))
