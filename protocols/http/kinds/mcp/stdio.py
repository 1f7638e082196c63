"""MCP over stdio. Each line becomes the HTTP request that a client would have sent, and passes the same gate."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator

from protocols.contract import Claim, Code, Gate, Refused, Stream
from protocols.http.kinds.mcp import mcp_headers, wire
from protocols.http.kinds.mcp.mcp_headers import SESSION
from protocols.http.kinds.mcp.wire import RpcMessage
from protocols.http.model import Headers, Request, header, settings_of
from protocols.http.session import HttpSession
from protocols.http.sse import EVENT_STREAM, SseParser
from protocols.http.strict_json import object_at
from protocols.transport.large import SlicedWriter
from protocols.transport.pacing import Pacer, offload
from protocols.transport.tasks import Tasks, first, within

MAX_CALLS = 64
_RELISTEN_SECONDS = 1
_END_SESSION_SECONDS = 5


class LineWriter:
    """A writer of whole lines, which many calls share."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.writing = asyncio.Lock()
        self._torn = False

    async def line(self, data: bytes) -> None:
        async with self.writing:
            # A line that was cut off is ended first, so that it does not spoil the next.
            start, self._torn = b"\n" * self._torn, True
            await SlicedWriter().write(self.stream, [start, data, b"\n"])
            self._torn = False


class StdioDownstream:
    """A `Downstream` that writes each message of a response as a line."""

    prefix = ""

    def __init__(self, output: LineWriter, *, answered: bool = True) -> None:
        """A notification or a response is not `answered`, so an error about one is only a remark beside the stream."""
        self.started = self.waited = False
        self.status = 0
        self.headers: Headers = ()
        self.latest = b""
        self.event_id = ""
        self._output = output
        self._answered = answered
        # The events were within the limit when they arrived, and masking may have made them larger.
        self._parser = SseParser(1 << 40)

    async def read(self) -> bytes:
        return b""

    async def start(self, status: int, headers: Headers) -> None:
        self.started, self.status, self.headers = True, status, headers

    async def write(self, data: bytes) -> None:
        if header(self.headers, "content-type") != EVENT_STREAM:
            await self._line(data)
            return
        async for event in self._parser.paced(data):
            await self._line(event.data or b"")
            self.event_id = next((line[4:].decode() for line in event.lines if line[:4] == b"id: "), self.event_id)

    async def _line(self, data: bytes) -> None:
        self.latest = data or self.latest
        if data and (self._answered or self.status < 300):
            await self._output.line(data)
        elif data:
            self._output.stream.remark(data.decode())

    async def finish(self) -> None:
        pass

    def detach(self) -> tuple[Stream, bytes]:
        raise Refused(Code.UNSUPPORTED, "stdio cannot be upgraded")

    async def tell(self, text: str) -> None:
        self.waited = True
        self._output.stream.remark(text)

    async def gives_up(self) -> bool:
        await self._output.stream.wait_closed()
        return False


async def lines(stream: Stream, limit: int) -> AsyncIterator[tuple[bytes, bytes | None]]:
    """Yields each line with None. For a line that is over the limit, it yields the line's start and its end."""
    line, start, pacer = bytearray(), None, Pacer()
    while True:
        data = await stream.read()
        pacer.restart()
        for number, piece in enumerate((data or b"\n").split(b"\n")):
            if pacer.is_due():
                await pacer.pause()
            if number:
                if start is not None or line.strip():
                    yield (bytes(line), None) if start is None else (start, bytes(line))
                line, start = bytearray(), None
            line += piece
            if start is None and len(line) > limit + line.endswith(b"\r"):
                start = bytes(line[: wire.ENDS])
            if start is not None:
                del line[: -wire.ENDS]
        if not data:
            return


