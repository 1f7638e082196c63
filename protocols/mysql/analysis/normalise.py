"""Rewrites a query in a small, plain SQL that leaves sqlglot nothing to guess.

Each name becomes `n7` and each value `7` or `'7'`, where 7 is its token's place. Special syntax becomes a call or an
operator with the same operands, and what decides nothing about values, such as a type or an index hint, is left out.
"""

import re
from dataclasses import dataclass, field

from protocols.mysql.analysis.cursor import TokenCursor, unexpected
from protocols.mysql.analysis.tokens import NotUnderstood, Token

_SYNTAX = re.compile(
    r"SELECT|DISTINCT|ALL|FROM|WHERE|GROUP|BY|HAVING|ORDER|LIMIT|AS|ON|USING|LEFT|RIGHT|OUTER|NATURAL|UNION|EXCEPT"
    r"|INTERSECT|WITH|RECURSIVE|AND|OR|NOT|IN|IS|LIKE|RLIKE|BETWEEN|CASE|WHEN|THEN|ELSE|EXISTS|NULL|ASC|DESC|OVER"
    r"|PARTITION|RANGE|ROWS|[-+*/%^~=<>.,]|<=>|<=|>=|<>|:="
)
# The server would not take these for names.
_REFUSED = re.compile(r"TABLE|VALUES|PROCEDURE|FETCH|FOR|LOCK|UNIQUE|SET|UPDATE|DELETE|INSERT|RETURNING|_ROWID|OF")
_RESPELT = {"!": "~", "BINARY": "~", "!=": "<>", "&&": "AND", "XOR": "OR", "REGEXP": "RLIKE", "DIV": "/", "MOD": "%"}
_BITWISE = ("|", "&", "<<", ">>")
_OPTIONS = re.compile(
    r"HIGH_PRIORITY|STRAIGHT_JOIN|SQL_(SMALL_RESULT|BIG_RESULT|BUFFER_RESULT|NO_CACHE|CALC_FOUND_ROWS)|ALL"
)
_VALUES = re.compile(r"TRUE|FALSE|DEFAULT|CURRENT_(DATE|TIME|TIMESTAMP|USER)|LOCALTIME(STAMP)?|UTC_(DATE|TIME(STAMP)?)")
_INTRODUCER = re.compile(r"_(UTF8(MB[34])?|LATIN1|ASCII|BINARY)")
_UNIT = re.compile(
    r"(SQL_TSI_)?(MICROSECOND|SECOND|MINUTE|HOUR|DAY|WEEK|MONTH|QUARTER|YEAR)|YEAR_MONTH"
    r"|(SECOND|MINUTE|HOUR|DAY)_(MICROSECOND|SECOND|MINUTE|HOUR)"
)
_ENDS_OPERAND = re.compile(r"n?\d+|'\d+'|\)|NULL|END")
_CALLABLE = ("LEFT", "RIGHT", "MOD", "VALUES", "INSERT")
_COMMAS = {"TRIM": ("FROM",), "POSITION": ("IN",), **dict.fromkeys(("SUBSTRING", "SUBSTR", "MID"), ("FROM", "FOR"))}
_TYPED = {"CAST": ("AS",), "CONVERT": (",", "USING"), "CHAR": ("USING",), "AGAINST": ("IN", "WITH")}
_MAX_DEPTH = 60


@dataclass
class _Bracket:
    function: str = ""
    cases: int = 0
    intervals: int = 0
    framed: bool = False


@dataclass
class NormalisedQuery:
    """A query in the plain SQL that sqlglot is given."""

    pieces: list[str] = field(default_factory=list)
    # The places of the names and values in it. Each has to turn up in the tree.
    places: set[int] = field(default_factory=set)
    locks: bool = False
    # It has INTO and user variables.
    into: bool = False


