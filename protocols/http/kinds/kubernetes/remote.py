"""Serves exec, attach and port-forward over WebSocket. In the first two, a message starts with its channel."""

import asyncio
import contextlib
import json
import shlex
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from wsproto.utilities import generate_accept_token

from protocols.contract import Action, Code, Outcome, Pair, Permit, Refused, Terminal, UploadGuard
from protocols.http import websocket
from protocols.http.exchange import Exchange
from protocols.http.kinds.kubernetes import status
from protocols.http.kinds.kubernetes.calls import ApiCall, flag
from protocols.http.model import JSON, UPGRADE, Request
from protocols.http.pacing import apply_filter
from protocols.http.session import status_of
from protocols.http.upstream import Response
from protocols.http.websocket import WebSocket
from protocols.shell.scripts import script_language
from protocols.transport.tasks import first

STDIN, STDOUT, STDERR, STATUS, RESIZE = (bytes([number]) for number in range(5))
# In the fifth version of the subprotocol, this ends standard input.
END_OF_STDIN = b"\xff" + STDIN
V5, V4 = "v5.channel.k8s.io", "v4.channel.k8s.io"
_LONGEST_STATUS = 1 << 16
_LARGEST_SIDE = 0xFFFF
_CLOSE_SECONDS = 2
_MAX_BUFFERED = 1 << 20
# Input may come from another command that has yet to start, or from a user who waits for a prompt.
_QUIET_SECONDS = 2
_BUFFER_SECONDS = 10
_NOT_OFFERED = "the target chose a subprotocol that was not offered"
_NO_SPDY = (
    "SPDY is not carried, only WebSocket, which kubectl uses from 1.31. "
    "A newer kubectl tries SPDY when its WebSocket was refused, and shows why with -v=4"
)


def _offered(request: Request) -> list[str]:
    return [word.strip() for word in request.header("sec-websocket-protocol").split(",")]


def _action(request: Request, call: ApiCall, pairs: list[Pair]) -> Action:
    words = request.values("command") if call.verb == "exec" else []
    container = request.first("container")
    text = f"{call.verb} {call.namespace}/{call.name}" + f" -c {container}" * bool(container)
    shown = call.verb != "portforward"
    obstacle = None
    if request.upgrade != "websocket":
        obstacle = _NO_SPDY
    elif shown and {V5, V4}.isdisjoint(_offered(request)):
        obstacle = f"{call.verb} is carried only in the subprotocols {V5} and {V4}"
    return Action(
        tuple(pairs),
        text + f" -- {shlex.join(words)}" * bool(words),
        " ".join(words) or None,
        recorded=shown,
        terminal=Terminal("xterm", 80, 24) if shown and flag(request, "tty") else None,
        # As a leak, the obstacle comes after the policy's own reasons, and no approver is asked in vain.
        leak=obstacle,
        exact=(request.path, request.query),
        script=None if flag(request, "tty") else script_language(shlex.join(words)),
    )


async def serve(exchange: Exchange, call: ApiCall, pairs: list[Pair]) -> None:
    request, offered = exchange.request, _offered(exchange.request)
    if request.body:
        raise Refused(Code.MALFORMED, f"{call.verb} takes no body")
    action = _action(request, call, pairs)
    if action.recorded:
        exchange.request = request.with_header("sec-websocket-protocol", ", ".join(p for p in offered if p in (V5, V4)))
    # Go's client answers a failed upgrade by trying SPDY, and would show only what it is told then.
    falls_back = action.recorded and offered == [V5] and request.upgrade == "websocket"
    is_piped = flag(request, "stdin") and not flag(request, "tty")
    try:
        permit = await exchange.begin(action)
        upload = permit.upload("standard input") if is_piped else None
        buffers = is_piped and call.verb == "exec" and await exchange.session.masks.were_shown()
        response = None if buffers else await exchange.forward()
    except Refused as refusal:
        if falls_back:
            await _refuse_over_websocket(exchange, _refused(refusal))
        raise
    if response is None:
        await _run_after_input(exchange, permit, upload, V5 if V5 in offered else V4)
    elif response.status != 101:
        code, failure = await _failure(exchange, response)
        if falls_back:
            await _refuse_over_websocket(exchange, failure)
            exchange.outcome = Outcome("failed", code, tag=f"HTTP {code}")
        else:
            await exchange.respond(code, JSON, failure)
    elif not action.recorded:
        await _tunnel(exchange, *await websocket.accept(exchange, response))
    elif response.header("sec-websocket-protocol") in (V5, V4):
        client, target = await websocket.accept(exchange, response)
        await _Command(exchange, permit, _StdinReader(client, upload), target).run()
    else:
        raise Refused(Code.TARGET_LOST, _NOT_OFFERED)


