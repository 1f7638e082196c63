"""The rows of COPY, as cells. The server sends each row as a message of its own, but a client may cut them anywhere."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from protocols.contract import Cells, Column, Malformed
from protocols.postgres.cells import as_written
from protocols.postgres.wire import BodyReader, Cell, message
from protocols.sql.delimited import DelimitedFormat, DelimitedReader, Row, RowReader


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
        body, done = BodyReader(bytes(self.unread), 0), 0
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
        signs = {b"d": re.escape(self._delimiter), b"q": re.escape(self._quote), b"e": re.escape(self._escape)}
        quoted = rb"%(q)b(?:%(e)b[%(q)b%(e)b]|[^%(q)b])*+%(q)b|[^%(d)b]*+"
        cell = (quoted if self._csv else rb"(?:\\.|[^\\%(d)b])*+") % signs
        self._cell = re.compile(rb"(%b)%b" % (cell, signs[b"d"]), re.DOTALL)
        self._escaped = re.compile((rb"%(e)b([%(q)b%(e)b])" % signs) if self._csv else rb"\\(.)", re.DOTALL)

    def split(self, rows: list[bytes]) -> list[Cells]:
        return list(zip(*(self.pieces(row[5:]) for row in rows), strict=True))

    def as_text(self, place: int, cells: Cells) -> Cells:
        return list(map(self.value, cast(Sequence[bytes], cells)))

    def as_sent(self, place: int, sent: Cells, text: Cells, shown: Cells) -> Cells:
        # A masked cell is written afresh even if it is the same, since its quoting could tell something.
        fresh, cells = bool(self.columns[place].kinds), zip(sent, text, shown, strict=True)
        return [piece if new == was and not fresh else self.piece(new) for piece, was, new in cells]

    def join(self, columns: Sequence[Cells]) -> list[bytes]:
        return [message(b"d", self.line(row)) for row in zip(*columns, strict=True)]

    def pieces(self, line: bytes) -> list[bytes]:
        pieces: list[bytes] = self._cell.findall(line[:-1] + self._delimiter) if self._count else []
        if len(pieces) != self._count or sum(map(len, pieces)) + max(self._count, 1) != len(line):
            raise Malformed("a row of COPY does not have the columns that were announced")
        return pieces

    def value(self, piece: bytes) -> Cell:
        if piece == self._null:
            return None
        if self._csv:
            return self._escaped.sub(rb"\1", piece[1:-1]) if piece.startswith(self._quote) else piece
        return self._escaped.sub(lambda found: _CONTROLS.get(found[1], found[1]), piece) if b"\\" in piece else piece

    def piece(self, value: Cell) -> bytes:
        if value is None:
            return self._null
        if self._csv:
            special = re.compile(b"[%b]" % re.escape(self._quote + self._escape))
            if value != self._null and not special.search(value) and not set(value) & set(self._delimiter + b"\r\n"):
                return value
            return self._quote + special.sub(lambda found: self._escape + found[0], value) + self._quote
        special = re.compile(b"[\\\\\n\r\t%b]" % re.escape(self._delimiter))
        return special.sub(lambda found: b"\\" + _LETTERS.get(found[0], found[0]), value)

    def line(self, pieces: Sequence[bytes]) -> bytes:
        return self._delimiter.join(pieces) + b"\n"


_CONTROLS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
_LETTERS = {control: letter for letter, control in _CONTROLS.items()}
