# cython: wraparound=False
"""One pass over rows in a text format that masks whole fields and writes the recording's lines. Cython compiles it.

It makes no object of a cell that the gate need not read, which is most of what splitting and joining cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cython
import orjson

from protocols.contract import Cells, RowTemplate
from protocols.transport.fields import SHORT_SLICES


class Rewritten(NamedTuple):
    """Some rows as the client may get them, their lines, and the cells that `TableResult.feed_rewritten` takes."""

    rows: list[bytes]
    lines: bytes
    cells: list[Cells]


def rewrite(rows: Sequence[bytes], template: RowTemplate, is_mysql: cython.bint) -> Rewritten | None:
    """For DataRow messages, which come back joined, or MySQL's payloads. Returns None if any row is out of the way."""
    count: cython.Py_ssize_t = len(template.starred)
    # The flags of a column: 1 if the gate reads it, 2 if it is stored as stars, 4 if it is replaced, 8 if by stars.
    flags: bytes = bytes([_flags(template, each) for each in range(count)])
    others: list[bytes] = [_written(template.replaced.get(each), is_mysql) for each in range(count)]
    shown_stars: list[bytes] = [_written(b"***", is_mysql) * each for each in range(count + 1)]
    columns: list[list[bytes | None]] = [[] for _ in range(count)]
    slices: list[slice] = SHORT_SLICES
    out: bytearray = bytearray()
    # This is room for all the lines, but for their escapes. Appending would cost five times as much as indexing.
    room: cython.Py_ssize_t = sum(map(len, rows)) + len(rows) * (6 * count + 2)
    lines: bytearray = bytearray(room)
    to: cython.Py_ssize_t = 0
    ends: list[int] = []
    data: bytes
    piece: bytes
    flag: cython.uchar
    byte: cython.uchar
    place: cython.Py_ssize_t
    index: cython.Py_ssize_t
    head: cython.Py_ssize_t
    start: cython.Py_ssize_t
    at: cython.Py_ssize_t
    end: cython.Py_ssize_t
    size: cython.Py_ssize_t
    # How much of the row has been written or replaced, and how many fields of stars after that are still to write.
    done: cython.Py_ssize_t
    stars: cython.Py_ssize_t
    # In the lines, 91 and 93 are brackets, 34 is a quote, 44 a comma, 42 a star, and 110, 117, 108, 108 is `null`.
    for data in rows:
        at, end, head, done, stars = 0 if is_mysql else 7, len(data), len(out), 0, 0
        lines[to] = 91
        to += 1
        for place in range(count + 1):
            start, size, flag = at, -1, 0
            if place < count:
                flag = flags[place]
                at += 1 if is_mysql else 4
                if at > end:
                    return None
                if not is_mysql:
                    size = data[start]
                    size = -1 if size else (data[start + 1] * 256 + data[start + 2]) * 256 + data[start + 3]
                    if size < 0 and data[start] < 0x80:
                        return None
                elif data[start] < 0xFB:
                    size = data[start]
                elif data[start] == 0xFC and at + 2 <= end:
                    size, at = data[start + 2] * 256 + data[start + 1], at + 2
                elif data[start] != 0xFB:
                    return None
                if size > end - at:
                    return None
            if flag & 4 and size >= 0:
                if done < start:
                    piece = data[slices[done << 5 | start - done]] if start < 32 else data[done:start]
                    out.extend(piece)
                done = at + size
            if flag & 8 and size >= 0:
                stars += 1
            elif stars:
                piece, stars = shown_stars[stars], 0
                out.extend(piece)
            if place == count:
                break
            if size < 0:
                lines[to], lines[to + 1], lines[to + 2], lines[to + 3], lines[to + 4] = 110, 117, 108, 108, 44
                to += 5
                if flag:
                    columns[place].append(None)
                continue
            if flag & 12 == 4:
                piece = others[place]
                out.extend(piece)
            lines[to] = 34
            if flag & 2:
                lines[to + 1], lines[to + 2], lines[to + 3], lines[to + 4] = 42, 42, 42, 34
                to += 5
            else:
                # A short cell is copied, unless it proves to have a byte that JSON does not take as it is.
                index = 0
                while index < size <= 32:
                    byte = data[at + index]
                    if byte < 32 or byte > 126 or byte == 34 or byte == 92:
                        break
                    index += 1
                    lines[to + index] = byte
                if index == size:
                    lines[to + index + 1] = 34
                    to += index + 2
                else:
                    piece = data[at : at + size]
                    if is_mysql and b"\0" in piece:
                        return None
                    piece = orjson.dumps(piece.decode("utf-8", "replace"))
                    if to + len(piece) + room > len(lines):
                        lines.extend(bytes(len(lines) + len(piece)))
                    lines[to : to + len(piece)] = piece
                    to += len(piece)
            lines[to] = 44
            to += 1
            if flag & 1:
                piece = data[slices[at << 5 | size]] if size < 32 and at < 256 else data[at : at + size]
                byte = 0
                if is_mysql and byte in piece:
                    # The codec takes the NULs out of a text before the gate reads it.
                    return None
                columns[place].append(piece)
            elif flag:
                columns[place].append(b"*")
            at += size
        if at != end:
            return None
        piece = data[slices[done << 5 | end - done]] if end - done < 32 and done < 256 else data[done:]
        out.extend(piece)
        lines[to - 1], lines[to] = 93, 10
        to += 1
        if is_mysql:
            ends.append(len(out))
        else:
            size = len(out) - head - 1
            out[head + 1], out[head + 2] = size >> 24 & 0xFF, size >> 16 & 0xFF
            out[head + 3], out[head + 4] = size >> 8 & 0xFF, size & 0xFF
    data = bytes(out)
    parts = [data[first:last] for first, last in zip([0, *ends], ends, strict=False)] if is_mysql else [data]
    return Rewritten(parts, bytes(lines[:to]), list(columns))


def _flags(template: RowTemplate, place: int) -> int:
    is_stars = template.replaced.get(place) == b"***"
    return (place in template.read) | template.starred[place] << 1 | (place in template.replaced) << 2 | is_stars << 3


def _written(cell: bytes | None, is_mysql: bool) -> bytes:
    if cell is None:
        return b"\xfb" if is_mysql else b"\xff" * 4
    return len(cell).to_bytes(1 if is_mysql else 4) + cell
