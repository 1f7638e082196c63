"""The rows of an `INSERT`. Where it lists no columns, as in a dump, they are those of the `CREATE TABLE` before it."""

import re
from collections.abc import Mapping

from bastion.masking.layouts.finder import PROMPT, SEPARATOR, Findings, LayoutFinder, Reader, Undecided, slice_at
from bastion.masking.layouts.headers import LONGEST_HEADER, column_names, header_of
from bastion.masking.layouts.labelling import Labelling, Labels
from bastion.masking.layouts.rows import Cells, Header
from bastion.masking.layouts.strings import body_end

# A dump may define all its tables before it fills any.
_MOST_TABLES = 2048
_TABLE = rb"\s*+(?i:if not exists )?[`\"]?((?:[\w\x80-\xff$]++[`\"\]]?\.[`\"\[]?)*+[\w\x80-\xff$ ]+?)[`\"\]]?\s*+"
# What an interactive client puts before each further line of a statement.
_CONTINUED = rb"(?:\s++|\w++[-(][*!]?[#>] |(?:->|\.\.\.>) |--[^\r\n]*+[\r\n])"
_INSERT = re.compile(
    rb"\[?%b(?:\(([^()']++)\))?%b*+(?i:overriding \w+ value )?(?i:values?)(?![\w`\"])" % (_TABLE, _CONTINUED)
)
_CREATE = re.compile(rb"\[?%b\(" % _TABLE)
# Where a statement's head is over, whether or not it was understood.
_HEAD_END = re.compile(rb"(?i:\bvalues?\s*+\(|\bselect\s)|[;']|%b" % SEPARATOR)
_BRACKET = re.compile(rb"'[^'\r\n]*+'|[(),;]|%b" % SEPARATOR)
_COLUMN = re.compile(rb"\s*+(?:--[^\n]*+\s*+)*+(?:[`\"\[]([^`\"\]]++)|([\w\x80-\xff$]++))")
_CONSTRAINTS = frozenset(b"primary key unique constraint foreign check index fulltext spatial exclude".split())

_TOKEN = re.compile(
    rb"%b++|(?P<open>\()|(?P<close>\))|(?P<comma>,)|(?P<quote>[NEn]?['\"])|(?P<word>[\w.+-]{1,64}+)|(?P<end>;)|."
    % _CONTINUED,
    re.DOTALL,
)
# PostgreSQL's backslash is a character, and MySQL's an escape. Before a quote, what follows tells which.
_BODIES = {
    quote: re.compile(rb"(?:[^%(q)b\\]++|%(q)b%(q)b|\\%(q)b(?! ?[,)])|\\\\|\\)*+" % {b"q": bytes([quote])})
    for quote in b"'\""
}
_LONGEST_TOKEN = 96
_LINE_END = re.compile(rb"[\r\n]")


class _Tuples(Cells, Reader):
    """The values after `VALUES`. Each string in a column's expression is judged, as in `to_date('…')`."""

    def __init__(self, header: Header) -> None:
        super().__init__(header)
        self._depth = self._column = 0
        # For a string that goes on past a slice or a line: its quote and its labels.
        self._open: tuple[int, Labels] | None = None

    def may_mask(self, text: bytes, position: int) -> bool:
        return not PROMPT.match(text, position)

    def step(self, text: bytes, position: int, found: Findings) -> int:
        if text[position] in b"\r\n" or (text[position] == ord(" ") and not self._open):
            return position + 1
        # A token is whole once its line is, or a slice of it.
        if len(text) - position < _LONGEST_TOKEN and not _LINE_END.search(text, position):
            raise Undecided
        limit = position + _LONGEST_TOKEN
        if text[position - 1] in b"\r\n" and (
            PROMPT.match(text, position, limit) or text.startswith(SEPARATOR, position)
        ):
            self.done = True
            return position
        if self._open:
            return self._string(text, position, self._open[0], found)
        token = _TOKEN.match(text, position, limit)
        assert token
        if (kind := token.lastgroup) == "end":
            self.done = True
        elif kind == "open":
            self._column, self._depth = self._column if self._depth else 0, self._depth + 1
        elif not self._depth:
            self.done = kind not in (None, "comma") and token[0].upper() != b"ROW"
        elif kind == "close":
            self._depth -= 1
        elif kind == "comma":
            self._column += self._depth == 1
        elif kind == "quote":
            return self._string(text, token.end(), token[0][-1], found)
        elif kind == "word" and token[0][-1:].isdigit() and self._column in self._header.columns:
            found.value(self._labels(self._column, token[0]), *token.span())
        return token.end()

    def _string(self, text: bytes, start: int, quote: int, found: Findings) -> int:
        line, cut = slice_at(text, start)
        size, goes_on = body_end(_BODIES[quote], line, 0, cut)
        goes_on, end = goes_on or size == len(line), start + size
        if self._open:
            labels = self._open[1]
            found.piece(labels, start, end)
        else:
            labels = self._labels(self._column, line[:size]) if self._column in self._header.columns else ()
            found.start(labels, start, end, goes_on=goes_on)
        self._open = (quote, labels) if goes_on else None
        return end + (not goes_on)


class InsertFinder(LayoutFinder):
    """Masks the labelled columns of every row of an `INSERT`."""

    def __init__(self, labelling: Labelling) -> None:
        super().__init__(labelling)
        self._tables: Mapping[bytes, Header] = {}

    def _first_value(self, text: bytes, end: int) -> int:
        return len(text)

    def _open(self, text: bytes, end: int, final: bool, found: Findings) -> int:
        start, limit = end - 1, end + LONGEST_HEADER
        if text[end - 6 : end - 1].lower() == b"table":
            return self._define(text, start, final or len(text) >= limit)
        if not (over := _HEAD_END.search(text, start, limit)):
            if not final and len(text) < limit:
                raise Undecided
            return min(limit, len(text))
        if not (head := _INSERT.match(text, start, over.end())):
            return end
        header = header_of(column_names(head[2]), head[1], self._labelling) if head[2] else self._tables.get(head[1])
        if header and header.columns:
            self._reader = _Tuples(header)
            return head.end()
        return end

    def _define(self, text: bytes, start: int, complete: bool) -> int:
        """Notes a table's columns, and returns how far it has read."""
        names, depth, item = [], 0, start
        for bracket in _BRACKET.finditer(text, start, start + LONGEST_HEADER):
            mark = bracket[0]
            if mark in (b";", SEPARATOR):
                return bracket.end()
            if depth == 1 and mark in (b",", b")") and (column := _COLUMN.match(text, item, bracket.start())):
                names += [column[1] or column[2]] * (bool(column[1]) or column[2].lower() not in _CONSTRAINTS)
            depth += (mark == b"(") - (mark == b")")
            if depth == 1 and mark in (b"(", b","):
                item = bracket.end()
            if depth <= 0 and mark == b")":
                break
        else:
            if not complete:
                raise Undecided
            return min(start + LONGEST_HEADER, len(text))
        if (table := _CREATE.match(text, start)) and len(self._tables) < _MOST_TABLES:
            header = header_of(names, table[1], self._labelling)
            if header.columns or table[1] in self._tables:
                self._tables = {**self._tables, table[1]: header}
        return bracket.end()
