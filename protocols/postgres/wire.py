"""PostgreSQL's frontend/backend protocol, version 3. A message is kept whole, with its type and length."""

import struct
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from protocols.contract import Malformed
from protocols.database.joined_rows import DataRows
from protocols.postgres import framing
from protocols.transport.fields import FieldReader, TooLarge
from protocols.transport.large import SLICE, PartialMessage

SSL_REQUEST, GSS_REQUEST, CANCEL_REQUEST = 80877103, 80877104, 80877102
VERSION = 3 << 16
# The server's own limit on a start-up packet is 10,000 bytes. A password may be an OIDC token, which is longer.
MAX_STARTUP = 10_000
MAX_PASSWORD = 65_535

Cell = bytes | None
_INT, _SHORT = struct.Struct(">i"), struct.Struct(">H")


def message(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return kind + _INT.pack(len(body) + 4) + body


def packet(code: int, body: bytes = b"") -> bytes:
    """Builds the first message of a connection, which has no type."""
    return message(b"", code.to_bytes(4), body)


SYNC, FLUSH, TERMINATE = message(b"S"), message(b"H"), message(b"X")


class Framer:
    """An incremental splitter of bytes into messages."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        # What has come of a header, or everything from a bad one on.
        self.rest = b""
        self._partial: PartialMessage | None = None

    def feed(self, data: bytes) -> list[bytes]:
        """Returns the messages that are complete. Those before a bad one come first, and the next call raises."""
        messages: list[bytes] = []
        if partial := self._partial:
            data = partial.add(data)
            if partial.missing:
                return messages
            self._partial = None
            messages.append(partial.whole())
        if data := self.rest + data:
            self.rest = rest = data[framing.cut(data, self.limit + 4, messages) :]
            if len(rest) < 5:
                return messages
            if 4 <= (size := _INT.unpack_from(rest, 1)[0]) <= self.limit + 4:
                self._partial = PartialMessage(size + 1)
                self.rest = self._partial.add(rest)
            elif size < 4 and not messages:
                raise Malformed(f"a message claims a length of {size}")
            elif not messages:
                raise TooLarge(f"a message of {size - 4} bytes is over the limit of {self.limit} (max_message)")
        return messages

    def feed_rows(self, data: bytes) -> tuple[Sequence[bytes], list[bytes]]:
        """As `feed`, but the DataRow messages that come first are returned apart, and still joined."""
        if self._partial and self._partial.size > SLICE:
            return (), self.feed(data)
        data, self._partial = (self._partial.whole() if self._partial else self.rest) + data, None
        end, count = framing.measure_rows(data, self.limit + 4)
        self.rest = b""
        try:
            return DataRows(data[:end], count), self.feed(data[end:])
        except Malformed:
            if not count:
                raise
            return DataRows(data[:end], count), []


class MessageStream:
    """A reader of whole messages from a stream of bytes."""

    def __init__(self, read: Callable[[], Awaitable[bytes]], limit: int) -> None:
        self.framer = Framer(limit)
        self.ready: deque[bytes] = deque()
        self._read = read

    async def fill(self) -> None:
        """Raises EOFError if the stream ends first."""
        if self.framer.rest and not self.ready:
            self.ready.extend(self.framer.feed(b""))
        while not self.ready:
            if not (data := await self._read()):
                raise EOFError
            self.ready.extend(self.framer.feed(data))

    async def read_rows(self) -> Sequence[bytes]:
        """Reads on once, and returns the rows that come before any other message. Call it only if none is ready."""
        if len(self.framer.rest) >= 5:
            # It is a bad header, for which this raises.
            self.framer.feed(b"")
        if not (data := await self._read()):
            raise EOFError
        rows, others = self.framer.feed_rows(data)
        self.ready.extend(others)
        return rows

    async def next(self) -> bytes:
        if not self.ready:
            await self.fill()
        return self.ready.popleft()

    def alike(self) -> list[bytes]:
        """Takes the next message that is ready, and those of its type that directly follow it."""
        ready = self.ready
        batch = framing.leading(ready, ready[0][0])
        if len(batch) < len(ready):
            return [ready.popleft() for _ in batch]
        ready.clear()
        return batch


class BodyReader(FieldReader):
    """A reader of one message's fields, which starts after its type and length."""

    byte_order, unit = "big", "message"

    def __init__(self, data: bytes, position: int = 5) -> None:
        self._data = data
        self.position = position

    def string(self) -> bytes:
        return self.take(self._data.find(b"\0", self.position) + 1 - self.position or -1)[:-1]

    def cell(self) -> Cell:
        size = _INT.unpack(self.take(4))[0]
        return None if size == -1 else self.take(size)

    def pairs(self) -> dict[bytes, bytes]:
        found = {}
        while name := self.string():
            found[name] = self.string()
        return found

    def end(self) -> None:
        if self.position != len(self._data):
            raise Malformed("a message goes on after its last field")


def parse(name: bytes, sql: bytes) -> bytes:
    return b"P%b%b\0%b\0\0\0" % (_INT.pack(len(name) + len(sql) + 8), name, sql)


@lru_cache(256)
def bind(portal: bytes, statement: bytes, values: tuple[Cell, ...] = ()) -> bytes:
    """Builds a Bind whose parameters and results are in text."""
    cells = (_INT.pack(-1) if value is None else _INT.pack(len(value)) + value for value in values)
    return message(b"B", portal, b"\0", statement, b"\0", bytes(2), len(values).to_bytes(2), *cells, bytes(2))


def close(kind: bytes, name: bytes) -> bytes:
    return message(b"C", kind, name, b"\0")


@lru_cache(256)
def execute(name: bytes) -> bytes:
    return message(b"E", name, b"\0", bytes(4))


@dataclass(frozen=True)
class Bind:
    """A Bind message. Each parameter comes with whether it is in binary."""

    portal: bytes
    statement: bytes
    parameters: tuple[tuple[Cell, bool], ...]


BARE_BIND = bind(b"", b"")
_UNNAMED = Bind(b"", b"", ())


def read_parse(data: bytes) -> tuple[bytes, bytes, tuple[int, ...]]:
    """The statement's name, its text, and the types of its parameters."""
    try:
        middle = data.index(0, 5)
        end = data.index(0, middle + 1)
        (count,) = _SHORT.unpack_from(data, end + 1)
        return data[5:middle], data[middle + 1 : end], struct.unpack_from(f">{count}I", data, end + 3)
    except (ValueError, struct.error):
        raise Malformed("a message ends too soon") from None


def read_bind(data: bytes) -> Bind:
    if data == BARE_BIND:
        return _UNNAMED
    try:
        middle = data.index(0, 5)
        at = data.index(0, middle + 1) + 1
        portal, statement = data[5:middle], data[middle + 1 : at - 1]
        (count,) = _SHORT.unpack_from(data, at)
        formats = struct.unpack_from(f">{count}H", data, at + 2) or (0,)
        at += 2 + 2 * count
        (count,) = _SHORT.unpack_from(data, at)
        at, parameters = at + 2, []
        for binary in formats if len(formats) == count else formats[:1] * count:
            (size,) = _INT.unpack_from(data, at)
            start, at = at + 4, at + 4 + max(size, 0)
            if size < -1 or at > len(data):
                raise ValueError
            parameters.append((None if size < 0 else data[start:at], binary != 0))
    except (ValueError, struct.error):
        raise Malformed("a message ends too soon") from None
    return Bind(portal, statement, tuple(parameters))


@dataclass(frozen=True)
class FieldDescription:
    """One column of a RowDescription message."""

    name: str
    type: int
    binary: bool


def read_description(data: bytes) -> list[FieldDescription]:
    body, fields = BodyReader(data), []
    for _ in range(body.number(2)):
        name = body.string().decode(errors="replace")
        _, _, kind, _, _, binary = struct.unpack(">IhIhih", body.take(18))
        fields.append(FieldDescription(name, kind, bool(binary)))
    return fields


def read_row(data: bytes) -> list[str | None]:
    """Reads a row of one of the bastion's own queries."""
    columns = framing.read_columns([data], int.from_bytes(data[5:7]))
    return [cell if cell is None else cell.decode(errors="replace") for (cell,) in columns]


def read_report(data: bytes) -> dict[bytes, str]:
    """The fields of an error or a notice."""
    body, fields = BodyReader(data), {}
    while field := body.string():
        fields[field[:1]] = field[1:].decode(errors="surrogateescape")
    return fields


def report(kind: bytes, fields: Mapping[bytes, str]) -> bytes:
    parts = (code + text.replace("\0", " ").encode(errors="surrogateescape") + b"\0" for code, text in fields.items())
    return message(kind, *parts, b"\0")


def error(state: str, text: str, severity: str = "ERROR") -> bytes:
    """Builds one of the bastion's own errors or notices."""
    kind = b"E" if severity in ("ERROR", "FATAL") else b"N"
    return report(kind, {b"S": severity, b"V": severity, b"C": state, b"M": f"bastion: {text}"})