class StdioBridge:
    """The reader of a stdio client's lines, which serves each as an HTTP request and keeps the MCP session."""

    def __init__(self, http: HttpSession, stream: Stream) -> None:
        self._http = http
        self._stream = stream
        self._output = LineWriter(stream)
        self._limit = settings_of(http.session).max_message
        # The headers that the handshake gave, if there was one.
        self._headers: list[tuple[str, str]] = []
        self._calls = Tasks()
        # These tasks never end by themselves.
        self._listening = Tasks()
        self._by_id: dict[object, asyncio.Task[None]] = {}
        self._open_bytes = 0

    async def run(self) -> None:
        try:
            async for data, end in lines(self._stream, self._limit):
                try:
                    if end is not None:
                        raise Refused(Code.TOO_LARGE, f"the message is larger than the limit of {self._limit} bytes")
                    await self._take(data)
                except Refused as refusal:
                    self._http.session.refuse(refusal.code, str(refusal))
                    await self._output.line(wire.failure(wire.id_in(data, end or data), refusal))
            # A client that has finished writing still gets its responses.
            await self._calls.wait()
        finally:
            await self._calls.cancel()
            await self._listening.cancel()

    async def end_session(self) -> None:
        if header(self._headers, SESSION) and not self._http.session.ended.done():
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_END_SESSION_SECONDS):
                    client = StdioDownstream(self._output, answered=False)
                    await self._http.serve(client, Request("DELETE", "/", "", self._headers))

    async def _take(self, data: bytes) -> None:
        messages, batch = await offload(len(data), wire.messages, data)
        message = messages[0]
        headers = self._headers if message.version is None else mcp_headers.mirrored(message)
        request = Request("POST", "/", "", [*mcp_headers.FOR_POST, *headers], data)
        if message.method == "initialize" and message.is_request:
            await self._initialize(Request("POST", "/", "", mcp_headers.FOR_POST, data))
        elif batch or message.is_request:
            self._start(request, message, batch=batch)
        else:
            await self._notify(request, message)

    def _start(self, request: Request, message: RpcMessage, *, batch: bool) -> None:
        """Starts a call, or refuses it. Waiting for room could deadlock, since an open call may need the next line."""
        size, key = len(request.body), object() if batch else message.id
        if len(self._by_id) >= MAX_CALLS or self._open_bytes + size > 2 * self._limit:
            raise Refused(Code.TOO_MANY, f"at most {MAX_CALLS} calls, of {2 * self._limit} bytes in all, may be open")
        if key in self._by_id:
            raise Refused(Code.MALFORMED, "a call with this id is still open")
        tasks = self._listening if message.method == "subscriptions/listen" else self._calls
        self._by_id[key] = task = tasks.start(self._answer(StdioDownstream(self._output), request))
        self._open_bytes += size

        def done(_: object) -> None:
            del self._by_id[key]
            self._open_bytes -= size

        task.add_done_callback(done)

    async def _answer(self, client: StdioDownstream, request: Request) -> None:
        with contextlib.suppress(OSError):
            await self._http.serve(client, request)
        if client.status == 404 and request.method == "POST" and request.header(SESSION):
            # A client on stdio can begin a new MCP session only by running the command again.
            self._http.session.close("the target has ended its MCP session")

    async def _notify(self, request: Request, message: RpcMessage) -> None:
        """Forwards a notification or a response before the next line is read, to keep their order."""
        cancelling = message.method == "notifications/cancelled"
        call_id = message.params.get("requestId")
        if cancelling and wire.is_id(call_id) and (task := self._by_id.get(call_id)):
            async with self._output.writing:
                task.cancel()
                await asyncio.wait([task])
        # Where there is no session, closing the call's stream is what cancels it.
        if not cancelling or request.header(SESSION):
            await self._answer(StdioDownstream(self._output, answered=False), request)
        if message.method == "notifications/initialized" and request.header(SESSION) and not self._listening:
            self._listening.start(self._listen())

    async def _initialize(self, request: Request) -> None:
        await self._listening.cancel()
        await self.end_session()
        await self._answer(client := StdioDownstream(self._output), request)
        self._headers = [each for each in client.headers if each[0] == SESSION]
        with contextlib.suppress(ValueError):
            version = object_at(await offload(len(client.latest), wire.load, client.latest), "result").get(
                "protocolVersion"
            )
            if isinstance(version, str) and re.fullmatch(r"[!-~]+", version):
                self._headers.append((mcp_headers.VERSION, version))

    async def _listen(self) -> None:
        resume: Headers = ()
        while True:
            client = StdioDownstream(self._output, answered=False)
            await self._answer(client, Request("GET", "/", "", [*self._headers, ("accept", EVENT_STREAM), *resume]))
            if client.status != 200:
                return
            resume = [("last-event-id", client.event_id)] if client.event_id else ()
            await asyncio.sleep(_RELISTEN_SECONDS)


async def serve(gate: Gate, claim: Claim, stream: Stream) -> None:
    http = await HttpSession.open(gate, claim, StdioDownstream(LineWriter(stream)), over_stdio=True)
    try:
        bridge = StdioBridge(http, stream)
        with contextlib.suppress(ConnectionError):
            await within(http.session, first(bridge.run(), stream.wait_closed()))
        await bridge.end_session()
    finally:
        await http.close("the client left")
