# cython: wraparound=False
"""Masks whole fields in rows of a text format, and writes the recording's lines. Cython compiles it.

It makes no object of a cell, which is most of what splitting and joining cost. The rows are joined, an index notes
where each cell's value starts and how long it is, and each output is copied together by that index.
"""

from array import array
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import cython
import orjson

from protocols.contract import Cells, RowTemplate
from protocols.database.joined_rows import JoinedRows, Packets
from protocols.transport.packed import BETWEEN, NULL, PackedCells

_Numbers: TypeAlias = "array[int]"


class Rewritten(NamedTuple):
    """Some rows as the client may get them, their lines, and the cells that `TableResult.feed_rewritten` takes."""

    rows: Sequence[bytes]
    lines: bytes
    cells: list[Cells]


def rewrite(rows: Sequence[bytes], template: RowTemplate, is_mysql: bool) -> Rewritten | None:
    """For up to a megabyte of DataRow messages, or of MySQL's `Packets`. Returns None if any row is out of the way."""
    data = bytearray(rows.data) if isinstance(rows, JoinedRows) else bytearray().join(rows)
    count = len(template.starred)
    if (index := _index(data, len(rows), count, is_mysql)) is None:
        return None
    cells: list[Cells] = []
    scratch = bytearray(len(data) + 2 * len(rows))
    for place in range(count):
        is_read = place in template.read
        packed = _packed(data, index, scratch, place, count, is_read) if is_read or template.starred[place] else ()
        if packed is None:
            return None
        cells.append(packed)
    if (lines := _lines(data, index, bytes(template.starred), is_mysql)) is None:
        return None
    written = [_written(template.replaced[at], is_mysql) if at in template.replaced else b"" for at in range(count)]
    shown = bytes(_shown(data, index, written, is_mysql))
    return Rewritten(Packets(shown, len(rows)) if is_mysql else [shown], lines, cells)


@cython.locals(source=cython.uchar[::1], cells=cython.int[::1])  # type: ignore[misc]
def _index(
    data: bytearray, rows: cython.Py_ssize_t, count: cython.Py_ssize_t, is_mysql: cython.bint
) -> "_Numbers | None":
    """For each cell in turn, where its value starts and its length, which for a NULL is -1."""
    index = array("i", [0]) * (2 * count * rows)
    source = data
    cells = index
    _row: cython.Py_ssize_t
    to: cython.Py_ssize_t = 0
    end: cython.Py_ssize_t = 0
    total: cython.Py_ssize_t = len(data)
    at: cython.Py_ssize_t
    size: cython.Py_ssize_t
    _place: cython.Py_ssize_t
    for _row in range(rows):
        at = end + (4 if is_mysql else 7)
        if at > total:
            return None
        if is_mysql:
            end = at + (source[end + 2] * 256 + source[end + 1]) * 256 + source[end]
        elif source[end + 1]:
            return None
        else:
            end += 1 + (source[end + 2] * 256 + source[end + 3]) * 256 + source[end + 4]
        if end > total:
            return None
        for _place in range(count):
            if is_mysql:
                if at >= end:
                    return None
                size = source[at]
                at += 1
                if size == 0xFB:
                    size = -1
                elif size == 0xFC and at + 2 <= end:
                    size = source[at + 1] * 256 + source[at]
                    at += 2
                elif size > 0xFB:
                    return None
            else:
                at += 4
                if at > end:
                    return None
                size = (source[at - 3] * 256 + source[at - 2]) * 256 + source[at - 1]
                if source[at - 4] > 0x7F:
                    size = -1
                elif source[at - 4]:
                    return None
            cells[to], cells[to + 1] = at, size
            to += 2
            if size > 0:
                at += size
        if at != end:
            return None
    return index if end == total else None


@cython.locals(source=cython.uchar[::1], cells=cython.int[::1], out=cython.uchar[::1])  # type: ignore[misc]
def _packed(
    data: bytearray,
    index: _Numbers,
    scratch: bytearray,
    place: cython.Py_ssize_t,
    count: cython.Py_ssize_t,
    is_read: cython.bint,
) -> PackedCells | None:
    """One column, in which a star stands for each value unless it `is_read`. Returns None if it cannot be packed."""
    source = data
    cells = index
    out = scratch
    rows: cython.Py_ssize_t = len(index) // (2 * count)
    shortest: cython.Py_ssize_t = len(data)
    longest: cython.Py_ssize_t = -1
    nulls: cython.Py_ssize_t = 0
    to: cython.Py_ssize_t = 0
    row: cython.Py_ssize_t
    at: cython.Py_ssize_t
    size: cython.Py_ssize_t
    for row in range(rows):
        at, size = cells[2 * (row * count + place)], cells[2 * (row * count + place) + 1]
        if size < 0:
            out[to] = 1
            to += 1
            nulls += 1
        elif is_read:
            out[to : to + size] = source[at : at + size]
            to += size
        else:
            out[to], size = 42, 1
            to += 1
        out[to] = 0
        to += 1
        if size < shortest:
            shortest = size
        if size > longest:
            longest = size
    text = bytes(memoryview(scratch)[: to - 1])
    if is_read and (text.count(BETWEEN) != rows - 1 or (text.count(NULL) if NULL in text else 0) != nulls):
        return None
    return PackedCells(text, rows, shortest, longest)


