"""A session's connections to its target, and the replies that come over them."""

import asyncio
import contextlib
import ssl
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

import h11

from protocols.contract import Code, Refused, Session, Upstream
from protocols.http import codings, wire
from protocols.http.model import Headers, Request, header, settings_of, without
from protocols.transport.streams import SocketStream
from protocols.transport.tasks import Tasks

HANDSHAKE_SECONDS = 10
# A connection keeps the credential that it was dialled with, so it is not used again for ever.
_REUSE_SECONDS = 60
_SHORTEST_SECRET = 12

More = Callable[[], Awaitable[bytes]]


@dataclass(frozen=True)
class HttpCredential:
    tls: ssl.SSLContext | None
    user: str
    groups: tuple[str, ...]
    headers: Headers = field(repr=False)


class Link(wire.Peer):
    def __init__(self, socket: SocketStream, credential: HttpCredential) -> None:
        super().__init__(socket, h11.CLIENT)
        self.socket = socket
        self.credential = credential
        self.opened = asyncio.get_running_loop().time()
        self.sending = Tasks()
        # What went wrong in reading the request from the client.
        self.failure: Exception | None = None

    async def _receive(self) -> bytes:
        """An answer with neither a length nor chunks ends with its connection, so only an orderly close may end it."""
        if not (data := await self.socket.read()) and self.socket.cut:
            raise h11.RemoteProtocolError("the connection was cut")
        return data

    async def send_request(self, head: h11.Request, request: Request, more: More) -> None:
        with contextlib.suppress(OSError, h11.LocalProtocolError):
            await self.send(head, h11.Data(request.body), *[h11.EndOfMessage()] * request.whole)
            while not request.whole:
                try:
                    data = await more()
                except Refused as refusal:
                    # The target must see that the request was cut off.
                    self.failure = refusal
                    self.socket.close()
                    return
                await self.send(h11.Data(data) if data else h11.EndOfMessage())
                if not data:
                    return


async def connect(place: Upstream) -> Link:
    credential = place.credential
    assert isinstance(credential, HttpCredential)
    stream = await SocketStream.over(place.socket)
    try:
        if credential.tls:
            await asyncio.wait_for(stream.start_tls(credential.tls, place.host, watched=True), HANDSHAKE_SECONDS)
    except BaseException as error:
        stream.close()
        if isinstance(error, ssl.SSLCertVerificationError):
            why = f"the target's TLS certificate cannot be verified: {error.verify_message}"
            raise Refused(Code.TLS, why) from None
        if isinstance(error, OSError):
            raise Refused(Code.TLS, f"TLS with the target failed: {str(error) or 'no answer'}") from None
        raise
    return Link(stream, credential)


class Reply:
    def __init__(self, link: Link, head: h11.Response | h11.InformationalResponse, method: str) -> None:
        self.link = link
        self.status = head.status_code
        self._secrets = _secrets(link.credential)
        self.headers = [
            (name, self.scrub(value.encode("latin-1")).decode("latin-1")) for name, value in wire.decoded(head.headers)
        ]
        self.has_body = method != "HEAD" and self.status not in (101, 204, 304)
        self.media = self.header("content-type").partition(";")[0].strip().lower()
        self.coding = self.header("content-encoding").strip().lower().replace("identity", "")
        self._ended = False
        self._inflater = codings.Inflater() if self.coding in codings.KNOWN else None
        self._held = self._ahead = b""

    def header(self, name: str) -> str:
        return header(self.headers, name)

    async def raw(self) -> bytes:
        """More of the body as it was sent, or none at its end."""
        try:
            while not self._ended:
                event = await self.link.next()
                self._ended = not isinstance(event, h11.Data)
                if not self._ended and event.data:
                    return bytes(event.data)
        except h11.RemoteProtocolError:
            raise self.link.failure or Refused(Code.TARGET_LOST, "the target's answer was cut off") from None
        return b""

    async def read(self, flush_timeout: float | None = None) -> bytes | None:
        """More of the body, decompressed; no bytes at its end; None after `flush_timeout` of silence."""
        if self._ahead:
            data, self._ahead = self._ahead, b""
            return data
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(flush_timeout):
                while data := await self._decoded():
                    if data := self._unless_secret(data):
                        return data
            data, self._held = self._held, b""
            return data
        return None

    async def peek(self, size: int, flush_timeout: float | None = None) -> tuple[bytes, bool]:
        """Up to about `size` bytes that `read` will give again, and whether they are all that there is."""
        ahead, piece = bytearray(), None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(flush_timeout):
                while len(ahead) <= size and (piece := await self.read()):
                    ahead += piece
        self._ahead = bytes(ahead)
        return self._ahead, piece == b""

    def drop_peeked(self) -> None:
        self._ahead = b""

    async def whole(self, limit: int) -> bytes:
        if not (await self.peek(limit))[1]:
            raise Refused(Code.TOO_LARGE, f"the target's answer is larger than the limit of {limit} bytes")
        return await self.read() or b""

    async def _decoded(self) -> bytes:
        if self._inflater is None:
            return await self.raw()
        await asyncio.sleep(0)
        while not (data := self._inflater.some()) and (sent := await self.raw()):
            self._inflater.feed(sent)
        if not (data or self._inflater.complete):
            raise Refused(Code.TARGET_LOST, "the target's compressed answer was cut off")
        return data

    def scrub(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, b"*" * len(secret))
        return data

    def _unless_secret(self, data: bytes) -> bytes:
        """Some endpoints echo a request's headers. An end that could start our credential waits for what follows."""
        data, cut = self.scrub(self._held + data), len(self._held) + len(data)
        for secret in self._secrets:
            at = max(len(data) - len(secret), -1)
            while (at := data.find(secret[:1], at + 1)) >= 0 and not secret.startswith(data[at:]):
                pass
            cut = min(cut, at) if at >= 0 else cut
        self._held = data[cut:]
        return data[:cut]


