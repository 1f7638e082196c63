"""Packets, and the messages that the client's and the target's connections share."""

import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

from protocols.contract import Malformed, Stream
from protocols.database.joined_rows import Packets
from protocols.mysql import framing
from protocols.mysql.framing import FULL
from protocols.mysql.framing import length as length
from protocols.transport import large
from protocols.transport.fields import FieldReader, TooLarge
from protocols.transport.pacing import in_thread

# Capabilities.
LONG_PASSWORD, FOUND_ROWS, LONG_FLAG, WITH_DATABASE = 1, 2, 4, 8
LOCAL_FILES, IGNORE_SPACE, PROTOCOL_41, INTERACTIVE, TLS = 1 << 7, 1 << 8, 1 << 9, 1 << 10, 1 << 11
TRANSACTIONS, SECURE_CONNECTION, MULTI_STATEMENTS, MULTI_RESULTS = 1 << 13, 1 << 15, 1 << 16, 1 << 17
PS_MULTI_RESULTS, PLUGIN_AUTH, ATTRIBUTES, LONG_AUTH = 1 << 18, 1 << 19, 1 << 20, 1 << 21
BASIC = LONG_PASSWORD | LONG_FLAG | PROTOCOL_41 | TRANSACTIONS | SECURE_CONNECTION | PLUGIN_AUTH | LONG_AUTH
# These go on to the target as the client chose them. None changes how a packet is laid out.
CHOSEN = FOUND_ROWS | LOCAL_FILES | IGNORE_SPACE | INTERACTIVE | MULTI_RESULTS | PS_MULTI_RESULTS
# Status.
IN_TRANSACTION, AUTOCOMMIT, MORE_RESULTS, CURSOR_EXISTS, LAST_ROW_SENT = 1, 2, 8, 0x40, 0x80
READ_ONLY = 0x2000
# These flags say that no good index was used, that none was, and that the query was slow.
OF_THE_PLAN = 0x10 | 0x20 | 0x800

UTF8MB4 = 45
SHA2 = b"caching_sha2_password"
_HEADER = struct.Struct("<I").pack


class PacketStream:
    """A stream of whole messages. It joins and splits those of 16 MB or more, and numbers what it sends."""

    # A server that is hanging up says why at any point.
    may_hang_up = False

    def __init__(self, stream: Stream, limit: int) -> None:
        self.stream = stream
        self.limit = limit
        # The sequence number of the next packet, in either direction. A command starts from 0.
        self.number = 0
        # What has come of a header, and the number and the start of a packet that is not whole yet.
        self._unread = b""
        self._partial: tuple[int, large.PartialMessage] | None = None
        self._packets: deque[tuple[int, bytes]] = deque()
        self._outgoing: list[bytes] = []
        self._writer = large.SlicedWriter()

    @property
    def ready(self) -> bool:
        return bool(self._packets)

    async def read(self) -> bytes:
        """Raises EOFError if the stream ends first."""
        packets = self._packets
        if packets and packets[0][0] == self.number and FULL > len(packets[0][1]) <= self.limit:
            self.number = (self.number + 1) % 256
            return packets.popleft()[1]
        parts, size = [], 0
        while True:
            while not self._packets:
                self._check_partial(size)
                if not (data := await self.stream.read()):
                    raise EOFError
                self._cut(data)
            number, payload = self._packets.popleft()
            expected, self.number = self.number, (number + 1) % 256
            if number != expected and not (self.may_hang_up and is_error(payload)):
                raise Malformed(f"packet number {number} came where {expected} was due")
            parts.append(payload)
            size += len(payload)
            if size > self.limit:
                raise self._too_large()
            if len(payload) < FULL:
                return await in_thread(b"".join, parts) if len(parts) > 1 else payload

    async def read_many(self, count: int) -> list[bytes]:
        """Reads this many messages, such as the definitions of a result's columns."""
        packets, limit, taken = self._packets, min(self.limit, FULL - 1), []
        for _ in range(count):
            if packets and packets[0][0] == self.number and len(packets[0][1]) <= limit:
                self.number = (self.number + 1) % 256
                taken.append(packets.popleft()[1])
            else:
                taken.append(await self.read())
        return taken

    def ready_rows(self) -> list[bytes]:
        """Takes the rows that have come, up to a packet that `read` must look at."""
        rows = framing.take_rows(self._packets, self.number, min(self.limit, FULL - 1))
        self.number = (self.number + len(rows)) % 256
        return rows

    async def read_rows(self) -> Sequence[bytes]:
        """Reads on once, if nothing is ready, and returns the rows that this brings, which may be none."""
        if self._packets or (self._partial and self._partial[1].size > min(self.limit, large.SLICE)):
            return ()
        if not (data := await self.stream.read()):
            raise EOFError
        begun = self._unread
        if self._partial:
            number, partial = self._partial
            begun = (partial.size | number << 24).to_bytes(4, "little") + partial.whole()
        data, self._unread, self._partial = begun + data, b"", None
        end, count = framing.measure_rows(data, self.number, min(self.limit, FULL - 1))
        self.number = (self.number + count) % 256
        self._cut(data[end:])
        return Packets(data[:end], count)

    def _cut(self, data: bytes) -> None:
        if self._partial:
            number, partial = self._partial
            data = partial.add(data)
            if partial.missing:
                return
            self._partial = None
            self._packets.append((number, partial.whole()))
        data = self._unread + data
        self._unread = rest = data[framing.cut(data, self._packets) :]
        if len(rest) >= 4:
            self._partial = rest[3], large.PartialMessage(int.from_bytes(rest[:3], "little"))
            self._unread = self._partial[1].add(rest[4:])

    def _check_partial(self, before: int) -> None:
        """Refuses a message as soon as a header shows it to be too large. `before` is what has come of it."""
        if self._partial and before + self._partial[1].size > self.limit:
            self.number = (self._partial[0] + 1) % 256
            raise self._too_large()

    def _too_large(self) -> TooLarge:
        return TooLarge(f"a packet is larger than the limit of {self.limit} bytes")

    def send(self, payload: bytes) -> None:
        for part in (payload,) if len(payload) < FULL else _full_packets(payload):
            self._outgoing += (_HEADER(len(part) | self.number << 24), part)
            self.number = (self.number + 1) % 256

    def send_rows(self, rows: Sequence[bytes]) -> None:
        if type(rows) is Packets:
            self.number = framing.renumber(packets := bytearray(rows.data), self.number)
            self._outgoing.append(cast(bytes, packets))
        elif sum(map(len, rows)) > large.LARGE:
            for row in rows:
                self.send(row)
        else:
            self._outgoing.append(framing.numbered(rows, self.number))
            self.number = (self.number + len(rows)) % 256

    async def flush(self, *payloads: bytes) -> None:
        for payload in payloads:
            self.send(payload)
        parts, self._outgoing = self._outgoing, []
        await self._writer.write(self.stream, parts)

    async def command(self, payload: bytes) -> None:
        self.number = 0
        await self.flush(payload)


