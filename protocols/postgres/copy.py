"""The rows of COPY, as cells. The server sends each row as a message of its own, but a client may cut them anywhere."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal, cast

from protocols.contract import Cells, Column, Malformed
from protocols.postgres import framing
from protocols.postgres.cells import as_written
from protocols.postgres.wire import BodyReader, Cell
from protocols.sql.delimited import DelimitedFormat, DelimitedReader, Row, RowReader
from protocols.transport import large


def is_readable(options: Mapping[str, str]) -> bool:
    encoding = options.get("encoding", "utf8").lower().replace("-", "")
    return options.get("format", "text").lower() in ("text", "csv") and encoding == "utf8"


def _format(options: Mapping[str, str]) -> DelimitedFormat:
    csv = options.get("format", "text").lower() == "csv"
    quote = options.get("quote", '"') if csv else ""
    return DelimitedFormat(
        delimiter=options.get("delimiter", "," if csv else "\t").encode(),
        quote=quote.encode(),
        escape=options.get("escape", quote or "\\").encode(),
        null=options.get("null", "" if csv else "\\N").encode(),
        csv=csv,
        skipped=options.get("header", "false").lower() not in ("false", "off", "0"),
    )


def reader(options: Mapping[str, str]) -> RowReader:
    """Returns the parser for the rows of `COPY ... FROM STDIN`."""
    return _Binary() if options.get("format", "text").lower() == "binary" else DelimitedReader(_format(options))


class _Binary:
    def __init__(self) -> None:
        self.unread = bytearray()
        self._begun = False
        self._due = 0

    def read(self, *, last: bool = False) -> list[Row]:
        rows: list[Row] = []
        if len(self.unread) < self._due and not last:
            return rows
        body, done = BodyReader(large.copied(self.unread), 0), 0
        # A row that is cut short is read again with what follows. If nothing does, the server refuses it.
        with contextlib.suppress(Malformed):
            if not self._begun:
                body.take(15)
                body.take(body.number(4))
                self._begun, done = True, body.position
            while (count := body.number(2)) != 0xFFFF:
                rows.append([cell and as_written(cell) for cell in [body.cell() for _ in range(count)]])
                done = body.position
        del self.unread[:done]
        self._due = 2 * len(self.unread)
        return rows


class CopyCodec:
    """The `RowCodec` of `COPY ... TO STDOUT` in the text or CSV format. A piece is a cell as it is in its line."""

    def __init__(self, options: Mapping[str, str], columns: Sequence[Column]) -> None:
        format = _format(options)
        self.has_header = bool(format.skipped)
        self.columns = columns
        # In the text format, a value that equals the chosen word for NULL would show as NULL.
        if "null" in options and not format.csv:
            self.columns = [
                replace(column, derived=column.derived if column.detected else bool(column.kinds)) for column in columns
            ]
        self._count = len(columns)
        self._csv, self._delimiter, self._null = format.csv, format.delimiter, format.null
        self._quote, self._escape = format.quote, format.escape
        self.converted: Sequence[int] = range(self._count)
        self.is_slow = True
        self.rewritable_as: Literal["postgres", "mysql"] | None = None
        signs = {b"d": re.escape(self._delimiter), b"q": re.escape(self._quote), b"e": re.escape(self._escape)}
        if self._csv:
            bare, escaped, special = rb"[^%(d)b]*+", rb"%(e)b([%(q)b%(e)b])", rb"[%(q)b%(e)b]"
            inside = rb"(?:[^%(q)b%(e)b]++|%(e)b[%(q)b%(e)b]|(?!%(q)b)%(e)b(?=.))*+"
            cell = rb"%(q)b" + inside + rb"%(q)b|" + bare
        else:
            cell = bare = inside = rb"(?:[^\\%(d)b]++|\\.)*+"
            escaped, special = rb"\\(.)", rb"[\\\n\r\t%(d)b]"
        self._cell, self._bare, self._inside, self._escaped, self._special, self._quoted_for = (
            re.compile(pattern % signs, re.DOTALL)
            for pattern in (rb"(" + cell + rb")%(d)b", bare, inside, escaped, special, rb"[%(q)b%(e)b%(d)b\r\n]")
        )
        # A line without this has no delimiter inside a cell.
        self._unusual = self._quote if self._csv else b"\\" + self._delimiter

    def split(self, rows: Sequence[bytes]) -> list[Cells]:
        if max(map(len, rows)) > large.SLICE:
            return list(zip(*(self._long_pieces(row) for row in rows), strict=True))
        lines = [row[5:-1].split(self._delimiter) for row in rows]
        if self._unusual in (joined := b"".join(rows)) or b"\\\n" in joined or set(map(len, lines)) != {self._count}:
            lines = [self.pieces(row[5:]) for row in rows]
        return list(zip(*lines, strict=True))

    def as_text(self, place: int, cells: Cells) -> Cells:
        pieces = cast(Sequence[bytes], cells)
        if self._null in pieces or (self._quote or b"\\") in b"".join(pieces):
            return list(map(self.value, pieces))
        return cells

    def as_sent(self, place: int, sent: Cells, text: Cells, shown: Cells) -> Cells:
        if not self.columns[place].kinds:
            return [piece if new == was else self.piece(new) for piece, was, new in zip(sent, text, shown, strict=True)]
        # A masked cell is written afresh even if it is the same, since its quoting could tell something.
        if shown.count(shown[0]) == len(shown):
            return [self.piece(shown[0])] * len(shown)
        return list(map(self.piece, shown))

    def join(self, columns: Sequence[Cells]) -> list[bytes]:
        return [framing.write_lines(cast(Sequence[Sequence[bytes]], columns), self._delimiter)]

    def pieces(self, line: bytes) -> list[bytes]:
        pieces: list[bytes] = self._cell.findall(line[:-1] + self._delimiter) if self._count else []
        if len(pieces) != self._count or sum(map(len, pieces)) + max(self._count, 1) != len(line):
            raise Malformed(_MISMATCH)
        return pieces

    def _long_pieces(self, message: bytes) -> list[bytes]:
        pieces, start, last = [], 5, len(message) - 1
        for place in range(1, self._count + 1):
            is_quoted = self._csv and message.startswith(self._quote, start)
            *_, (_, end) = large.runs(self._inside if is_quoted else self._bare, message, start + is_quoted)
            end = min(end + is_quoted, last)
            if not (end == last if place == self._count else message.startswith(self._delimiter, end)):
                raise Malformed(_MISMATCH)
            pieces.append(large.part(message, start, end))
            start = end + 1
        if start != len(message):
            raise Malformed(_MISMATCH)
        return pieces

    def value(self, piece: bytes) -> Cell:
        if piece == self._null:
            return None
        if not (piece.startswith(self._quote) if self._csv else b"\\" in piece):
            return piece
        if len(piece) <= large.SLICE:
            return self._unescaped(piece[1:-1] if self._csv else piece)
        return large.gathered(self._unescaped(piece[i:j]) for i, j in large.runs(self._inside, piece, int(self._csv)))

    def _unescaped(self, text: bytes) -> bytes:
        return self._escaped.sub(rb"\1" if self._csv else lambda found: _CONTROLS.get(found[1], found[1]), text)

    def piece(self, value: Cell) -> bytes:
        if value is None:
            return self._null
        if self._csv and value != self._null and not large.contains(self._quoted_for, value):
            return value
        escaped = (self._special.sub(self._escaping, each) for each in large.slices(value))
        return large.gathered(chain([self._quote], escaped, [self._quote]))

    def _escaping(self, found: re.Match[bytes]) -> bytes:
        return self._escape + found[0] if self._csv else b"\\" + _LETTERS.get(found[0], found[0])


_MISMATCH = "a row of COPY does not have the columns that were announced"
_CONTROLS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
_LETTERS = {control: letter for letter, control in _CONTROLS.items()}
