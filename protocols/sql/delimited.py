"""Reads the rows of a delimited file as a server would, for COPY FROM and LOAD DATA. No I/O."""

import re
from dataclasses import dataclass
from typing import Protocol

Row = list[bytes | None]
_CONTROLS = {b"0": b"\0", b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v", b"Z": b"\x1a"}


class RowReader(Protocol):
    """An incremental parser of a file's rows."""

    # The input that has not made a whole row yet. The caller appends to it.
    unread: bytearray

    def read(self, *, last: bool = False) -> list[Row]:
        """Takes the whole rows out of `unread`. With `last`, the rest is a row too."""


@dataclass(frozen=True)
class DelimitedFormat:
    """The delimiters, quoting and escapes of a text file of rows."""

    delimiter: bytes = b"\t"
    terminator: bytes = b"\n"
    quote: bytes = b""
    escape: bytes = b"\\"
    null: bytes = b"\\N"
    # As in PostgreSQL's CSV: quotes may start anywhere in a field, and the escape means something only inside them.
    csv: bool = False
    # The text that comes before each row. A line without it is not a row.
    prefix: bytes = b""
    skipped: int = 0


class DelimitedReader:
    """The `RowReader` of a file in a `DelimitedFormat`."""

    def __init__(self, format: DelimitedFormat) -> None:
        self.unread = bytearray()
        self._format = format
        self._skipped = format.skipped
        # A row that has not ended is read again only once it has doubled, so that a long one takes linear time.
        self._due = 0
        never = b"(?!)"
        signs = {
            b"e": re.escape(format.escape) or never,
            b"q": re.escape(format.quote) or never,
            b"end": b"%b|%b" % (re.escape(format.terminator), re.escape(format.delimiter)),
            b"plain": b"[^%b]++"
            % re.escape(format.escape + format.quote + format.delimiter[:1] + format.terminator[:1]),
        }
        if format.csv:
            field = rb"(?:%(plain)b|%(q)b(?:%(plain)b|%(e)b(?:%(q)b|%(e)b)|(?!%(q)b).)*+%(q)b|(?!%(q)b|%(end)b).)*+"
        else:
            field = (
                rb"%(q)b(?:%(plain)b|%(q)b%(q)b|(?!%(q)b)%(e)b.|(?!%(q)b(?:%(end)b)).)*+%(q)b"
                rb"|(?!%(q)b)(?:%(plain)b|(?!%(q)b)%(e)b.|(?!%(end)b).)*+"
            )
        self._field = re.compile((b"(" + field + b")(%(end)b)") % signs, re.DOTALL)
        escaped = rb"%(e)b(%(q)b|%(e)b)|%(q)b()" if format.csv else rb"%(q)b(%(q)b)|(?!%(q)b)%(e)b(.)"
        self._escaped = re.compile(escaped % signs, re.DOTALL)

    def read(self, *, last: bool = False) -> list[Row]:
        format = self._format
        if len(self.unread) < self._due and not last:
            return []
        data = bytes(self.unread)
        if last and data and not data.endswith(format.terminator):
            data += format.terminator
        unusual = (format.quote, format.escape + format.delimiter, format.escape + format.terminator, format.prefix)
        simple = not any(sign and sign in data for sign in unusual[: 4 if format.escape and not format.csv else 1])
        rows, done = self._split(data) if simple and not format.prefix else self._scan(data)
        if last and done < len(data):
            # A quote is never closed. The server may yet make a row of it.
            rows, done = [*rows, [self._value(each) for each in data[done:].split(format.delimiter)]], len(data)
        del self.unread[:done]
        self._due = 2 * len(self.unread)
        skipped, self._skipped = self._skipped, max(self._skipped - len(rows), 0)
        return rows[skipped:]

    def _split(self, data: bytes) -> tuple[list[Row], int]:
        format = self._format
        *lines, rest = (
            data.replace(b"\r\n", b"\n").split(b"\n") if format.terminator == b"\n" else data.split(format.terminator)
        )
        null, escape, value = format.null, format.escape or None, self._value
        rows: list[Row] = [
            [
                None if each == null else value(each) if escape and escape in each else each
                for each in line.split(format.delimiter)
            ]
            for line in lines
        ]
        return rows, len(data) - len(rest)

    def _scan(self, data: bytes) -> tuple[list[Row], int]:
        format = self._format
        rows: list[Row] = []
        row: Row = []
        at = done = 0
        while True:
            if format.prefix and not row:
                if (at := data.find(format.prefix, at)) < 0:
                    break
                at += len(format.prefix)
            if (found := self._field.match(data, at)) is None:
                break
            at, ends = found.end(), found[2] == format.terminator
            row.append(self._value(found[1].removesuffix(b"\r") if ends else found[1]))
            if ends:
                rows.append(row)
                row, done = [], at
        return rows, done

    def _value(self, field: bytes) -> bytes | None:
        format = self._format
        if field == format.null or (field == b"NULL" and format.quote and not format.csv):
            return None
        if format.quote and field.startswith(format.quote) and field.endswith(format.quote):
            field = field[1:-1]
        if format.csv:
            return self._escaped.sub(lambda found: found[1] or b"", field)
        return self._escaped.sub(lambda found: found[1] or _CONTROLS.get(found[2], found[2]), field)