def _secrets(credential: HttpCredential) -> list[bytes]:
    words = ("auth", "key", "token", "secret", "cookie")
    values = (value.rpartition(" ")[2] for name, value in credential.headers if any(word in name for word in words))
    forms = ((v, v.replace("/", "\\/"), quote(v, safe="")) for v in values if len(v) >= _SHORTEST_SECRET)
    return sorted({form.encode() for each in forms for form in each})


class Pool:
    def __init__(self, session: Session, identity_headers: Callable[[HttpCredential], Headers]) -> None:
        self._session = session
        self._identity_headers = identity_headers
        self._url = urlsplit(settings_of(session).url)
        self._idle: list[Link] = []
        self._busy: set[Link] = set()

    async def send(self, request: Request, more: More) -> Reply:
        """The request goes as it is given. Every reply must be given back to `release`."""
        while True:
            link, used = await self._link()
            try:
                return await self._send(link, request, more)
            except (h11.RemoteProtocolError, OSError) as error:
                await self.release(link)
                if link.failure:
                    raise link.failure from None
                # The target may have closed an idle connection just as we used it. Only a read is tried again.
                if not (used and request.whole and request.method in ("GET", "HEAD")):
                    why = "it is not valid HTTP" if link.state.trailing_data[0] else "the connection was closed"
                    raise self._session.refuse(Code.TARGET_LOST, f"the target gave no usable answer: {why}") from error
            except BaseException:
                await self.release(link)
                raise

    async def _link(self) -> tuple[Link, bool]:
        while self._idle:
            link = self._idle.pop()
            if link.socket.quiet and asyncio.get_running_loop().time() - link.opened < _REUSE_SECONDS:
                self._busy.add(link)
                return link, True
            link.socket.close()
        place = await self._session.dial()
        try:
            self._busy.add(link := await connect(place))
        except Refused as refusal:
            raise self._session.refuse(refusal.code, str(refusal)) from None
        return link, False

    async def _send(self, link: Link, request: Request, more: More) -> Reply:
        own = [*link.credential.headers, *self._identity_headers(link.credential)]
        names = {name for name, _ in own}
        headers = [("host", self._url.netloc), ("accept-encoding", "identity"), *own]
        headers += [(name, value) for name, value in request.headers if name.replace("_", "-") not in names]
        if request.whole and (request.body or request.method in ("POST", "PUT", "PATCH")):
            headers = [*without(headers, "content-length"), ("content-length", str(len(request.body)))]
        elif not request.whole and not request.header("content-length"):
            headers.append(("transfer-encoding", "chunked"))
        base = self._url.path.rstrip("/")
        target = (self._url.path or "/" if request.path == "/" else base + request.path) + "?" * bool(request.query)
        try:
            head = h11.Request(method=request.method, target=target + request.query, headers=wire.encoded(headers))
        except h11.LocalProtocolError:
            raise Refused(Code.MALFORMED, "the request cannot be written as HTTP") from None
        # The target may answer before it has read all of it.
        link.sending.start(link.send_request(head, request, more))
        while isinstance(event := await link.next(), h11.InformationalResponse) and event.status_code != 101:
            pass
        if not isinstance(event, h11.Response | h11.InformationalResponse):
            raise ConnectionResetError
        return Reply(link, event, request.method)

    async def release(self, link: Link) -> None:
        self._busy.discard(link)
        if not link.sending and link.again() and not link.state.trailing_data[0] and len(self._idle) < 4:
            self._idle.append(link)
        else:
            link.socket.close()
            await link.sending.cancel()

    async def close(self) -> None:
        for link in (*self._idle, *self._busy):
            link.socket.close()
            await link.sending.cancel()
