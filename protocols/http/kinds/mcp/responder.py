"""Sends responses and progress to an MCP client."""

import asyncio

from protocols.contract import Code, Refused
from protocols.http.exchange import Exchange
from protocols.http.kinds.mcp import wire
from protocols.http.kinds.mcp.mcp_headers import SESSION, signed
from protocols.http.kinds.mcp.wire import RpcMessage
from protocols.http.model import JSON, without
from protocols.http.sse import SseEvent
from protocols.http.strict_json import RawJson, dump
from protocols.http.upstream import Response
from protocols.transport.pacing import joined
from protocols.transport.tasks import first

PROGRESS_SECONDS = 5
_EVENTS = (("content-type", "text/event-stream"), ("cache-control", "no-store"), ("x-accel-buffering", "no"))
# The bastion's progress grows so slowly that the target's own, which must be greater, seldom has to be raised.
_STEP = 1e-6


class Responder:
    """The response to one HTTP request. It is plain JSON, unless something must be streamed before the result."""

    def __init__(self, exchange: Exchange, *, batch: bool = False) -> None:
        self.exchange = exchange
        accepted = exchange.request.header("accept").lower()
        self.can_stream = not accepted or any(kind in accepted for kind in ("text/event-stream", "text/*", "*/*"))
        self.status = 200
        self.headers: list[tuple[str, str]] = []
        self._batch = batch
        self._responses: list[bytes] = []

    def copy_head(self, response: Response) -> None:
        """Takes the status and the headers of the target's response, with its session id signed for this user."""
        self.status = response.status
        self.headers = without(self.exchange.headers_of(response), SESSION, "location", "etag")
        if given := response.header(SESSION):
            self.headers.append((SESSION, signed(self.exchange.session, "session", given)))

    async def open(self) -> None:
        await self.exchange.start(200, [*without(self.headers, *dict(_EVENTS)), *_EVENTS])

    async def send(self, data: bytes | None, *lines: bytes) -> None:
        if self.can_stream:
            await self.open()
            await self.exchange.client.write(await SseEvent(data, (b"event: message",) * bool(data) + lines).written())

    def check_room(self, size: int) -> None:
        limit = self.exchange.settings.max_message
        if self._batch and size + sum(map(len, self._responses)) > limit:
            raise Refused(Code.TOO_LARGE, f"the batch's answers are larger than the limit of {limit} bytes")

    def respond(self, data: bytes) -> None:
        self._responses.append(data)

    async def finish(self) -> None:
        exchange, parts = self.exchange, [part for each in self._responses for part in (b",", each)][1:]
        body = await joined([b"[", *parts, b"]"] if self._batch and parts else parts)
        if exchange.client.started:
            if body:
                await self.send(body)
            await exchange.finish()
        else:
            status = (200 if body else 202) if self._batch else self.status
            await exchange.respond(status, [*without(self.headers, "content-type"), *JSON * bool(body)], body)


class ProgressWaiter:
    """The `RetryingWaiter` of a held call. A client that asked for progress gets it for as long as it waits."""

    def __init__(self, responder: Responder, message: RpcMessage, handle: str) -> None:
        self.handle = handle
        self.notices: list[str] = []
        self._responder = responder
        token = message.meta.get("progressToken")
        self._token = token if wire.is_id(token) and message.is_request and responder.can_stream else None
        self._progress = 0.0
        self._told = False

    async def tell(self, text: str) -> None:
        self.notices.append(text)
        await self._responder.exchange.client.tell(text)
        await self._report()

    async def gives_up(self) -> bool:
        await first(self._responder.exchange.client.gives_up(), self._wait())
        return False

    async def _wait(self) -> bool:
        if self._token is None:
            await asyncio.sleep(self._responder.exchange.settings.patience)
            # The client must be told what it is waiting for before it is sent away.
            while not self.notices:
                await asyncio.sleep(0.05)
            return False
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            await self._report()

    async def _report(self) -> None:
        if self._token is not None and self.notices:
            self._progress, self._told = self._progress + _STEP, True
            notice = f"bastion: {self.notices[-1]}"
            params = {"progressToken": self._token, "progress": self._progress, "message": notice}
            await self._responder.send(dump({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}))

    def follow(self, notice: RpcMessage) -> None:
        """Adjusts the target's progress, which must never fall below the bastion's."""
        progress = notice.params.get("progress")
        if notice.method == "notifications/progress" and isinstance(progress, RawJson):
            if self._told and float(progress.text) <= self._progress:
                notice.params["progress"] = self._progress = self._progress + _STEP
            else:
                self._progress = min(float(progress.text), 1e300)
