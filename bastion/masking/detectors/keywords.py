"""Numbers that count only where something says what they are: a keyword before them, or their column's name."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from bastion.masking.detectors.contract import CONTEXT, Span, ValueFinder, Values, ValueSource, any_case, bounded
from bastion.masking.detectors.digits import number_tail

# Where the number that starts at an index ends, if it is a value. It may look no further than `number_tail` does.
NumberReader = Callable[[bytes, int], int | None]

_NEXT_LINE = rb"(?::[ \t]{0,8}|\": \[)\r?\n[ \t]{0,16}\"?"
_GAP = re.compile(rb"(?:\d(?=[\"' ]{0,2}[:=]))?(%b|(?:[^\d\r\n+(]|[+(](?![\d+])){0,40}+)" % _NEXT_LINE)
_NEXT_ITEM = re.compile(rb"[\"']?,\s{0,18}+[\"']?(?=[\d+(])")
_ASSIGNMENT = re.compile(rb"[:=]+")
_INSERT = re.compile(rb"[\w\"`, ]*+\)\s{0,16}values\s{0,16}\(", re.IGNORECASE)
_COLUMN_LIST = bytes(byte for byte in range(128) if re.match(rb"[\w\"`, ]", bytes([byte])))
_REACH = CONTEXT - 32
_LONGEST_ROW = 2048
_BAR = "│".encode()
_DELIMITERS = (_BAR, b"|", b"\t", b";", b",")
_RULE = rb"(?:[-+= \r]|\xe2[\x94\x95][\x80-\xbf])*+\n"
_DUMP = re.compile(rb"COPY [^(]++\(([^)]++)\) FROM stdin;\r?")
_NAME = re.compile(rb"\s*+\"?(?:[\w\x80-\xff()-]++ ?){1,4}\"?\s*+")
_DATA = re.compile(rb"\d{3}|[:={]")


def labelled(kind: str, keywords: str, read: NumberReader) -> tuple[ValueSource, ...]:
    """`keywords` are whole words, or parts of a name like `home_phone` or `homePhone`."""
    words = keywords.split()
    loose = b"|".join(map(any_case, words))
    humped = b"|".join(word.capitalize().encode() for word in words)
    named = rb"(?:[^A-Za-z](?:%b)|[a-z](?:%b))s?" % (loose, humped)
    keyword = re.compile(named + rb"(?:[^A-Za-z]|(?<=[a-z])[A-Z])")

    def confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
        values: dict[int, int] = {}
        for _, end in hits:
            after = end - 1
            if text[after - 1 : end].isupper() and text[after - 1 : end].isalpha():
                continue
            if text.endswith(b".zip", 0, after) and text[after] not in b'"=':
                continue
            if start := _after_keyword(text, after):
                values.update(_listed(text, after, start, read))
            if (start := _inserted(text, after)) and (stop := read(text, start)):
                values[start] = stop
        return list(values.items())

    header = named + rb"(?:[_ A-Z0-9()][\w ()]{0,24})?\"? *(?:[,;|)\t\r\n]|%b)" % _BAR
    after_keyword = bounded(kind, (named + rb"[^a-z]",), confirm, number_tail, needs_starts=False)
    return after_keyword, ValueSource(frozenset([kind]), (header,), partial(_ColumnFinder, kind, keyword, read))


def _after_keyword(text: bytes, position: int) -> int | None:
    gap = _GAP.match(text, position)
    # A second assignment on the way means that the number is another key's.
    if gap is None or gap[1][-1:].isalpha() or len(_ASSIGNMENT.findall(gap[1])) > 1:
        return None
    return gap.end()


def _listed(text: bytes, keyword: int, start: int, read: NumberReader) -> Iterator[Span]:
    """The value at `start`, and those after it if it opens a list, as in `"phones": [` or `cep IN (`."""
    opens = b"[" in (gap := text[keyword:start]) or b"(" in gap
    while start < min(len(text), keyword + _REACH) and (stop := read(text, start)):
        yield start, stop
        if not (opens and (comma := _NEXT_ITEM.match(text, stop))):
            return
        start = comma.end()


def _other_than(delimiter: bytes, also: bytes = b"") -> bytes:
    """One byte of a line, where the delimiter does not start."""
    if len(delimiter) > 1:
        return rb"(?:(?!%b)[^%b\n])" % (delimiter, also)
    return rb"[^%b%b\n]" % (re.escape(delimiter), also)


@cache
def _cells(delimiter: bytes, quote: bytes, count: int) -> bytes:
    """So many cells, and the opening of the next. A quote that is not closed yet matches nothing."""
    parts = {b"d": re.escape(delimiter), b"q": quote, b"n": count, b"o": _other_than(delimiter, quote)}
    return rb"(?:(?:%(q)b[^%(q)b\n]*+%(q)b|%(o)b)*+%(d)b){%(n)d} *+%(q)b?(?=[\d+(])" % parts


def _inserted(text: bytes, position: int) -> int | None:
    """Where a column's value is, in `INSERT INTO t (columns) VALUES (...)`."""
    found = _INSERT.match(text, position, position + _REACH)
    if found is None:
        return None
    before = text[max(0, position - _REACH) : position]
    first = position - len(before) + len(before.rstrip(_COLUMN_LIST))
    value = re.compile(_cells(b",", b"'", text.count(b",", first, position))).match(text, found.end(), first + _REACH)
    return value.end() if value and text[first - 1] == ord("(") else None


