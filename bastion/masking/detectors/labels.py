"""Numbers that count only where something says what they are: a keyword before them, or their column's name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from bastion.masking.detectors.contract import CONTEXT, Detector, Finder, Source, Span
from bastion.masking.detectors.digits import number_tail
from bastion.masking.detectors.spelling import any_case

# Where the number that starts at an index ends, if it is a value. It may look no further than `number_tail` holds.
Read = Callable[[bytes, int], int | None]

_GAP = re.compile(rb"(?:\d(?=[\"' ]{0,2}[:=]))?(:[ \t]{0,8}\r?\n[ \t]{0,16}|(?:[^\d\r\n+(]|[+(](?![\d+])){0,40}+)")
_ASSIGNMENT = re.compile(rb"[:=]+")
_INSERT = re.compile(rb"[\w\"`, ]*+\)\s{0,16}values\s{0,16}\(", re.IGNORECASE)
_COLUMN_LIST = bytes(byte for byte in range(128) if re.match(rb"[\w\"`, ]", bytes([byte])))
_REACH = CONTEXT - 32
_LONGEST_ROW = 2048
_DELIMITERS = b"|\t;,"
_NAME = re.compile(rb"\s*+\"?(?:[\w\x80-\xff()-]++ ?){1,4}\"?\s*+")
_DATA = re.compile(rb"\d{3}|[:={]")


def labelled(kind: str, keywords: str, read: Read) -> tuple[Source, ...]:
    """`keywords` are whole words, or parts of a name like `home_phone` or `homePhone`."""
    words = keywords.split()
    loose = b"|".join(map(any_case, words))
    humped = b"|".join(word.capitalize().encode() for word in words)
    named = rb"(?:[^A-Za-z](?:%b)|[a-z](?:%b))s?" % (loose, humped)
    keyword = re.compile(named + rb"(?:[^A-Za-z]|(?<=[a-z])[A-Z])")

    def confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
        values = {}
        for _, end in hits:
            after = end - 1
            if text[after - 1 : end].isupper() and text[after - 1 : end].isalpha():
                continue
            if text.endswith(b".zip", 0, after) and text[after] not in b'"=':
                continue
            for start in (_after_keyword(text, after), _inserted(text, after)):
                if start and start < len(text) and (stop := read(text, start)):
                    values[start] = stop
        return list(values.items())

    header = named + rb"(?:[_ A-Z0-9(][\w ()]{0,24})?\"? *[,;|\t\r\n]"
    return Detector(kind, (named + rb"[^a-z]",), confirm, number_tail, False), _Columns(kind, (header,), keyword, read)


def _after_keyword(text: bytes, position: int) -> int | None:
    gap = _GAP.match(text, position)
    # A second assignment on the way means that the number is another key's.
    if gap is None or gap[1][-1:].isalpha() or len(_ASSIGNMENT.findall(gap[1])) > 1:
        return None
    return gap.end()


@cache
def _cells(delimiter: bytes, quote: bytes, count: int) -> bytes:
    """So many cells, and the opening of the next. A quote that is not closed yet matches nothing."""
    parts = {b"d": re.escape(delimiter), b"q": quote, b"n": count}
    return rb"(?:(?:%(q)b[^%(q)b\n]*+%(q)b|[^%(d)b%(q)b\n])*+%(d)b){%(n)d} *+%(q)b?(?=[\d+(])" % parts


def _inserted(text: bytes, position: int) -> int | None:
    """Where a column's value is, in `INSERT INTO t (columns) VALUES (...)`."""
    found = _INSERT.match(text, position, position + _REACH)
    if found is None:
        return None
    before = text[max(0, position - _REACH) : position]
    first = position - len(before) + len(before.rstrip(_COLUMN_LIST))
    value = re.compile(_cells(b",", b"'", text.count(b",", first, position))).match(text, found.end(), first + _REACH)
    return value.end() if value and text[first - 1] == ord("(") else None


