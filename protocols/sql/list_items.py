"""Reads a run of items of one list in a statement, and finds those that differ from earlier ones only in literals.

It knows only a part of SQL's lexis, on which it agrees with both servers, and stops before an item that has anything
else: a comment, a variable, a subquery, strings that follow one another. An item is read with the comma, WHEN or OR
after it. So if one that is kept is a whole item, as the real parser will tell, so is any other of its shape.
"""

from array import array
from typing import TYPE_CHECKING

import cython

if TYPE_CHECKING:
    # Cython's own stubs allow a character to be a number too.
    from builtins import str as Py_UCS4
else:
    from cython import Py_UCS4

# What the items are: rows of VALUES, values between commas, the arms of a CASE, or the operands of OR.
ROWS, VALUES, ARMS, OPERANDS = range(4)
# Two of each shape are kept, since the analysis tells one from several.
_KEPT = 2
# An item that is beyond these is left to the caller, which may find lists inside it.
_LONGEST_ITEM = 64 << 10
_MOST_LITERALS = 64
_DEEPEST = 8
_LONGEST_TEXT = 1000
_LARGEST = "9223372036854775807"
_QUERIES = frozenset({"select", "values", "table", "with", "over", "order"})
# Outside brackets, these end the expression that an item is a part of.
CLAUSES = _QUERIES | frozenset(
    {"from", "where", "group", "having", "limit", "offset", "fetch", "window", "on", "using", "set", "returning", "as"}
    | {"union", "intersect", "except", "join", "straight_join", "into", "for", "do", "by"}
)
_OF_CASE = frozenset({"case", "when", "then", "else", "end"})


class Repeats:
    """The literals that were left out in favour of one that was kept."""

    def __init__(self, start: int, text: str, is_counted: bool) -> None:
        self.start = start
        self.text = text
        # The start and the end of each, in turn.
        self.spans = array("I")
        # Some differ from the one that was kept, or they are in an array, whose length is a part of its value.
        self.differ = is_counted


