"""The loops that run for each message and each cell. Cython compiles them."""

import io
import struct
from collections.abc import Iterable, Sequence

import cython

from protocols.contract import Malformed
from protocols.transport.fields import SHORT_SLICES
from protocols.transport.large import LARGE, part

_INT = struct.Struct(">i")
_NULL = _INT.pack(-1)
_SHORT = 1024
_LENGTHS = [_INT.pack(size) for size in range(_SHORT)]
_ROW_STARTS = [b"D" + _INT.pack(size) for size in range(_SHORT)]
_MISMATCH = "a row does not have the columns that were described"


def cut(data: bytes, longest: int, messages: list[bytes]) -> int:
    """Adds the whole messages that `data` starts with, up to one whose length is wrong. Returns where they end."""
    at: cython.Py_ssize_t = 0
    end: cython.Py_ssize_t = len(data)
    most: cython.longlong = min(longest, 0x7FFFFFFF)
    size: cython.longlong
    # Reading on costs half as much as slicing.
    read = io.BytesIO(data).read
    while at + 5 <= end:
        size = data[at + 1]
        size = ((size << 8 | data[at + 2]) << 8 | data[at + 3]) << 8 | data[at + 4]
        if size < 4 or size > most or size >= end - at:
            break
        messages.append(read(size + 1))
        at += size + 1
    return at


def measure_rows(data: bytes, longest: int) -> tuple[int, int]:
    """Where the DataRow messages end that `cut` would find at the start of `data`, and how many they are."""
    at: cython.Py_ssize_t = 0
    count: cython.Py_ssize_t = 0
    most: cython.longlong = min(longest, 0x7FFFFFFF)
    size: cython.longlong
    while at + 5 <= len(data) and data[at] == 0x44:
        size = data[at + 1]
        size = ((size << 8 | data[at + 2]) << 8 | data[at + 3]) << 8 | data[at + 4]
        if size < 4 or size > most or size >= len(data) - at:
            break
        at, count = at + size + 1, count + 1
    return at, count


def leading(messages: Iterable[bytes], kind: cython.int) -> list[bytes]:
    """The messages before the first one of another type."""
    run: list[bytes] = []
    message: bytes
    for message in messages:
        if message[0] != kind:
            break
        run.append(message)
    return run


def read_columns(messages: Sequence[bytes], count: cython.Py_ssize_t) -> list[Sequence[bytes | None]]:
    """The cells of DataRow messages, column by column."""
    columns: list[list[bytes | None]] = [[] for _ in range(count)]
    cells: list[bytes | None]
    data: bytes
    slices: list[slice] = SHORT_SLICES
    large: cython.Py_ssize_t = LARGE
    at: cython.Py_ssize_t
    end: cython.Py_ssize_t
    size: cython.longlong
    for data in messages:
        at, end = 7, len(data)
        for cells in columns:
            at += 4
            if at > end:
                raise Malformed(_MISMATCH)
            size = data[at - 4]
            if size > 0x7F:
                cells.append(None)
                continue
            size = ((size << 8 | data[at - 3]) << 8 | data[at - 2]) << 8 | data[at - 1]
            if size > end - at:
                raise Malformed(_MISMATCH)
            if size < 32 and at < 256:
                cells.append(data[slices[at << 5 | size]])
            else:
                cells.append(part(data, at, at + size) if end > large else data[at : at + size])
            at += size
        if at != end:
            raise Malformed(_MISMATCH)
    return list(columns)


def write_rows(columns: Sequence[Sequence[bytes | None]]) -> list[bytes]:
    """Builds DataRow messages, in parts, from cells that are given column by column. A long cell is not copied."""
    # A column that has one value throughout, as a masked one has, is written once, before the next that varies.
    varying: list[list[bytes | None]] = []
    fixed: list[bytes] = [len(columns).to_bytes(2)]
    for column in columns:
        first = column[0]
        if first is column[-1] and (first is None or len(first) < 16) and column.count(first) == len(column):
            fixed[-1] += _NULL if first is None else _LENGTHS[len(first)] + first
        else:
            varying.append(column if type(column) is list else list(column))
            fixed.append(b"")
    parts: list[bytes] = []
    out: bytearray = bytearray()
    lengths: list[bytes] = _LENGTHS
    starts: list[bytes] = _ROW_STARTS
    least: cython.Py_ssize_t = sum(map(len, fixed)) + 4 * len(varying) + 4
    ending: bytes = fixed.pop()
    row: cython.Py_ssize_t
    place: cython.Py_ssize_t
    total: cython.Py_ssize_t
    cells: list[bytes | None]
    piece: bytes
    for row in range(len(columns[0])):
        total = least
        for cells in varying:
            cell = cells[row]
            if cell is not None:
                piece = cell
                total += len(piece)
        piece = starts[total] if total < len(starts) else b"D" + _INT.pack(total)
        out.extend(piece)
        for place in range(len(varying)):
            piece = fixed[place]
            out.extend(piece)
            cell = varying[place][row]
            if cell is None:
                out.extend(b"\xff\xff\xff\xff")
                continue
            piece = cell
            if len(piece) < len(lengths):
                length: bytes = lengths[len(piece)]
                out.extend(length)
                out.extend(piece)
            else:
                parts += (bytes(out) + _INT.pack(len(piece)), piece)
                out.clear()
        out.extend(ending)
    parts.append(bytes(out))
    return parts


def write_lines(columns: Sequence[Sequence[bytes]], delimiter: bytes) -> bytes:
    """Builds a CopyData message for each row, from the pieces of its line."""
    given: list[list[bytes]] = [list(column) for column in columns]
    pieces: list[bytes] = []
    cells: list[bytes]
    row: cython.Py_ssize_t
    head: cython.Py_ssize_t
    total: cython.Py_ssize_t
    for row in range(len(given[0])):
        head, total = len(pieces), 4 + len(delimiter) * (len(given) - 1) + 1
        pieces += (b"d", b"")
        for cells in given:
            total += len(cells[row])
            pieces.append(cells[row])
            pieces.append(delimiter)
        pieces[-1] = b"\n"
        pieces[head + 1] = _LENGTHS[total] if total < len(_LENGTHS) else _INT.pack(total)
    return b"".join(pieces)
