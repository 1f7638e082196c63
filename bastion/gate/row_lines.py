"""Rows as the recording and the hash of a result have them: a line for each, which is a JSON array of texts."""

import codecs
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import cast

import orjson

from protocols.contract import Cells
from protocols.transport import large

_FEW = 8


class RowLines:
    """The count and hash of one result's lines, and the room that is left for them in its recording."""

    def __init__(self, room: int | None) -> None:
        self.count = 0
        self.hash = sha256()
        self.is_cut = False
        self._room = room

    def copy(self) -> "RowLines":
        other = RowLines(self._room)
        other.count, other.hash, other.is_cut = self.count, self.hash.copy(), self.is_cut
        return other

    def add(self, columns: Sequence[Cells], count: int, size: int) -> list[bytes]:
        """Returns the lines that fit, with commas between them, in pieces. `size` is about that of all the cells."""
        self.count += count
        if not columns:
            return []
        return self._add_large(columns) if size > large.LARGE else self._add(_lines(columns, count), count)

    def add_written(self, text: bytes, count: int) -> list[bytes]:
        """As `add`, for lines that are written already."""
        self.count += count
        return self._add(text, count)

    def _add(self, text: bytes, count: int) -> list[bytes]:
        self.hash.update(text)
        if self.is_cut:
            return []
        if self._takes(len(text) - count):
            return [text[:-1].replace(b"\n", b",")]
        kept = [line for line in text.splitlines() if self._fits(len(line))]
        return [b",".join(kept)] if kept else []

    def add_one(self, line: bytes) -> bool:
        """Adds the line only if it fits, and returns whether it did."""
        if not self._takes(len(line)):
            return False
        self.count += 1
        self.hash.update(line + b"\n")
        return True

    def _takes(self, size: int) -> bool:
        if self._room is not None:
            if size > self._room:
                return False
            self._room -= size
        return True

    def _fits(self, size: int) -> bool:
        self.is_cut = self.is_cut or not self._takes(size)
        return not self.is_cut

    def _add_large(self, columns: Sequence[Cells]) -> list[bytes]:
        kept: list[bytes] = []
        for row in zip(*columns, strict=True):
            first = len(kept)
            kept += [b","] * bool(first)
            for piece in _pieces(row):
                self.hash.update(piece)
                if self._fits(len(piece)):
                    kept.append(piece)
            self.hash.update(b"\n")
            if self.is_cut:
                del kept[first:]
        return kept


def _lines(columns: Sequence[Cells], count: int) -> bytes:
    if count <= _FEW:
        rows = zip(*columns, strict=True)
        texts = [[None if cell is None else cell.decode("utf-8", "replace") for cell in row] for row in rows]
        return b"".join([orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in texts])
    # A line alternates between text that all lines share, and a cell.
    shared, varying = [b"["], []
    for cells in columns:
        if cells[0] is cells[-1] and cells.count(cells[0]) == count:
            shared[-1] += _json(cells[0]) + b","
        elif _needs_only_quotes(cells):
            shared[-1:] = shared[-1] + b'"', b'",'
            varying.append(cast(Sequence[bytes], cells))
        else:
            shared.append(b",")
            varying.append(list(map(_json, cells)))
    shared[-1] = shared[-1][:-1] + b"]\n"
    line = [b""] * (2 * len(shared) - 1)
    line[::2] = shared
    pieces = line * count
    for place, texts_of_one in enumerate(varying):
        pieces[2 * place + 1 :: len(line)] = texts_of_one
    return b"".join(pieces)


def _json(cell: bytes | None) -> bytes:
    return b"null" if cell is None else orjson.dumps(cell.decode("utf-8", "replace"))


def _needs_only_quotes(cells: Cells) -> bool:
    try:
        joined = b" ".join(cast(Sequence[bytes], cells))
        return len(orjson.dumps(joined.decode())) == len(joined) + 2
    except (TypeError, UnicodeError):
        return False


def _pieces(row: Sequence[bytes | None]) -> Iterator[bytes]:
    for place, cell in enumerate(row):
        yield b"," if place else b"["
        if cell is None or len(cell) <= large.LARGE:
            yield _json(cell)
            continue
        yield b'"'
        for text in codecs.iterdecode(large.slices(cell, large.LARGE), "utf-8", "replace"):
            yield orjson.dumps(text)[1:-1]
        yield b'"'
    yield b"]"