class Normaliser:
    """The rewriter of one query's tokens."""

    def __init__(self, cursor: TokenCursor) -> None:
        self._cursor = cursor
        self._query = NormalisedQuery()
        self._out = self._query.pieces
        self._brackets = [_Bracket()]

    def run(self) -> NormalisedQuery:
        while self._cursor:
            if not (self._inside_call() or self._clause() or self._operator() or self._contextual()):
                self._single()
        return self._query

    @property
    def _last(self) -> str:
        return self._out[-1] if self._out else ""

    @property
    def _after_operand(self) -> bool:
        return bool(_ENDS_OPERAND.fullmatch(self._last))

    def _put(self, pattern: str) -> None:
        self._query.places.add(self._cursor.at)
        self._out.append(pattern.format(self._cursor.at))
        self._cursor.next()

    def _inside_call(self) -> bool:
        cursor, function = self._cursor, self._brackets[-1].function
        if not function:
            return False
        first = self._last == "("
        if function == "JSON_TABLE" and cursor.sees("COLUMNS ("):
            self._json_columns()
            cursor.need(")")
            self._brackets.pop()
            self._out += [")", ")"]
        elif cursor.take(*_COMMAS.get(function, ())):
            self._out += [] if first else [","]
        elif cursor.take(*_TYPED.get(function, ())):
            for token in cursor.until(")").rest():
                if token.kind not in ("word", "number") and token.key not in ("(", ")", ","):
                    raise unexpected(token)
        elif first and function in ("EXTRACT", "TIMESTAMPADD", "TIMESTAMPDIFF") and _UNIT.fullmatch(cursor.peek().key):
            cursor.next()
            cursor.need("FROM", ",")
        elif function == "GROUP_CONCAT" and cursor.peek(1).kind == "string" and cursor.take("SEPARATOR"):
            cursor.next()
        else:
            return first and function == "TRIM" and bool(cursor.take("LEADING", "TRAILING", "BOTH"))
        return True

    def _json_columns(self) -> None:
        """Writes the names and the paths of a JSON_TABLE's columns as arguments. Their defaults are literals."""
        cursor = self._cursor
        cursor.need("COLUMNS (")
        while True:
            is_nested = cursor.sees("NESTED") and "string" in (cursor.peek(1).kind, cursor.peek(2).kind)
            if is_nested:
                cursor.take("NESTED PATH", "NESTED")
            self._out.append(",")
            self._put("'{}'" if is_nested else "n{}")
            if is_nested:
                self._json_columns()
            else:
                self._json_column()
            if cursor.need(",", ")") == ")":
                return

    def _json_column(self) -> None:
        cursor = self._cursor
        while not cursor.sees(",", ")"):
            if cursor.peek(1).kind == "string" and cursor.take("PATH"):
                self._out.append(",")
                self._value()
                continue
            for token in cursor.group().rest() if cursor.sees("(") else [cursor.next()]:
                if token.kind not in ("word", "number", "string") and token.key not in (",", "-"):
                    raise unexpected(token)

    def _clause(self) -> bool:
        cursor, out = self._cursor, self._out
        if cursor.take("SELECT"):
            out.append("SELECT")
            while True:
                key = cursor.peek().key
                if key in ("DISTINCT", "DISTINCTROW"):
                    out.append("DISTINCT")
                elif not _OPTIONS.fullmatch(key) and not (key == "SQL_CACHE" and cursor.dialect.mariadb):
                    break
                cursor.next()
        elif cursor.take("JOIN", "INNER JOIN", "CROSS JOIN", "STRAIGHT_JOIN"):
            # These are all the same to the server. Without a kind, sqlglot would not tell a join from a comma.
            out.append("JOIN" if self._last in ("LEFT", "RIGHT", "OUTER", "NATURAL") else "CROSS JOIN")
        elif cursor.take("FOR UPDATE", "FOR SHARE", "LOCK IN SHARE MODE"):
            self._query.locks = True
            while cursor.take("OF", ","):
                cursor.table()
            if cursor.take("NOWAIT", "SKIP LOCKED", "WAIT") == "WAIT":
                cursor.next()
        elif self._last != "." and cursor.take("JSON_TABLE ("):
            out += ["LATERAL", "(", "SELECT", "x_table", "("]
            self._brackets.append(_Bracket("JSON_TABLE"))
        elif cursor.take("INTO"):
            self._into()
        elif cursor.peek(1).key in ("INDEX", "KEY") and cursor.take("USE", "FORCE", "IGNORE"):
            cursor.next()
            cursor.take("FOR JOIN", "FOR ORDER BY", "FOR GROUP BY")
            cursor.group()
        else:
            return bool(cursor.take("FROM DUAL"))
        return True

    def _into(self) -> None:
        self._query.into = True
        while True:
            if self._cursor.next().kind != "variable":
                raise NotUnderstood("it writes to a file on the server, or to a routine's variable")
            if not self._cursor.take(","):
                return

    def _operator(self) -> bool:
        cursor, out = self._cursor, self._out
        if arrow := cursor.take("->", "->>"):
            start = len(out) - 1
            while start > 1 and out[start - 1] == ".":
                start -= 2
            out[start:start] = ["x_text" if arrow == "->>" else "x_json", "("]
            out.append(",")
            self._value()
            out.append(")")
        elif cursor.take("||"):
            out.append("^" if "PIPES_AS_CONCAT" in cursor.dialect.modes else "OR")
        elif cursor.take(*_BITWISE):
            out.append("^")
        elif cursor.take("COLLATE"):
            cursor.word()
            out += ["^", "NULL"]
        elif self._after_operand and cursor.take("SOUNDS LIKE", "MEMBER OF"):
            out.append("RLIKE")
        elif self._last == ")" and cursor.take("AGAINST ("):
            out += ["^", "("]
            self._brackets.append(_Bracket("AGAINST"))
        elif cursor.take("INTERVAL"):
            out += ["x_interval", "("]
            self._brackets[-1].intervals += 1
        else:
            return bool(cursor.sees("ROW (") and cursor.take("ROW"))
        return True

    def _contextual(self) -> bool:
        """Handles the words that are keywords only in some places, and names anywhere else."""
        cursor, bracket, last = self._cursor, self._brackets[-1], self._last
        key, following = cursor.peek().key, cursor.peek(1)
        if bracket.intervals and self._after_operand and _UNIT.fullmatch(key):
            bracket.intervals -= 1
            key = ")"
        elif key == "END" and bracket.cases and self._after_operand:
            bracket.cases -= 1
        elif key == "UNKNOWN" and (last == "IS" or self._out[-2:] == ["IS", "NOT"]):
            key = "TRUE"
        elif not (
            (key in ("TRUE", "FALSE") and (last == "IS" or self._out[-2:] == ["IS", "NOT"]))
            or (key == "OFFSET" and self._out[-2:-1] == ["LIMIT"])
            or (key == "ROLLUP" and last == "WITH")
            or (key == "ESCAPE" and self._after_operand and following.kind == "string" and "LIKE" in self._out)
            or (key == "WINDOW" and cursor.peek(2).key == "AS" and cursor.peek(3).key == "(")
            or (key == "LATERAL" and following.key == "(" and not cursor.dialect.mariadb)
            or (key in ("ANY", "SOME") and following.key == "(" and last in ("=", "<>", "<", "<=", ">", ">="))
            or (key in ("UNBOUNDED", "PRECEDING", "FOLLOWING", "CURRENT", "ROW") and bracket.framed)
        ):
            return False
        self._out.append("ANY" if key == "SOME" else key)
        cursor.next()
        return True

    def _single(self) -> None:
        cursor = self._cursor
        token, following = cursor.peek(), cursor.peek(1)
        key, called = token.key, following.key == "("
        if key == "(":
            named = self._last.startswith("n") and self._out[-2:-1] != ["."]
            self._brackets.append(_Bracket(cursor.peek(-1).key if named else ""))
            if len(self._brackets) > _MAX_DEPTH:
                raise NotUnderstood("it is too deeply nested to follow")
        elif key == ")" and len(self._brackets) > 1:
            self._brackets.pop()
        elif called and key in _CALLABLE and not (key == "MOD" and self._after_operand):
            return self._put("n{}")
        elif _SYNTAX.fullmatch(key) or key in _RESPELT:
            self._brackets[-1].cases += key == "CASE"
            self._brackets[-1].framed |= key in ("ROWS", "RANGE")
        elif token.kind == "sign" or _REFUSED.fullmatch(key) or token.text.lower().strip('`"') == "_rowid":
            raise NotUnderstood(f"the bastion cannot follow {key or '_rowid'} where it stands")
        elif token.kind in ("word", "name") and not _is_value(token, following):
            return self._put("n{}")
        else:
            return self._value()
        # A NOT that binds tightly is written as another unary operator.
        tight = key == "NOT" and "HIGH_NOT_PRECEDENCE" in cursor.dialect.modes
        self._out.append("~" if tight and not self._after_operand and self._last != "IS" else _RESPELT.get(key, key))
        cursor.next()
        return None

    def _value(self) -> None:
        cursor = self._cursor
        if cursor.peek().kind == "word" and not _VALUES.fullmatch(cursor.peek().key):
            cursor.next()
        # Strings that follow one another are one, but after a date or a path the second is an alias.
        joins = cursor.peek(-1).key not in ("DATE", "TIME", "TIMESTAMP", "->", "->>")
        if cursor.peek().kind != "string":
            self._put("{}")
            return
        self._put("'{}'")
        while joins and cursor.peek().kind == "string":
            cursor.next()


def _is_value(token: Token, following: Token) -> bool:
    if _INTRODUCER.fullmatch(token.key):
        return following.kind in ("string", "bits")
    if token.key.startswith("_") and following.kind == "string":
        raise NotUnderstood("a string follows what could be a character set or a column; write an alias with AS")
    if token.key in ("DATE", "TIME", "TIMESTAMP"):
        return following.kind == "string"
    return following.key != "(" and bool(_VALUES.fullmatch(token.key))
