"""SET, and what it does to the way that later statements are read."""

import re
from collections.abc import Iterator, Mapping

from protocols.mysql.analysis import queries
from protocols.mysql.analysis.cursor import TokenCursor
from protocols.mysql.analysis.definitions import ENGINES
from protocols.mysql.analysis.expressions import Notes, select
from protocols.mysql.analysis.tokens import NotUnderstood, Token, value
from protocols.sql import ir

MODE, CLIENT, RESULTS = "@@sql_mode", "@@character_set_client", "@@character_set_results"
PARSING_MODES = frozenset(("ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "PIPES_AS_CONCAT", "HIGH_NOT_PRECEDENCE"))

_FOLLOWED_MODES = re.compile(
    r"ALLOW_INVALID_DATES|ANSI|ANSI_QUOTES|EMPTY_STRING_IS_NULL|ERROR_FOR_DIVISION_BY_ZERO|HIGH_NOT_PRECEDENCE"
    r"|IGNORE_(SPACE|BAD_TABLE_OPTIONS)|NO_(AUTO_CREATE_USER|AUTO_VALUE_ON_ZERO|BACKSLASH_ESCAPES|DIR_IN_CREATE)"
    r"|NO_(ENGINE_SUBSTITUTION|(FIELD|KEY|TABLE)_OPTIONS|UNSIGNED_SUBTRACTION|ZERO_(IN_)?DATE)|ONLY_FULL_GROUP_BY"
    r"|PAD_CHAR_TO_FULL_LENGTH|PIPES_AS_CONCAT|REAL_AS_FLOAT|SIMULTANEOUS_ASSIGNMENT|STRICT_(ALL|TRANS)_TABLES"
    r"|TIME_(ROUND|TRUNCATE)_FRACTIONAL|TRADITIONAL|INTERPRET_UTF8_AS_UTF8MB4|"
)
_OTHER_GRAMMARS = re.compile(r"\b(ORACLE|MSSQL)\b", re.IGNORECASE)
# In other character sets a quote or a backslash can be part of a character, or detectors could not read results.
CHARACTER_SETS = ("utf8mb4", "utf8mb3", "utf8", "latin1", "ascii", "binary")
_COMMON_ZONES = ("+00:00", "+0:00", "UTC", "SYSTEM")
_FRAMING = re.compile(r"@@(resultset_metadata|debug\w*|pseudo_\w+|character_set_filesystem)")
# These cut values short before they are compared, or have the server test them.
_TELLING = re.compile(r"@@(max_sort_length|innodb_ft_user_stopword_table)")
_ENGINE = re.compile(r"@@(default_(tmp_)?|enforce_)?storage_engine")
_NO_LIMIT = str(2**64 - 1)
# The values that leave such a variable as a server has it unless it is told otherwise.
_USUAL = {
    "@@resultset_metadata": ("full",),
    "@@character_set_filesystem": ("binary",),
    "@@pseudo_slave_mode": ("0", "off"),
    "@@pseudo_replica_mode": ("0", "off"),
    "@@max_join_size": (_NO_LIMIT,),
    "@@optimizer_trace": ("enabled=off",),
}
# Drivers limit one statement by these. They bear on neither how it is read nor what it may tell.
_FOR_ONE_STATEMENT = re.compile(
    r"MAX_STATEMENT_TIME|SQL_SELECT_LIMIT|(INNODB_)?LOCK_WAIT_TIMEOUT|NET_(READ|WRITE)_TIMEOUT|SQL_BIG_SELECTS"
    r"|OPTIMIZER_SWITCH|(JOIN|SORT)_BUFFER_SIZE|GROUP_CONCAT_MAX_LEN|MAX_RECURSIVE_ITERATIONS|TIME_ZONE"
)
_SCOPE = re.compile(r"^@@(session|local)\.")
_VARIABLE = re.compile(r"(@|@@|@@\w+\.)([`'\"]?)([\w.$]+)\2", re.ASCII)
_TRANSACTION = ("TRANSACTION", "SESSION TRANSACTION", "LOCAL TRANSACTION")


def modes(text: str) -> frozenset[str]:
    named = frozenset(text.upper().split(","))
    return named | {"ANSI_QUOTES", "PIPES_AS_CONCAT"} if named & {"ANSI", "ORACLE", "MSSQL", "POSTGRESQL"} else named


def is_understood(mode: str | None) -> bool:
    return mode is not None and all(_FOLLOWED_MODES.fullmatch(each) for each in mode.upper().split(","))


def unreadable(name: str, text: str | None) -> str | None:
    """Why the bastion could not follow a session in which MODE, CLIENT or RESULTS has this value."""
    if name == MODE:
        odd = ",".join(each for each in (text or "").upper().split(",") if not is_understood(each))
        return None if is_understood(text) else f"the bastion cannot read statements under the sql_mode {odd[:80]}"
    if (text or "").lower() in CHARACTER_SETS or (name == RESULTS and (text or "").upper() == "NULL"):
        return None
    return "the bastion reads only the character sets utf8mb4, utf8mb3, latin1, ascii and binary"


def skip_statement_settings(cursor: TokenCursor) -> None:
    """Steps past MariaDB's `SET STATEMENT ... FOR`, if it gives only constants to variables that are harmless."""
    ahead = TokenCursor(cursor.tokens, cursor.dialect)
    if not (cursor.dialect.mariadb and ahead.take("SET STATEMENT")):
        return
    parts = [part.tokens for part in ahead.until("FOR").parts()]
    harmless = all(
        len(part) == 3 and _FOR_ONE_STATEMENT.fullmatch(part[0].key) and part[1].key == "=" and _is_constant(part[2])
        for part in parts
    )
    kind = ahead.take("FOR") and ahead.sees(
        "SELECT", "WITH", "(", "INSERT", "REPLACE", "UPDATE", "DELETE", "CALL", "SHOW"
    )
    # The bastion answers SHOW WARNINGS itself, and knows it only in its plain form.
    if harmless and kind and not (kind == "SHOW" and ahead.has("WARNINGS", "ERRORS")):
        cursor.at = ahead.at


def _is_constant(token: Token) -> bool:
    return token.kind in ("number", "string") or token.key in ("ON", "OFF", "DEFAULT")


def variable(token: Token) -> str:
    """Returns a variable's name without quotes or scope, or "" if the name is not a plain one."""
    plain = _VARIABLE.fullmatch(token.text.lower())
    return _SCOPE.sub("@@", plain[1] + plain[3]) if plain else ""


class SetTranslator:
    """The translator of SET. `known` has the values of MODE, CLIENT, RESULTS and user variables before it."""

    def __init__(self, notes: Notes, known: Mapping[str, str | None]) -> None:
        self._notes = notes
        self.known = known
        self._scope = ""
        # The new values. One that is None is computed, and only the server can say what it is.
        self.changes: dict[str, str | None] = {}
        # Why it would leave the bastion unable to read the session.
        self.unreadable: str | None = None
        # If it sets the time zone, whether that is one of the user's own choice.
        self.chooses_zone: bool | None = None

    def read(self, cursor: TokenCursor) -> Iterator[ir.Step]:
        cursor.need("SET")
        if cursor.take(*_TRANSACTION):
            if cursor.has("=", ":="):
                raise NotUnderstood("it sets more than the transaction")
        elif cursor.take("PASSWORD", "DEFAULT ROLE"):
            yield ir.Effect("alter", ("",), "plain")
            if cursor.has(",", "SELECT"):
                raise NotUnderstood("it sets more than a password or a role")
        elif cursor.sees("STATEMENT", "ROLE"):
            raise NotUnderstood("the bastion cannot follow SET ROLE, or SET STATEMENT of more than limits for a query")
        else:
            parts = list(cursor.parts())
            # Their effects on parsing are noted first, in case one of the parts is not understood.
            names = [self._note(part) for part in parts]
            for name, part in zip(names, parts, strict=True):
                yield from self._steps(name, part)

    def _note(self, cursor: TokenCursor) -> str:
        if cursor.take("NAMES", "CHARACTER SET", "CHAR SET", "CHARSET"):
            text = self._text(cursor.until("COLLATE"))
            self._change(CLIENT, text)
            self._change(RESULTS, text)
            cursor.rest()
            return ""
        # A scope applies to the names that follow it too.
        if named := cursor.take("GLOBAL", "PERSIST", "PERSIST_ONLY", "SESSION", "LOCAL"):
            self._scope = "" if named in ("SESSION", "LOCAL") else "global."
        scope = self._scope
        name = variable(cursor.next()) if cursor.peek().kind == "variable" else f"@@{scope}{cursor.word().lower()}"
        if not cursor.take("=", ":=") or not re.fullmatch(r"@@?[\w.$]+", name, re.ASCII):
            self.unreadable = "the bastion cannot tell which variable it sets"
            raise NotUnderstood(self.unreadable)
        given = TokenCursor(cursor.tokens[cursor.at :], cursor.dialect)
        if name in (MODE, CLIENT, RESULTS):
            self._change(name, self._text(given))
        elif name == "@@time_zone":
            self.chooses_zone = not (_is_usual(name, given) or (self._text(given) or "").upper() in _COMMON_ZONES)
        elif _FRAMING.fullmatch(name) and not (name in _USUAL and _is_usual(name, given)):
            self.unreadable = f"the bastion could not follow the session with {name[2:]} changed"
        elif not name.startswith("@@"):
            self.changes[name] = self._copied(given) if given.peek().kind == "variable" else self._text(given)
        return name

    def _change(self, name: str, text: str | None) -> None:
        why = None if text is None else unreadable(name, text)
        # The server has its own error for a mode that does not exist.
        if why and (name != MODE or _OTHER_GRAMMARS.search(text or "")):
            self.unreadable = why
        self.changes[name] = None if why else text

    def _copied(self, cursor: TokenCursor) -> str | None:
        # Servers differ on whether it sees what the same statement has set.
        name = variable(cursor.next())
        return None if cursor or name in self.changes else self.known.get(name)

    @staticmethod
    def _text(cursor: TokenCursor) -> str | None:
        """Returns the value, if it is one string or word."""
        token = cursor.peek()
        plain = len(cursor.tokens) == 1 and token.kind in ("string", "word", "name") and token.key != "DEFAULT"
        return value(token, cursor.dialect) if plain and len(token.text) < 2000 else None

    def _steps(self, name: str, cursor: TokenCursor) -> Iterator[ir.Step]:
        given = TokenCursor(cursor.tokens[cursor.at :], cursor.dialect)
        if name.startswith("@@") and "." in name:
            yield ir.Doubt("it changes a setting of the whole server", leaks=True)
        elif name == "@@password":
            # MariaDB takes SET PASSWORD anywhere in a list.
            yield ir.Effect("alter", ("",), "plain")
        elif _is_usual(name, given):
            pass
        elif _TELLING.fullmatch(name):
            yield ir.IfMasked(
                (ir.Doubt(f"{name[2:]} could be used to test masked values; leave it at DEFAULT", leaks=True),)
            )
        elif name in ("@@max_join_size", "@@sql_max_join_size"):
            # It tells the plan's estimate of rows, as EXPLAIN does, which is refused only for a search.
            why = f"max_join_size could be used to test searchable values; give it DEFAULT, or {_NO_LIMIT}"
            yield ir.IfMasked((ir.Doubt(why, leaks=True),), if_searchable=True)
        elif name == "@@optimizer_trace":
            why = "the optimizer's trace quotes masked values; use EXPLAIN"
            yield ir.IfMasked((ir.Doubt(why, leaks=True),), or_detected=True)
        elif _ENGINE.fullmatch(name) and not ENGINES.fullmatch(self._text(given) or ""):
            yield ir.Doubt(f"{name[2:]} must name an engine whose tables hold only their own rows", leaks=True)
        if name and not (name.startswith("@@") and len(cursor.tokens) - cursor.at == 1 and cursor.peek().key):
            yield ir.Sink(select(queries.expression(cursor, self._notes)), "a variable")


def _is_usual(name: str, given: TokenCursor) -> bool:
    token = given.peek()
    is_usual = token.key == "DEFAULT" or value(token, given.dialect).lower() in _USUAL.get(name, ())
    return len(given.tokens) == 1 and is_usual
