"""asciicast v2: a JSON header on the first line, then one `[seconds, code, data]` a line.

The codes are `o` (output), `r` (resize, as `80x24`), `m` (marker) and `i` (lines of a script that was read from
standard input). Keystrokes are never written. A paste too tall for its shell to echo is kept, masked, as a marker.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import BinaryIO

import orjson

from recordings.sanitise import UNSAFE, printable
from recordings.storage import Digest, RecordingSink

# JSON takes at most six bytes a character, so even a header with three full texts fits in a line.
MAX_TEXT = 128 * 1024
MAX_LINE = 4 * 1024 * 1024
MAX_SECONDS = 1e10
# This comes before each line of a script, where it is shown among output.
SCRIPT_PROMPT = "> "

_UNSAFE = re.compile(f"[{UNSAFE}]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class BadCast(ValueError):
    """An error for a stream that is not asciicast v2. Its message names the line and quotes nothing from it."""


class EmptyCast(BadCast):
    """An error for a recording that was cut before its header was whole."""


@dataclass(frozen=True)
class CastHeader:
    """The first line of a cast."""

    width: int
    height: int
    timestamp: int
    term: str | None = None
    command: str | None = None
    title: str | None = None
    # The ids of the rules that alert on this terminal's commands. The key is our own, and is left out when played.
    alerts: tuple[str, ...] = ()


@dataclass(frozen=True)
class CastEvent:
    """Any later line of a cast."""

    time: float
    code: str
    data: str


class CastWriter:
    """A writer of one cast, which owns its sink. Each call has reached the sink when it returns, or raises OSError."""

    def __init__(self, sink: RecordingSink, header: CastHeader, *, terminal: bool) -> None:
        self._sink = sink
        self._terminal = terminal
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._after_cr = False
        self._time = 0.0
        try:
            sink.write(_header_line(header))
        except OSError:
            with suppress(OSError):
                sink.close()
            raise

    def output(self, seconds: float, data: bytes) -> None:
        if data and not self._terminal:
            data = self._with_crlf(data)
        text = self._decoder.decode(data)
        for start in range(0, len(text), MAX_TEXT):
            self._write(seconds, "o", text[start : start + MAX_TEXT])

    def script(self, seconds: float, text: str) -> None:
        for start in range(0, len(text), MAX_TEXT):
            self._write(seconds, "i", text[start : start + MAX_TEXT])

    def resize(self, seconds: float, width: int, height: int) -> None:
        # In SSH a zero means "unknown", and players cannot draw it.
        if width > 0 and height > 0:
            self._write(seconds, "r", f"{width}x{height}")

    def marker(self, seconds: float, label: str) -> None:
        self._write(seconds, "m", _storable(label))

    def close(self) -> Digest:
        """Blocks, as `RecordingSink.close` does."""
        # The digest matters more than the replacement mark for half a character.
        with suppress(OSError):
            if rest := self._decoder.decode(b"", final=True):
                self._write(self._time, "o", rest)
        return self._sink.close()

    def _with_crlf(self, data: bytes) -> bytes:
        completes_pair = self._after_cr and data.startswith(b"\n")
        self._after_cr = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n")
        data = data.replace(b"\n", b"\r\n")
        return data[1:] if completes_pair else data

    def _write(self, seconds: float, code: str, data: str) -> None:
        self._time = max(self._time, seconds)
        self._sink.write(_event_line(self._time, code, data))


def read(stream: BinaryIO) -> tuple[CastHeader, Iterator[CastEvent]]:
    """Events are read as they are asked for, so the stream must stay open, and BadCast may come late."""
    lines = _values(stream)
    for _, first in lines:
        return _header(first), (_event(number, value) for number, value in lines)
    raise EmptyCast("line 1: the recording ends before its header does")


class CastTail:
    """A reader of a cast that is still being written."""

    def __init__(self, stream: BinaryIO) -> None:
        self.header: CastHeader | None = None
        self._stream = stream
        self._partial = b""
        self._number = 0

    def events(self) -> Iterator[CastEvent]:
        """Yields the events added since the last call. Raises ValueError if the recording is damaged."""
        while (line := self._partial + self._stream.readline(MAX_LINE)).endswith(b"\n"):
            self._partial, self._number = b"", self._number + 1
            if self.header:
                yield _event(self._number, orjson.loads(line))
            else:
                self.header = _header(orjson.loads(line))
        if len(line) > MAX_LINE:
            raise BadCast(f"line {self._number + 1}: longer than {MAX_LINE} bytes")
        self._partial = line


def join(casts: Sequence[Callable[[], BinaryIO]]) -> tuple[CastHeader, Iterator[CastEvent]]:
    """Reads several recordings as one. Each is opened when its turn comes, and closed after it."""
    for cast in casts:
        with cast() as stream, suppress(EmptyCast):
            first, _ = read(stream)
            return (first if len(casts) == 1 else replace(first, command=None)), _joined(first, casts)
    raise EmptyCast("line 1: nothing was recorded")


def dump(header: CastHeader, events: Iterable[CastEvent]) -> Iterator[bytes]:
    """The lines of a cast, with everything that a terminal would act on written as a JSON escape."""
    yield _escaped(_header_line(replace(header, alerts=())))
    for event in events:
        yield _escaped(_event_line(event.time, event.code, event.data))


def script_lines(data: str) -> list[str]:
    """Returns the lines of an `i` event, safe to print."""
    return [printable(line.removesuffix("\r").replace("\t", " ")) for line in data.removesuffix("\n").split("\n")]


def _joined(first: CastHeader, casts: Sequence[Callable[[], BinaryIO]]) -> Iterator[CastEvent]:
    size, now, mid_line = f"{first.width}x{first.height}", 0.0, False
    for cast in casts:
        with cast() as stream, suppress(EmptyCast):
            header, events = read(stream)
            start = now
            if (own_size := f"{header.width}x{header.height}") != size:
                size = own_size
                yield CastEvent(now, "r", size)
            if mid_line:
                mid_line = False
                yield CastEvent(now, "o", "\r\n")
            if header.command:
                yield CastEvent(now, "o", f"$ {printable(header.command)}\r\n")
            for event in events:
                now = max(now, round(start + event.time, 6))
                if event.code == "r":
                    size = event.data
                elif event.code == "o" and event.data:
                    mid_line = not event.data.endswith("\n")
                elif event.code == "i":
                    # Players do not draw input.
                    shown = "".join(f"{SCRIPT_PROMPT}{line}\r\n" for line in script_lines(event.data))
                    yield CastEvent(now, "o", "\r\n" * mid_line + shown)
                    mid_line = False
                yield CastEvent(now, event.code, event.data)


def _storable(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "…")


def _header_line(header: CastHeader) -> bytes:
    fields: dict[str, object] = {
        "version": 2,
        "width": header.width or 80,
        "height": header.height or 24,
        "timestamp": header.timestamp,
    }
    if header.term is not None:
        fields["env"] = {"TERM": _storable(header.term)}
    if header.command is not None:
        fields["command"] = _storable(header.command)
    if header.title is not None:
        fields["title"] = _storable(header.title)
    if header.alerts:
        fields["alerts"] = header.alerts
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def _event_line(seconds: float, code: str, data: str) -> bytes:
    return orjson.dumps((round(seconds, 6), code, data), option=orjson.OPT_APPEND_NEWLINE)


def _escaped(line: bytes) -> bytes:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line.decode()).encode()


def _values(stream: BinaryIO) -> Iterator[tuple[int, object]]:
    for number in count(1):
        line = stream.readline(MAX_LINE + 1)
        if len(line) > MAX_LINE:
            raise BadCast(f"line {number}: longer than {MAX_LINE} bytes")
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError:
            if not line.endswith(b"\n"):
                return
            raise BadCast(f"line {number}: not JSON") from None
        yield number, value
        # In a file that is still growing, the rest of this line must not pass for the next.
        if not line.endswith(b"\n"):
            return


def _header(value: object) -> CastHeader:
    if isinstance(value, dict) and value.get("version") == 2:
        env = value.get("env")
        term = env.get("TERM") if isinstance(env, dict) else None
        texts = (term, value.get("command"), value.get("title"))
        match value.get("width"), value.get("height"), value.get("timestamp", 0):
            case int(width), int(height), int(start) if all(isinstance(text, str | None) for text in texts):
                alerts = tuple(map(str, value["alerts"])) if isinstance(value.get("alerts"), list) else ()
                return replace(CastHeader(width, height, start, *texts), alerts=alerts)
    raise BadCast("line 1: not an asciicast v2 header")


def _event(number: int, value: object) -> CastEvent:
    match value:
        case [int(seconds) | float(seconds), str(code), str(data)] if 0 <= seconds <= MAX_SECONDS:
            return CastEvent(float(seconds), code, data)
    raise BadCast(f"line {number}: not an event of the form [seconds, code, data]")