@dataclass(frozen=True, eq=False)
class _Columns:
    kind: str
    triggers: tuple[bytes, ...]
    keyword: re.Pattern[bytes]
    read: Read
    needs_starts = False

    def finder(self) -> Finder:
        return _Table(self)


@dataclass(frozen=True)
class _Header:
    cells: tuple[re.Pattern[bytes], ...]
    # A line that cannot be a row of this table.
    ending: re.Pattern[bytes]


class _Table(Finder):
    """Follows CSV and tables drawn with bars, from a header that names the kind to the first line of another shape."""

    def __init__(self, source: _Columns) -> None:
        super().__init__()
        self._source = source
        self._header: _Header | None = None
        # The line feed before the unfinished line. None within a line that is too long to be a row.
        self._line: int | None = 0

    @property
    def needs(self) -> int:
        return self.tail - CONTEXT if self._line is None else min(self._line - 1, self.tail - CONTEXT)

    def shift(self, count: int) -> None:
        self.tail -= count
        if self._line is not None:
            self._line -= count

    def rewind(self, text: bytes) -> None:
        self.tail = min(self.tail, len(text))

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> list[Span]:
        low, values = self.tail, []
        begin = text.find(b"\n", low) if self._line is None else self._line
        if begin >= 0 and (hits or self._header):
            for line in self._header_lines(text, hits, begin):
                end = text.index(b"\n", line + 1)
                if header := self._read_header(text[line + 1 : end]):
                    values += self._rows(text, closed, begin, line + 1)
                    self._header, begin = header, end
            values += self._rows(text, closed, begin, len(text))
        last = text.rfind(b"\n", max(begin, 0)) if begin >= 0 else -1
        self._line = last if last >= 0 and len(text) - last < 2 * _LONGEST_ROW else None
        self.tail = high = max(low, number_tail(text)) if self._header and not final else len(text)
        return [span for span in values if low <= span[0] < high]

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> list[Span]:
        values = [] if self._line is None else self._values(closed, self._line, len(closed))
        return [span for span in values if span[0] >= self.tail]

    @staticmethod
    def _header_lines(text: bytes, hits: Sequence[Span], begin: int) -> list[int]:
        lines, done = [], begin
        for _, end in hits:
            if end - 1 > done:
                if (done := text.find(b"\n", end - 1)) < 0:
                    break
                if (line := text.rfind(b"\n", max(begin, done - _LONGEST_ROW), done)) >= 0:
                    lines.append(line)
        return lines

    def _read_header(self, line: bytes) -> _Header | None:
        if _DATA.search(line):
            return None
        delimiter = next((bytes([byte]) for byte in _DELIMITERS if byte in line), b"")
        names = line.split(delimiter) if delimiter else [line]
        places = [place for place, name in enumerate(names) if self._source.keyword.search(b" %b " % name)]
        if not places or not all(_NAME.fullmatch(names[place]) for place in places):
            return None
        other = rb"[^%b\n]" % re.escape(delimiter) if delimiter else rb"(?=[^\n]*[A-Za-wyz$#])[^\n]"
        ending = rb"\n(?![-+= \r]*\n)(?=%b)%b{0,%d}+\n" % (other, other if delimiter else rb"[^\n]", _LONGEST_ROW)
        cells = tuple(re.compile(rb"\n" + _cells(delimiter or b"|", b'"', place)) for place in places[:16])
        return _Header(cells, re.compile(ending))

    def _rows(self, text: bytes, closed: bytes, begin: int, end: int) -> list[Span]:
        if self._header is None:
            return []
        ending = self._header.ending.search(text, begin, end)
        values = self._values(closed, begin, ending.end() if ending else end)
        if ending:
            self._header = None
        return values

    def _values(self, closed: bytes, begin: int, end: int) -> list[Span]:
        read = self._source.read
        return [
            (row.end(), stop)
            for cell in (self._header.cells if self._header else ())
            for row in cell.finditer(closed, begin, end)
            if row.end() - row.start() <= _LONGEST_ROW and (stop := read(closed, row.end()))
        ]
