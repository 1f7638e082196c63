"""Reads the rows of a delimited file as a server would, for COPY FROM and LOAD DATA. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from protocols.transport import large
from protocols.transport.scanning import run_end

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
        # The steps of a field's text outside quotes and inside them, other than over plain text.
        if format.csv:
            outside, inside = rb"(?!%(q)b|%(end)b)." % signs, rb"%(e)b(?:%(q)b|%(e)b)|(?!%(q)b)." % signs
            field = rb"(?:%(plain)b|%(q)b(?:%(plain)b|%(in)b)*+%(q)b|%(out)b)*+"
        else:
            outside = rb"(?!%(q)b)%(e)b.|(?!%(end)b)." % signs
            inside = rb"%(q)b%(q)b|(?!%(q)b)%(e)b.|(?!%(q)b(?:%(end)b))." % signs
            field = rb"%(q)b(?:%(plain)b|%(in)b)*+%(q)b|(?!%(q)b)(?:%(plain)b|%(out)b)*+"
        signs |= {b"in": inside, b"out": outside}
        self._field = re.compile((b"(" + field + b")(%(end)b)") % signs, re.DOTALL)
        self._end = re.compile(signs[b"end"])
        escaped = (rb"%(e)b(%(q)b|%(e)b)|%(q)b()" if format.csv else rb"%(q)b(%(q)b)|(?!%(q)b)%(e)b(.)") % signs
        self._escaped = re.compile(escaped, re.DOTALL)
        self._signs = signs | {
            b"escaped": (rb"%(e)b(?:%(q)b|%(e)b)|." if format.csv else rb"%(q)b%(q)b|(?!%(q)b)%(e)b.|.") % signs
        }

    def read(self, *, last: bool = False) -> list[Row]:
        format = self._format
        if len(self.unread) < self._due and not last:
            return []
        if last and self.unread and not self.unread.endswith(format.terminator):
            self.unread += format.terminator
        data = large.copied(self.unread)
        unusual = (format.quote, format.escape + format.delimiter, format.escape + format.terminator, format.prefix)
        signs = unusual[: 4 if format.escape and not format.csv else 1]
        simple = len(data) <= large.LARGE and not any(sign and sign in data for sign in signs)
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
            if len(data) > large.LARGE:
                start, found = at, self._end_of_long(data, at)
                field = large.part(data, start, found.start()) if found else b""
            else:
                found = self._field.match(data, at)
                field = found[1] if found else b""
            if found is None:
                break
            at, ends = found.end(), found[found.lastindex or 0] == format.terminator
            row.append(self._value(large.part(field, 0, len(field) - 1) if ends and field.endswith(b"\r") else field))
            if ends:
                rows.append(row)
                row, done = [], at
        return rows, done

    def _end_of_long(self, data: bytes, at: int) -> re.Match[bytes] | None:
        """The delimiter or terminator that `_field` would find, a window at a time."""
        format = self._format
        while True:
            if format.quote and data.startswith(format.quote, at):
                at = self._run_end(b"in", data, at + len(format.quote))
                if not data.startswith(format.quote, at):
                    return None
                at += len(format.quote)
                if not format.csv:
                    return self._end.match(data, at)
            at = self._run_end(b"out", data, at)
            if not (format.csv and data.startswith(format.quote, at)):
                return self._end.match(data, at)

    def _run_end(self, steps: bytes, data: bytes, at: int) -> int:
        at = run_end(self._repeated(steps, guarded=True), data, at)
        return run_end(self._repeated(steps, guarded=False), data, at)

    def _repeated(self, steps: bytes, *, guarded: bool) -> re.Pattern[bytes]:
        """If `guarded`, it takes no step so near a window's end that what follows could change it."""
        format = self._format
        reach = 2 * len(format.quote + format.escape) + len(format.delimiter + format.terminator)
        guard = b"(?=.{%d})" % reach if guarded else b""
        return re.compile(b"(?:%b|%b(?:%b))*+" % (self._signs[b"plain"], guard, self._signs[steps]), re.DOTALL)

    def _value(self, field: bytes) -> bytes | None:
        format = self._format
        if field == format.null or (field == b"NULL" and format.quote and not format.csv):
            return None
        if format.quote and field.startswith(format.quote) and field.endswith(format.quote):
            field = large.part(field, 1, len(field) - 1)
        return self._unescaped(field) if len(field) <= large.LARGE else large.gathered(self._unescaped_parts(field))

    def _unescaped_parts(self, field: bytes) -> Iterator[bytes]:
        whole_escapes, at = self._repeated(b"escaped", guarded=True), 0
        while (found := whole_escapes.match(field, at, at + large.SLICE)) and found.end() > at:
            yield self._unescaped(found[0])
            at = found.end()
        yield self._unescaped(field[at:])

    def _unescaped(self, text: bytes) -> bytes:
        if self._format.csv:
            return self._escaped.sub(lambda found: found[1] or b"", text)
        return self._escaped.sub(lambda found: found[1] or _CONTROLS.get(found[2], found[2]), text)