def _full_packets(payload: bytes) -> list[bytes]:
    """A view is joined and written as bytes are, and spares a copy."""
    return [cast(bytes, memoryview(payload)[at : at + FULL]) for at in range(0, len(payload) + 1, FULL)]


class BodyReader(FieldReader):
    """A reader of one packet's fields."""

    byte_order, unit = "little", "packet"

    def length(self) -> int:
        if (first := self.number(1)) in (0xFB, 0xFF):
            raise Malformed("a packet has a length that is none")
        return first if first < 0xFB else self.number({0xFC: 2, 0xFD: 3, 0xFE: 8}[first])

    def counted(self) -> bytes:
        return self.take(self.length())

    def string(self) -> bytes:
        """Reads up to a NUL, or to the end."""
        end = self._data.find(b"\0", self.position)
        return self.rest() if end < 0 else self.take(end + 1 - self.position)[:-1]


def counted(data: bytes) -> bytes:
    return length(len(data)) + data


def column_count(payload: bytes) -> int:
    return payload[0] if len(payload) == 1 and payload[0] < 0xFB else BodyReader(payload).length()


def is_error(payload: bytes) -> bool:
    return payload[:1] == b"\xff"


def is_eof(payload: bytes) -> bool:
    """A row can start with the same byte, but is then over 16 MB long."""
    return payload[:1] == b"\xfe" and len(payload) < 9


@dataclass(frozen=True)
class OkPacket:
    """An OK or an EOF packet."""

    status: int
    warnings: int = 0
    # It is None in an EOF packet.
    affected: int | None = None
    insert_id: int = 0
    info: bytes = b""

    @classmethod
    def read(cls, payload: bytes) -> "OkPacket":
        if len(payload) == 5 and payload[0] == 0xFE:
            return _eof_packet(payload)
        body = BodyReader(payload, 1)
        if is_eof(payload):
            return cls(warnings=body.number(2), status=body.number(2))
        if payload[:1] != b"\0":
            raise Malformed("the target answered out of turn")
        affected, insert_id = body.length(), body.length()
        return cls(body.number(2), body.number(2), affected, insert_id, body.rest())

    def followed(self, more: bool) -> "OkPacket":
        return replace(self, status=self.status | MORE_RESULTS) if more else self

    def __bytes__(self) -> bytes:
        if self.affected is None:
            return struct.pack("<BHH", 0xFE, self.warnings, self.status)
        counts = length(self.affected) + length(self.insert_id)
        return b"\0" + counts + struct.pack("<HH", self.status, self.warnings) + self.info


@lru_cache(maxsize=64)
def _eof_packet(payload: bytes) -> OkPacket:
    """Each result has two, and nearly all are alike."""
    warnings, status = struct.unpack_from("<HH", payload, 1)
    return OkPacket(status, warnings)


@dataclass(frozen=True)
class ErrorPacket:
    """An ERR packet."""

    code: int
    state: str
    text: str

    @classmethod
    def read(cls, payload: bytes) -> "ErrorPacket":
        body = BodyReader(payload, 1)
        code, rest = body.number(2), body.rest().decode(errors="surrogateescape")
        return cls(code, rest[1:6], rest[6:]) if rest[:1] == "#" else cls(code, "HY000", rest)

    def __bytes__(self) -> bytes:
        return b"\xff" + self.code.to_bytes(2, "little") + f"#{self.state}{self.text}".encode(errors="surrogateescape")


def text_row(count: int, payload: bytes) -> list[bytes | None]:
    return [cell for (cell,) in framing.read_columns([payload], [framing.COUNTED] * count, False)]