async def _run_after_input(exchange: Exchange, permit: Permit, upload: UploadGuard | None, protocol: str) -> None:
    """Checks the start of the input before the command runs. The client sends none until its WebSocket is accepted."""
    exchange.request = exchange.request.with_header("sec-websocket-protocol", protocol)
    stdin = _StdinReader(await _accept(exchange, protocol), upload)
    try:
        await stdin.buffer_start()
        response = await exchange.forward()
        if response.status != 101:
            code, failure = await _failure(exchange, response)
            exchange.outcome = Outcome("failed", code, tag=f"HTTP {code}")
            await _close_with_status(stdin.client, failure)
            return
        if response.header("sec-websocket-protocol") != protocol or response.header("sec-websocket-extensions"):
            raise Refused(Code.TARGET_LOST, _NOT_OFFERED)
    except Refused as refusal:
        await _close_with_status(stdin.client, _refused(refusal))
        raise
    await _Command(exchange, permit, stdin, websocket.to_target(exchange, response)).run()


def _refused(refusal: Refused) -> bytes:
    return status.failure(status_of(refusal), f"bastion: {refusal}")


async def _failure(exchange: Exchange, response: Response) -> tuple[int, bytes]:
    original = await response.whole(_LONGEST_STATUS)
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        original = str(json.loads(original)["message"]).encode(errors="replace")
    message = (await apply_filter(exchange.result.text(), original)).decode(errors="replace")
    code = response.status if response.status >= 400 else 502
    return code, status.failure(code, message)


async def _accept(exchange: Exchange, protocol: str) -> WebSocket:
    proof = generate_accept_token(exchange.request.header("sec-websocket-key").encode("latin-1")).decode()
    await exchange.client.start(101, [*UPGRADE, ("sec-websocket-accept", proof), ("sec-websocket-protocol", protocol)])
    return websocket.to_client(exchange)


async def _refuse_over_websocket(exchange: Exchange, failure: bytes) -> None:
    """Accepts the WebSocket, only to say on it why nothing runs."""
    with contextlib.suppress(OSError, Refused):
        await _close_with_status(await _accept(exchange, V5), failure)


async def _close_with_status(client: WebSocket, last: bytes) -> None:
    """Sends a last Status and drains the input, since closing over it would reset the connection and lose that."""
    await client.send(STATUS + last)
    await client.close()
    with contextlib.suppress(OSError):
        async with asyncio.timeout(_CLOSE_SECONDS):
            while await client.receive() is not None:
                pass


class _StdinReader:
    """A reader of the client's messages, which has `upload` check standard input. A terminal has no `upload`."""

    def __init__(self, client: WebSocket, upload: UploadGuard | None) -> None:
        self.client = client
        self._upload = upload
        self._buffered: deque[bytes | None] = deque()

    async def buffer_start(self) -> None:
        """Checks the start of the input before the command runs, since `cat > file` empties the file at once."""
        clock, size = asyncio.get_running_loop().time, 0
        deadline = clock() + _BUFFER_SECONDS
        while size < _MAX_BUFFERED and clock() < deadline:
            try:
                async with asyncio.timeout(_QUIET_SECONDS):
                    message = await self.client.receive_bytes()
            except TimeoutError:
                break
            self._buffered.append(await self._checked(message))
            if message is None:
                raise ConnectionResetError("the client left")
            if message == END_OF_STDIN:
                return
            size += len(message)
        if self._upload and size < _MAX_BUFFERED:
            await self._upload.check(b"", last=True)

    async def next(self) -> bytes | None:
        """The next message, or None once the client has gone. Raises Refused."""
        return self._buffered.popleft() if self._buffered else await self._checked(await self.client.receive_bytes())

    async def _checked(self, message: bytes | None) -> bytes | None:
        if self._upload and message and (message[:1] == STDIN or message == END_OF_STDIN):
            await self._upload.check(message[1:] if message[:1] == STDIN else b"", last=message == END_OF_STDIN)
        return message