@dataclass(frozen=True)
class _Header:
    cells: tuple[re.Pattern[bytes], ...]
    # A line that cannot be a row of this table.
    ending: re.Pattern[bytes]


class _ColumnFinder(ValueFinder):
    """Follows CSV and tables drawn with bars, from a header that names the kind to the first line of another shape."""

    def __init__(self, kind: str, keyword: re.Pattern[bytes], read: NumberReader) -> None:
        self._kind = kind
        self._keyword = keyword
        self._read = read
        self._header: _Header | None = None
        # The line feed before the unfinished line. None within a line that is too long to be a row.
        self._line: int | None = 0

    @property
    def keep_from(self) -> int:
        return self.tail - CONTEXT if self._line is None else min(self._line - 1, self.tail - CONTEXT)

    def shift(self, count: int) -> None:
        self.tail -= count
        if self._line is not None:
            self._line -= count

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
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
        return [Values(self._kind, [span for span in values if low <= span[0] < high])]

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        values = [] if self._line is None else self._values(closed, self._line, len(closed))
        return [Values(self._kind, [span for span in values if span[0] >= self.tail])]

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
        quote = b'"'
        if dump := _DUMP.fullmatch(line):
            # pg_dump's rows are set apart by tabs, and quote nothing.
            line, quote = dump[1].replace(b", ", b"\t"), b"\0"
        elif _DATA.search(line):
            return None
        delimiter = next((delimiter for delimiter in _DELIMITERS if delimiter in line), b"")
        names = line.split(delimiter) if delimiter else [line]
        places = [place for place, name in enumerate(names) if self._keyword.search(b" %b " % name)]
        if not places or not all(_NAME.fullmatch(names[place]) for place in places):
            return None
        other = _other_than(delimiter) if delimiter else rb"(?=[^\n]*[A-Za-wyz$#])[^\n]"
        ending = rb"\n(?!%b)(?=%b)%b{0,%d}+\n" % (_RULE, other, other if delimiter else rb"[^\n]", _LONGEST_ROW)
        cells = tuple(re.compile(rb"\n" + _cells(delimiter or b"|", quote, place)) for place in places[:16])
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
        read = self._read
        return [
            (row.end(), stop)
            for cell in (self._header.cells if self._header else ())
            for row in cell.finditer(closed, begin, end)
            if row.end() - row.start() <= _LONGEST_ROW and (stop := read(closed, row.end()))
        ]
