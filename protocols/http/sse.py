"""Server-sent events (HTML, section 9.2), with no I/O."""

import re
from dataclasses import dataclass

from protocols.contract import Code, Refused

EVENT_STREAM = "text/event-stream"
# About what a line takes in memory, however short.
_LINE_COST = 48
_LINE_END = re.compile(rb"\r\n|\n|\r")


@dataclass(frozen=True)
class SseEvent:
    """One server-sent event."""

    # The data is None in an event that has only comments or an id.
    data: bytes | None
    # Its other lines, such as b"event: ping".
    lines: tuple[bytes, ...] = ()

    @property
    def name(self) -> str:
        names = [line[6:].strip() for line in self.lines if line.startswith(b"event:")]
        return names[-1].decode(errors="replace") if names else "message"

    def __bytes__(self) -> bytes:
        data = [] if self.data is None else [b"data: " + line for line in _LINE_END.split(self.data)]
        return b"\n".join([*self.lines, *data, b"\n"])


class SseParser:
    """An incremental parser of server-sent events, with a limit on the size of each."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._lines: list[bytes] = []
        self._size = 0
        self._after_cr = self._blank = False

    def feed(self, data: bytes) -> list[SseEvent]:
        """As in a browser, an event that the stream never ends is dropped."""
        data, self._after_cr = data.removeprefix(b"\n") if self._after_cr else data, data.endswith(b"\r")
        events = []
        for number, piece in enumerate(_LINE_END.split(data)):
            if number and self._line:
                self._lines.append(bytes(self._line).removeprefix(b"\xef\xbb\xbf"))
                self._line.clear()
            # A comment keeps a connection alive, so it does not wait for a blank line.
            if number and self._lines and (self._blank or all(line[:1] == b":" for line in self._lines[:2])):
                events.append(self._take())
            self._blank = not (piece or self._line)
            self._line += piece
            self._size += len(piece) + _LINE_COST * bool(number)
            if self._size > self._limit:
                raise Refused(Code.TOO_LARGE, f"an event is larger than the limit of {self._limit} bytes")
        return events

    def _take(self) -> SseEvent:
        lines, self._lines, self._size = self._lines, [], 0
        data = [line[5:].removeprefix(b" ") for line in lines if _is_data(line)]
        return SseEvent(b"\n".join(data) if data else None, tuple(line for line in lines if not _is_data(line)))


def _is_data(line: bytes) -> bool:
    return line[:5] in (b"data", b"data:")