@cython.locals(source=cython.uchar[::1], cells=cython.int[::1], out=cython.uchar[::1])  # type: ignore[misc]
def _lines(data: bytearray, index: _Numbers, starred: bytes, is_mysql: cython.bint) -> bytes | None:
    """Each row as a line of JSON. Returns None for MySQL's text in UTF-16, from which the codec takes the NULs."""
    count: cython.Py_ssize_t = len(starred)
    total: cython.Py_ssize_t = len(index) // 2
    lines = bytearray(len(data) + 8 * total)
    source = data
    cells = index
    out = lines
    pieces: list[bytes | bytearray] = []
    place: cython.Py_ssize_t = 0
    to: cython.Py_ssize_t = 0
    cell: cython.Py_ssize_t
    at: cython.Py_ssize_t
    size: cython.Py_ssize_t
    done: cython.Py_ssize_t
    byte: cython.uchar
    # 91 and 93 are brackets, 34 is a quote, 44 a comma, 42 a star, 92 a backslash, and 110, 117, 108, 108 is `null`.
    for cell in range(total):
        at, size = cells[2 * cell], cells[2 * cell + 1]
        out[to] = 44 if place else 91
        to += 1
        if size < 0:
            out[to], out[to + 1], out[to + 2], out[to + 3] = 110, 117, 108, 108
            to += 4
        elif starred[place]:
            out[to], out[to + 1], out[to + 2], out[to + 3], out[to + 4] = 34, 42, 42, 42, 34
            to += 5
        else:
            # A short cell is copied, unless it proves to have a byte that JSON escapes.
            done = 0
            while done < size <= 64:
                byte = source[at + done]
                if byte < 32 or byte == 34 or byte == 92:
                    break
                done += 1
                out[to + done] = byte
            if done == size:
                out[to], out[to + size + 1] = 34, 34
                to += size + 2
            else:
                value = data[at : at + size]
                if is_mysql and 0 in value:
                    return None
                pieces += (lines[:to], orjson.dumps(value.decode("utf-8", "replace")))
                to = 0
        place += 1
        if place == count:
            out[to], out[to + 1], place = 93, 10, 0
            to += 2
    text = b"".join([*pieces, memoryview(lines)[:to]])
    # A quote ends each cell, so bad UTF-8 is replaced as it would be in the cell alone.
    return text if text.isascii() else text.decode("utf-8", "replace").encode()


@cython.locals(source=cython.uchar[::1], cells=cython.int[::1], out=cython.uchar[::1])  # type: ignore[misc]
@cython.locals(others=cython.uchar[::1], sizes=cython.int[::1])  # type: ignore[misc]
def _shown(data: bytearray, index: _Numbers, written: list[bytes], is_mysql: cython.bint) -> memoryview:
    """The rows for the wire. `written` has what replaces each column's values, with its length, or nothing."""
    count: cython.Py_ssize_t = len(written)
    rows: cython.Py_ssize_t = len(index) // (2 * count)
    widest: cython.Py_ssize_t = max(map(len, written))
    shown = bytearray(len(data) + rows * count * widest)
    source = data
    cells = index
    out = shown
    others = bytearray(b"".join([each.ljust(widest) for each in written]) + b" ")
    sizes = array("i", map(len, written))
    cell: cython.Py_ssize_t = 0
    to: cython.Py_ssize_t = 0
    # The input has been copied or replaced up to `done`, and the latest cell ends at `end`.
    done: cython.Py_ssize_t = 0
    end: cython.Py_ssize_t = 0
    _row: cython.Py_ssize_t
    head: cython.Py_ssize_t
    place: cython.Py_ssize_t
    start: cython.Py_ssize_t
    size: cython.Py_ssize_t
    at: cython.Py_ssize_t
    for _row in range(rows):
        head = to
        end += 4 if is_mysql else 7
        for place in range(count):
            start, end, size = end, cells[cell], cells[cell + 1]
            cell += 2
            if size < 0:
                continue
            end += size
            if sizes[place]:
                if done < start:
                    out[to : to + start - done] = source[done:start]
                    to += start - done
                for at in range(sizes[place]):
                    out[to + at] = others[place * widest + at]
                to += sizes[place]
                done = end
        if done < end:
            out[to : to + end - done] = source[done:end]
            to += end - done
            done = end
        if is_mysql:
            size = to - head - 4
            out[head], out[head + 1], out[head + 2] = size & 0xFF, size >> 8 & 0xFF, size >> 16
        else:
            size = to - head - 1
            out[head + 1], out[head + 2], out[head + 3], out[head + 4] = 0, size >> 16, size >> 8 & 0xFF, size & 0xFF
    return memoryview(shown)[:to]


def _written(cell: bytes | None, is_mysql: bool) -> bytes:
    if cell is None:
        return b"\xfb" if is_mysql else b"\xff" * 4
    return len(cell).to_bytes(1 if is_mysql else 4) + cell