class _Command:
    def __init__(self, exchange: Exchange, permit: Permit, stdin: _StdinReader, target: WebSocket) -> None:
        self._exchange = exchange
        self._output = permit.stream
        self._input = stdin
        self._client = stdin.client
        self._target = target
        self._terminal = flag(exchange.request, "tty")
        self._has_stderr = flag(exchange.request, "stderr") and not self._terminal
        self._status = b""
        self._sent = 0

    async def run(self) -> None:
        exchange = self._exchange
        exchange.outcome = Outcome("interrupted")
        try:
            finished = await first(self._inbound(), self._outbound())
            if finished and not self._status:
                raise Refused(Code.TARGET_LOST, "the target closed the connection before the command had ended")
        except Refused as refusal:
            await _close_with_status(self._client, _refused(refusal))
            raise
        except asyncio.CancelledError:
            if exchange.session.ended.done():
                await self._say_ended(exchange.session.ended.result())
            raise
        finally:
            # On a terminal the count could give away the length of a password.
            exchange.outcome = replace(exchange.outcome, sent=None if self._terminal else self._sent)
        if finished:
            ending, code = _exit_status(self._status, exchange.session.masks.text)
            exchange.outcome = replace(exchange.outcome, result="failed" if code is None else "ok", status=code)
            if spoiled := self._output.spoiled:
                exchange.outcome = replace(exchange.outcome, result="failed", reason=spoiled)
                ending = status.failure(403, f"bastion: {spoiled}")
            exchange.end_permits()
            await _close_with_status(self._client, ending)
        await self._target.close()

    async def _say_ended(self, reason: str) -> None:
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._client.send(STATUS + status.failure(403, f"bastion: {reason}"))
                await self._client.close()

    async def _inbound(self) -> bool:
        while (message := await self._input.next()) is not None:
            self._exchange.session.touch()
            if message[:1] == STDIN:
                self._sent += len(message) - 1
                if self._terminal:
                    self._output.typed(message[1:])
                else:
                    await self._output.piped(message[1:])
            elif message == END_OF_STDIN:
                await self._output.piped(b"", last=True)
            elif message[:1] == RESIZE and self._terminal and (size := _size(message[1:])):
                self._output.resize(*size)
            # A command may end without reading its input. What it wrote must still arrive.
            with contextlib.suppress(OSError):
                await self._target.send(message)
        return False

    async def _outbound(self) -> bool:
        while (message := await self._next()) is not None:
            channel, data = message[:1], message[1:]
            if channel == STATUS:
                self._status = (self._status + data)[:_LONGEST_STATUS]
            elif channel in (STDOUT, STDERR) and not data:
                # The server says that it is ready with an empty message.
                await self._client.send(channel)
            elif channel in (STDOUT, STDERR) and (shown := await self._output.feed(data, stderr=channel == STDERR)):
                await self._client.send(channel + shown)
        await self._release(last=True)
        return True

    async def _next(self) -> bytes | None:
        """The target's next message. Meanwhile, the buffered end of the output is released when it is due."""
        # The timer does not cancel the read, so that what has already arrived comes before an overdue release.
        reading = asyncio.ensure_future(self._target.receive_bytes())
        try:
            while not (await asyncio.wait([reading], timeout=self._output.flush_timeout))[0]:
                await self._release(last=False)
            return reading.result()
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    async def _release(self, *, last: bool) -> None:
        out, err = await self._output.release(last=last)
        if out:
            await self._client.send(STDOUT + out)
        if err and self._has_stderr:
            await self._client.send(STDERR + err)


def _size(data: bytes) -> tuple[int, int] | None:
    with contextlib.suppress(ValueError, LookupError, AttributeError, RecursionError):
        size = {key.lower(): value for key, value in json.loads(data[:1024]).items()}
        if all(type(size[side]) is int and 0 < size[side] <= _LARGEST_SIDE for side in ("width", "height")):
            return size["width"], size["height"]
    return None


def _exit_status(original: bytes, mask: Callable[[str], str]) -> tuple[bytes, int | None]:
    """The Status for the client, written afresh so that its only text is masked, and the exit status if it has one."""
    message = original.decode(errors="replace")
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        given = json.loads(original)
        if given["status"] == "Success":
            return b'{"metadata":{},"status":"Success"}', 0
        message = str(given["message"])
        for cause in given["details"]["causes"]:
            if cause.get("reason") == "ExitCode":
                code = int(cause["message"])
                facts = {"status": "Failure", "message": mask(message), "reason": "NonZeroExitCode"}
                causes = [{"reason": "ExitCode", "message": str(code)}]
                return json.dumps({"metadata": {}, **facts, "details": {"causes": causes}}).encode(), code
    return status.failure(500, mask(message)), None


async def _tunnel(exchange: Exchange, client: WebSocket, target: WebSocket) -> None:
    """Copies a port-forward. Like an SSH forward, it is counted, and neither read nor recorded."""
    carried = {client: 0, target: 0}

    async def copy(source: WebSocket, sink: WebSocket) -> WebSocket:
        while (message := await source.receive()) is not None:
            exchange.session.touch()
            carried[source] += len(message.data)
            await sink.send(message.data, is_text=message.is_text)
        return source

    try:
        ended = await first(copy(client, target), copy(target, client))
        code, _ = ended.ending
        # kubectl has no way to end a port-forward other than to vanish.
        lost = ended is target and ended.vanished
        exchange.outcome = Outcome("failed", reason=websocket.VANISHED) if lost else Outcome("ok")
    finally:
        exchange.outcome = replace(exchange.outcome, sent=carried[client], received=carried[target])
    await target.close(code)
    await client.close(code)