@cython.cclass
class ItemReader:
    """The reader of the items that start at one place."""

    # Where the next item starts.
    at = cython.declare(cython.Py_ssize_t, visibility="readonly")
    # How many tokens the items that were kept have, and how many parameters were left out.
    tokens = cython.declare(cython.Py_ssize_t, visibility="readonly")
    parameters = cython.declare(cython.Py_ssize_t, visibility="readonly")
    _text: str
    _kind: cython.int
    _mysql: cython.bint
    _backslashes: cython.bint
    _ansi: cython.bint
    _is_array: cython.bint
    _limit: cython.Py_ssize_t
    # For each column, how often each shape has been kept, and then the `Repeats` of each literal in the first of them.
    _columns: list[dict[str, list[object]]]
    _repeats: list[Repeats]
    _gaps: list[int]
    # Of the item that is being read: its cells' shapes, its literals' spans, and how many tokens it has.
    _shapes: list[str]
    _spans: list[int]
    _firsts: list[int]
    _count: cython.Py_ssize_t
    _class: str

    def __init__(self, text: str, at: int, kind: int, *, mysql: bool, backslashes: bool, ansi: bool) -> None:
        """`backslashes` escape in any string, and with `ansi`, double quotes make a name."""
        self._text, self.at, self._kind = text, at, kind
        self._mysql, self._backslashes, self._ansi = mysql, backslashes, ansi
        self._is_array = text[at - 1 : at] == "["
        self.tokens = self.parameters = self._limit = self._count = 0
        self._columns, self._repeats, self._gaps = [], [], []
        self._shapes, self._spans, self._firsts, self._class = [], [], [], ""

    def found(self) -> tuple[list[int], list[Repeats]]:
        """The start and the end, in turn, of each stretch of items that can be left out, and the literals in those."""
        return self._gaps, [each for each in self._repeats if each.spans]

    def read(self, size: cython.Py_ssize_t) -> bool:
        """Reads the items that start in the next `size` characters. Returns whether there may be more."""
        stop: cython.Py_ssize_t = self.at + size
        end: cython.Py_ssize_t
        while self.at < stop:
            self._shapes, self._spans, self._firsts, self._count = [], [], [], 0
            self._limit = min(self.at + _LONGEST_ITEM, len(self._text) - 2)
            end = self._row(self.at) if self._kind == ROWS else self._cell(self.at)
            if end < 0:
                return False
            if self._is_repeat():
                self._leave_out(end)
            else:
                self._keep()
            self.at = end
        return True

    @cython.cfunc
    def _is_repeat(self) -> cython.bint:
        column: cython.Py_ssize_t
        if len(self._shapes) > len(self._columns):
            return False
        for column in range(len(self._shapes)):
            known = self._columns[column].get(self._shapes[column])
            if known is None or known[0] != _KEPT:
                return False
        return True

    @cython.cfunc
    def _keep(self) -> None:
        self.tokens += self._count
        firsts = [*self._firsts, len(self._spans)]
        for column, shape in enumerate(self._shapes):
            if column == len(self._columns):
                self._columns.append({})
            if shape in self._columns[column]:
                self._columns[column][shape][0] = _KEPT
                continue
            known: list[object] = [1]
            for index in range(firsts[column], firsts[column + 1], 2):
                start, end = self._spans[index], self._spans[index + 1]
                self._repeats.append(Repeats(start, self._text[start:end], self._is_array))
                known.append(self._repeats[-1])
            self._columns[column][shape] = known

    @cython.cfunc
    def _leave_out(self, after: cython.Py_ssize_t) -> None:
        index: cython.Py_ssize_t = 0
        column: cython.Py_ssize_t
        number: cython.Py_ssize_t
        for column in range(len(self._shapes)):
            known = self._columns[column][self._shapes[column]]
            for number in range(1, len(known)):
                repeats, start, end = known[number], self._spans[index], self._spans[index + 1]
                assert isinstance(repeats, Repeats)
                repeats.spans.append(start)
                repeats.spans.append(end)
                if not repeats.differ and self._text[start:end] != repeats.text:
                    repeats.differ = True
                self.parameters += self._text[start] in "$?"
                index += 2
        if self._gaps and self._gaps[-1] == self.at:
            self._gaps[-1] = after
        else:
            self._gaps += [self.at, after]

    @cython.cfunc
    def _row(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Like `_cell`, it returns the place after what it has read, or -1."""
        at = self._after(at, "(")
        while at >= 0:
            at = self._cell(at)
            if at >= 0 and self._text[at - 1] == ")":
                self._count += 2
                return self._after(at, ",")
        return -1

    @cython.cfunc
    def _after(self, at: cython.Py_ssize_t, sign: Py_UCS4) -> cython.Py_ssize_t:
        while at < self._limit and self._text[at] in " \t\r\n":
            at += 1
        return at + 1 if at < self._limit and self._text[at] == sign else -1

    @cython.cfunc
    def _cell(self, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        text: str = self._text
        shape: str = ""
        done: cython.Py_ssize_t = at
        first: cython.Py_ssize_t = len(self._spans)
        depth: cython.int = 0
        start: cython.Py_ssize_t
        char: Py_UCS4
        following: Py_UCS4
        # The first character of the token before, which is a quote for any string.
        before: Py_UCS4 = " "
        while at < self._limit:
            start, char, following = at, text[at], text[at + 1]
            if char in " \t\r\n":
                at += 1
                continue
            self._count += 1
            at = self._literal(at, char, following)
            if at < 0:
                return -1
            if at > start:
                if before in "'." or len(self._spans) - first >= 2 * _MOST_LITERALS:
                    return -1
                shape, done, before = shape + text[done:start] + self._class, at, "'"
                self._spans.append(start)
                self._spans.append(at)
                continue
            at += 1
            if _is_letter(char):
                while at < self._limit and (_is_letter(text[at]) or "0" <= text[at] <= "9"):
                    at += 1
                role = self._role(text[start:at].lower(), depth)
                if role == "barred" or (role and (before == "." or text[at] == ".")):
                    return -1
                if role:
                    return self._ended(shape + text[done:at], first, at) if _ends_token(text[at]) else -1
            elif (char == '"' and self._ansi) or (char == "`" and self._mysql):
                at = text.find(char, at, self._limit) + 1
                if not at or "\0" in text[start:at]:
                    return -1
            elif char == "(" or (char == "[" and not self._mysql):
                depth += 1
                if depth > _DEEPEST:
                    return -1
            elif depth and (char == ")" or (char == "]" and not self._mysql)):
                depth -= 1
            elif char in ",)" and not depth:
                is_end = self._kind == ROWS or (self._kind == VALUES and char == ",")
                return self._ended(shape + text[done:at], first, at) if is_end else -1
            elif char not in ",.:+-*/%|=<>!~" or self._is_unsafe(char, following):
                return -1
            before = char
        return -1

    @cython.cfunc
    def _ended(self, shape: str, first: cython.Py_ssize_t, at: cython.Py_ssize_t) -> cython.Py_ssize_t:
        self._shapes.append(shape)
        self._firsts.append(first)
        return at if at < self._limit else -1

    @cython.cfunc
    def _role(self, word: str, depth: cython.int) -> str:
        """Whether a word is "barred" from an item, is its "end", or neither."""
        # What MySQL's JSON functions mean depends on the values of their arguments.
        if word in _QUERIES or (self._mysql and word.startswith("json")):
            return "barred"
        if depth or self._kind == ROWS:
            return ""
        if self._kind == VALUES:
            return "barred" if word in CLAUSES else ""
        if word == ("when" if self._kind == ARMS else "or"):
            return "end"
        return "barred" if word in CLAUSES or (word in _OF_CASE and (word != "then" or self._kind != ARMS)) else ""

    @cython.cfunc
    def _is_unsafe(self, char: Py_UCS4, following: Py_UCS4) -> cython.bint:
        """Whether two characters start or end a comment, start a number, or are MySQL's operator for JSON."""
        if char == "-":
            return following == "-" or (following == ">" and self._mysql)
        if char == ".":
            return following == "." or "0" <= following <= "9"
        return (char == "/" and following == "*") or (char == "*" and following == "/")

    @cython.cfunc
    def _literal(self, at: cython.Py_ssize_t, char: Py_UCS4, following: Py_UCS4) -> cython.Py_ssize_t:
        """Returns the end of a literal or a parameter, and sets its class. With none there, it returns `at`."""
        end: cython.Py_ssize_t
        if char == "'" or (char == '"' and not self._ansi):
            return self._string(at, "\1", self._backslashes)
        if following == "'" and char in "xXbB":
            self._class = "\2" + self._text[at]
            end = self._digits(at + 2, char in "xX", char in "bB")
            return end + 1 if end < self._limit and self._text[end] == "'" and self._text[end + 1] != "'" else -1
        if following == "'" and (char in "nN" if self._mysql else char in "eE"):
            return self._string(at + 1, "\3", self._backslashes or not self._mysql)
        if char == "0" and following == "x" and self._mysql:
            self._class, end = "\4", self._digits(at + 2, True, False)
            end = end if end > at + 2 else -1
        elif "0" <= char <= "9":
            end = self._number(at)
        elif char == "?" and self._mysql:
            self._class, end = "\5", at + 1
        elif char == "$" and not self._mysql and "1" <= following <= "9":
            self._class, end = "\5", self._digits(at + 1, False, False)
            end = end if end - at <= 6 else -1
        else:
            return at
        # Nothing may touch it that could make it a part of a name.
        if end < 0 or end >= self._limit or not _ends_token(self._text[end]) or self._text[end] == "'":
            return -1
        return end if _ends_token(self._text[at - 1]) else -1

    @cython.cfunc
    def _string(self, at: cython.Py_ssize_t, kind: str, escapes: cython.bint) -> cython.Py_ssize_t:
        text: str = self._text
        start: cython.Py_ssize_t = at
        quote: Py_UCS4 = text[at]
        char: Py_UCS4
        at += 1
        while at < self._limit:
            char = text[at]
            if char == quote and text[at + 1] != quote:
                # The analysis does not keep the text of a long one.
                self._class = kind if at - start < _LONGEST_TEXT else kind + kind
                return at + 1
            if char == "\0" and not self._mysql:
                return -1
            at += 2 if char == quote or (escapes and char == "\\") else 1
        return -1

    @cython.cfunc
    def _digits(self, at: cython.Py_ssize_t, hexadecimal: cython.bint, binary: cython.bint) -> cython.Py_ssize_t:
        char: Py_UCS4
        while at < self._limit:
            char = self._text[at]
            if not (char in "01" if binary else "0" <= char <= "9" or (hexadecimal and char in "abcdefABCDEF")):
                break
            at += 1
        return at

    @cython.cfunc
    def _number(self, start: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Numbers of one class are all ordinary, as `extents.of_text` sees it, or none is."""
        text: str = self._text
        whole: cython.Py_ssize_t = self._digits(start, False, False)
        at: cython.Py_ssize_t = whole
        if text[at] == "." and "0" <= text[at + 1] <= "9":
            at = self._digits(at + 1, False, False)
        if at < self._limit and text[at] in "eE":
            start = at + (2 if text[at + 1] in "+-" else 1)
            self._class, at = "\6", self._digits(start, False, False)
            return at if at > start else -1
        if at > whole:
            self._class = "\7" if whole - start <= 20 and at - whole <= 21 else "\6"
        elif at - start < 19 or (at - start == 19 and text[start:at] <= _LARGEST):
            self._class = "\16" if at - start <= 9 else "\17"
        elif at - start <= 20 and (text[start] == "0" or text[start:at] == "9223372036854775808"):
            return -1
        else:
            self._class = "\6"
        return at if at - start < _LONGEST_TEXT else -1


@cython.cfunc
def _is_letter(char: Py_UCS4) -> cython.bint:
    return "a" <= char <= "z" or "A" <= char <= "Z" or char == "_"


@cython.cfunc
def _ends_token(char: Py_UCS4) -> cython.bint:
    return char < "\x7f" and not (_is_letter(char) or "0" <= char <= "9" or char in "$.")
