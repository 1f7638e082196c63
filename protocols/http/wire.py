"""h11 over a stream. Each message is parsed and written afresh, so the two sides cannot frame one differently."""

from collections.abc import Iterable
from typing import Any

import h11

from protocols.contract import Stream
from protocols.http.model import Headers
from protocols.transport.large import SlicedWriter
from protocols.transport.pacing import Pacer

MAX_HEAD = 64 * 1024
_AMBIGUOUS = "the body's length is ambiguous: it has Transfer-Encoding, and a length or HTTP/1.0"


class H11Connection:
    """An HTTP/1.1 connection over a stream, in the role of client or server."""

    def __init__(self, stream: Stream, role: Any) -> None:
        self.stream = stream
        self.state = h11.Connection(role, max_incomplete_event_size=MAX_HEAD)
        self._writer = SlicedWriter()
        self._pacer = Pacer()

    async def next(self) -> Any:
        """The next event. Raises h11.RemoteProtocolError. Nothing is lost if it is cancelled."""
        # One read may bring thousands of tiny chunks, or of requests.
        if self._pacer.is_due():
            await self._pacer.pause()
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self._receive())
            self._pacer.restart()
        if isinstance(event, h11.Request | h11.Response | h11.InformationalResponse):
            _check(event)
        return event

    async def _receive(self) -> bytes:
        return await self.stream.read()

    async def send(self, *events: Any) -> None:
        parts = [part for event in events for part in self.state.send_with_data_passthrough(event) or ()]
        await self._writer.write(self.stream, parts)

    def detach(self) -> tuple[Stream, bytes]:
        return self.stream, self.state.trailing_data[0]

    def next_cycle(self) -> bool:
        """Starts the next exchange on the connection, and returns whether there can be one."""
        if done := self.state.our_state is h11.DONE and self.state.their_state is h11.DONE:
            self.state.start_next_cycle()
        return done


def _check(head: Any) -> None:
    if sum(len(name) + len(value) + 4 for name, value in head.headers) + len(getattr(head, "target", b"")) > MAX_HEAD:
        raise h11.RemoteProtocolError(f"the headers are larger than {MAX_HEAD >> 10} KB", 431)
    names = {name for name, _ in head.headers}
    if b"transfer-encoding" in names and (b"content-length" in names or head.http_version == b"1.0"):
        raise h11.RemoteProtocolError(_AMBIGUOUS)


def decoded(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


def encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1", errors="replace")) for name, value in headers]
