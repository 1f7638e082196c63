"""The rows of `COPY ... TO STDOUT`, as cells. The server sends each row as a message of its own."""

import re
from collections.abc import Mapping, Sequence

from protocols.contract import Malformed
from protocols.postgres.wire import Cell


def is_readable(options: Mapping[str, str]) -> bool:
    encoding = options.get("encoding", "utf8").lower().replace("-", "")
    return options.get("format", "text").lower() in ("text", "csv") and encoding == "utf8"


class Layout:
    def __init__(self, options: Mapping[str, str], count: int) -> None:
        self.header = options.get("header", "false").lower() not in ("false", "off", "0")
        self._count = count
        self._csv = options.get("format", "text").lower() == "csv"
        self._delimiter = options.get("delimiter", "," if self._csv else "\t").encode()
        self._null = options.get("null", "" if self._csv else "\\N").encode()
        self._quote = options.get("quote", '"').encode()
        self._escape = options.get("escape", self._quote.decode()).encode()
        signs = {b"d": re.escape(self._delimiter), b"q": re.escape(self._quote), b"e": re.escape(self._escape)}
        quoted = rb"%(q)b(?:%(e)b[%(q)b%(e)b]|[^%(q)b])*+%(q)b|[^%(d)b]*+"
        cell = (quoted if self._csv else rb"(?:\\.|[^\\%(d)b])*+") % signs
        self._cell = re.compile(rb"(%b)%b" % (cell, signs[b"d"]), re.DOTALL)
        self._escaped = re.compile((rb"%(e)b([%(q)b%(e)b])" % signs) if self._csv else rb"\\(.)", re.DOTALL)

    def split(self, line: bytes) -> list[bytes]:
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

    def join(self, pieces: Sequence[bytes]) -> bytes:
        return self._delimiter.join(pieces) + b"\n"


_CONTROLS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}
_LETTERS = {control: letter for letter, control in _CONTROLS.items()}
