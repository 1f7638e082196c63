"""The loops that run for each packet and each cell. Cython compiles them."""

from collections import deque
from collections.abc import Sequence

import cython

from protocols.contract import Malformed
from protocols.transport.fields import SHORT_SLICES
from protocols.transport.large import LARGE, part

# A packet of this size goes on in the next.
FULL = 0xFFFFFF
# The width of a value that starts with its length.
COUNTED = -1
_BYTES = [bytes([number]) for number in range(256)]
_MISMATCH = "a row does not have the columns that were described"
_CUT_SHORT = "a packet ends too soon"


def length(size: int) -> bytes:
    if size < 0xFB:
        return _BYTES[size]
    mark, width = (0xFC, 2) if size < 1 << 16 else (0xFD, 3) if size < 1 << 24 else (0xFE, 8)
    return _BYTES[mark] + size.to_bytes(width, "little")


def cut(data: bytes, packets: deque[tuple[int, bytes]]) -> int:
    """Adds the number and payload of each whole packet that `data` starts with. Returns where they end."""
    at: cython.Py_ssize_t = 0
    end: cython.Py_ssize_t = len(data)
    size: cython.Py_ssize_t
    append = packets.append
    while at + 4 <= end:
        size = data[at + 2]
        size = (size << 8 | data[at + 1]) << 8 | data[at]
        if size > end - at - 4:
            break
        append((data[at + 3], data[at + 4 : at + 4 + size]))
        at += 4 + size
    return at


def take_rows(packets: deque[tuple[int, bytes]], due: cython.int, longest: cython.Py_ssize_t) -> list[bytes]:
    """Takes packets for as long as each is surely a row, with the number that is due and no more than `longest`."""
    rows: list[bytes] = []
    number: cython.int
    payload: bytes
    take = packets.popleft
    for _ in range(len(packets)):
        packet = take()
        number, payload = packet
        if number != due or not 0 < len(payload) <= longest or payload[0] >= 0xFE:
            packets.appendleft(packet)
            break
        rows.append(payload)
        due = (due + 1) & 0xFF
    return rows


def measure_rows(data: bytes, due: cython.int, longest: cython.Py_ssize_t) -> tuple[int, int]:
    """Where the packets end that `take_rows` would take from the start of `data`, and how many they are."""
    at: cython.Py_ssize_t = 0
    count: cython.Py_ssize_t = 0
    size: cython.Py_ssize_t
    while at + 4 < len(data):
        size = data[at + 2]
        size = (size << 8 | data[at + 1]) << 8 | data[at]
        if data[at + 3] != due or not 0 < size <= longest or size > len(data) - at - 4 or data[at + 4] >= 0xFE:
            break
        at, count, due = at + 4 + size, count + 1, (due + 1) & 0xFF
    return at, count


def payloads_of(packets: bytes) -> list[bytes]:
    """For whole packets."""
    found: list[bytes] = []
    at: cython.Py_ssize_t = 0
    size: cython.Py_ssize_t
    while at < len(packets):
        size = packets[at + 2]
        size = (size << 8 | packets[at + 1]) << 8 | packets[at]
        found.append(packets[at + 4 : at + 4 + size])
        at += 4 + size
    return found


def numbered(payloads: Sequence[bytes], number: cython.int) -> bytes:
    """Builds a packet of each payload, which must fit in one."""
    out: bytearray = bytearray()
    payload: bytes
    for payload in payloads:
        out.append(len(payload) & 0xFF)
        out.append(len(payload) >> 8 & 0xFF)
        out.append(len(payload) >> 16)
        out.append(number)
        out.extend(payload)
        number = (number + 1) & 0xFF
    return bytes(out)


def renumber(packets: bytearray, number: cython.int) -> int:
    """Numbers whole packets in place. Returns the number that is due after them."""
    at: cython.Py_ssize_t = 0
    size: cython.Py_ssize_t
    while at < len(packets):
        size = packets[at + 2]
        size = (size << 8 | packets[at + 1]) << 8 | packets[at]
        packets[at + 3] = number
        at, number = at + 4 + size, (number + 1) & 0xFF
    return number


def read_columns(rows: Sequence[bytes], widths: list[int], binary: cython.bint) -> list[Sequence[bytes | None]]:
    """The cells of rows, column by column. In the text protocol every width is `COUNTED`."""
    count: cython.Py_ssize_t = len(widths)
    columns: list[list[bytes | None]] = [[] for _ in range(count)]
    cells: list[bytes | None]
    data: bytes
    slices: list[slice] = SHORT_SLICES
    large: cython.Py_ssize_t = LARGE
    place: cython.Py_ssize_t
    at: cython.Py_ssize_t
    end: cython.Py_ssize_t
    size: cython.Py_ssize_t
    width: cython.Py_ssize_t
    for data in rows:
        at, end = 1 + (count + 9) // 8 if binary else 0, len(data)
        if at > end:
            raise Malformed(_CUT_SHORT)
        for place in range(count):
            cells, size = columns[place], -1
            if binary:
                if data[1 + ((place + 2) >> 3)] >> ((place + 2) & 7) & 1:
                    cells.append(None)
                    continue
                size = widths[place]
            if size < 0:
                if at >= end:
                    raise Malformed(_MISMATCH)
                size = data[at]
                at += 1
                if size >= 0xFB:
                    if size == 0xFB and not binary:
                        cells.append(None)
                        continue
                    if size < 0xFC or size > 0xFE:
                        raise Malformed("a packet has a length that is none")
                    width = 8 if size == 0xFE else size - 0xFA
                    # Eight bytes may not fit in a C integer.
                    size = min(int.from_bytes(data[at : at + width], "little"), len(data))
                    at += width
            if size > end - at:
                raise Malformed(_CUT_SHORT)
            if size < 32 and at < 256:
                cells.append(data[slices[at << 5 | size]])
            else:
                cells.append(part(data, at, at + size) if end > large else data[at : at + size])
            at += size
        if at != end:
            raise Malformed(_MISMATCH)
    return list(columns)


def write_rows(columns: Sequence[Sequence[bytes | None]], widths: list[int], binary: cython.bint) -> list[bytes]:
    """The reverse of `read_columns`."""
    given: list[list[bytes | None]] = [list(column) for column in columns]
    count: cython.Py_ssize_t = len(given)
    rows: list[bytes] = []
    single: list[bytes] = _BYTES
    pieces: list[bytes]
    row: cython.Py_ssize_t
    place: cython.Py_ssize_t
    at: cython.Py_ssize_t
    for row in range(len(given[0])):
        # A binary row starts with a zero and a bit for each NULL, a byte to a piece.
        pieces = [b"\0"] * (1 + (count + 9) // 8) if binary else []
        for place in range(count):
            cell = given[place][row]
            if cell is not None:
                if not binary or widths[place] < 0:
                    pieces.append(single[len(cell)] if len(cell) < 0xFB else length(len(cell)))
                pieces.append(cell)
            elif binary:
                at = 1 + ((place + 2) >> 3)
                pieces[at] = single[pieces[at][0] | 1 << ((place + 2) & 7)]
            else:
                pieces.append(b"\xfb")
        rows.append(b"".join(pieces))
    return rows
