"""SET, and what it does to the way that later statements are read."""

import re
from collections.abc import Iterator, Mapping

from protocols.mysql.analysis import queries
from protocols.mysql.analysis.cursor import TokenCursor
from protocols.mysql.analysis.expressions import Notes, select
from protocols.mysql.analysis.tokens import NotUnderstood, Token, value
from protocols.sql import ir

MODE = "@@sql_mode"
PARSING_MODES = frozenset(("ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "PIPES_AS_CONCAT", "HIGH_NOT_PRECEDENCE"))

_FOLLOWED_MODES = re.compile(
    r"ALLOW_INVALID_DATES|ANSI|ANSI_QUOTES|EMPTY_STRING_IS_NULL|ERROR_FOR_DIVISION_BY_ZERO|HIGH_NOT_PRECEDENCE"
    r"|IGNORE_(SPACE|BAD_TABLE_OPTIONS)|NO_(AUTO_CREATE_USER|AUTO_VALUE_ON_ZERO|BACKSLASH_ESCAPES|DIR_IN_CREATE)"
    r"|NO_(ENGINE_SUBSTITUTION|(FIELD|KEY|TABLE)_OPTIONS|UNSIGNED_SUBTRACTION|ZERO_(IN_)?DATE)|ONLY_FULL_GROUP_BY"
    r"|PAD_CHAR_TO_FULL_LENGTH|PIPES_AS_CONCAT|REAL_AS_FLOAT|SIMULTANEOUS_ASSIGNMENT|STRICT_(ALL|TRANS)_TABLES"
    r"|TIME_(ROUND|TRUNCATE)_FRACTIONAL|TRADITIONAL|"
)
# In other character sets a quote or a backslash can be part of a character, or detectors could not read results.
_CHARACTER_SETS = re.compile(r"utf8(mb[34])?|latin1|ascii", re.IGNORECASE)
_ENCODING = re.compile(r"@@character_set_(client|results)")
_FRAMING = re.compile(r"@@(resultset_metadata|debug\w*|pseudo_\w+|character_set_filesystem)")
# These cut values short before they are compared, or have the server test them or keep them.
_TELLING = re.compile(r"@@(max_sort_length|max_join_size|sql_big_selects|optimizer_trace\w*|default_\w*storage_engine)")
_SCOPE = re.compile(r"^@@(session|local)\.")
_VARIABLE = re.compile(r"(@|@@|@@\w+\.)([`'\"]?)([\w.$]+)\2", re.ASCII)
# The server spells and orders modes in its own way, so REPLACE may remove only those that do not affect parsing.
_REMOVABLE = re.compile(r"ONLY_FULL_GROUP_BY|STRICT_(ALL|TRANS)_TABLES|NO_ZERO_(IN_)?DATE|TRADITIONAL")
_TRANSACTION = ("TRANSACTION", "SESSION TRANSACTION", "LOCAL TRANSACTION")


def modes(text: str) -> frozenset[str]:
    named = frozenset(text.upper().split(","))
    return named | {"ANSI_QUOTES", "PIPES_AS_CONCAT"} if named & {"ANSI", "ORACLE", "MSSQL", "POSTGRESQL"} else named


def is_understood(mode: str | None) -> bool:
    return mode is not None and all(_FOLLOWED_MODES.fullmatch(each) for each in mode.upper().split(","))


def variable(token: Token) -> str:
    """Returns a variable's name without quotes or scope, or "" if the name is not a plain one."""
    plain = _VARIABLE.fullmatch(token.text.lower())
    return _SCOPE.sub("@@", plain[1] + plain[3]) if plain else ""


class SetTranslator:
    """The translator of SET. `known` has the variables that affect parsing, and user variables that save them."""

    def __init__(self, notes: Notes, known: Mapping[str, str | None]) -> None:
        self._notes = notes
        self._known = known
        self._scope = ""
        self.changes: dict[str, str | None] = {}
        # Why it would leave the bastion unable to read the session.
        self.unreadable: str | None = None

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
            raise NotUnderstood("the bastion cannot follow SET STATEMENT or SET ROLE")
        else:
            parts = list(cursor.parts())
            # Their effects on parsing are noted first, in case one of the parts is not understood.
            names = [self._note(part) for part in parts]
            for name, part in zip(names, parts, strict=True):
                yield from self._steps(name, part)

    def _note(self, cursor: TokenCursor) -> str:
        if cursor.take("NAMES", "CHARACTER SET", "CHAR SET", "CHARSET"):
            text = self._text(cursor.until("COLLATE"))
            self._encode("@@character_set_client", text)
            self._encode("@@character_set_results", text)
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
        text = self._text(TokenCursor(cursor.tokens[cursor.at :], cursor.dialect))
        if name == MODE:
            self.changes[name] = text
            if not is_understood(text):
                self.unreadable = "the bastion could not read statements under that sql_mode, or cannot tell what it is"
        elif _ENCODING.fullmatch(name):
            self._encode(name, text)
        elif _FRAMING.fullmatch(name):
            self.unreadable = f"the bastion could not follow the session with {name[2:]} changed"
        elif not name.startswith("@@"):
            self.changes[name] = text
        return name

    def _encode(self, name: str, text: str | None) -> None:
        as_stored = name.endswith("results") and (text or "").lower() in ("null", "binary")
        self.changes[name] = text if as_stored or _CHARACTER_SETS.fullmatch(text or "") else None
        if self.changes[name] is None:
            self.unreadable = "the bastion reads only the character sets utf8mb4, utf8mb3, latin1 and ascii"

    def _text(self, cursor: TokenCursor) -> str | None:
        """Returns the value, if it is put together from strings and known variables."""
        if cursor.take("( SELECT"):
            inner = cursor.until(")")
            return self._text(inner) if cursor.take(")") and not cursor else None
        if len(cursor.tokens) == 1:
            token = cursor.next()
            if token.kind == "variable":
                # Servers differ on whether it sees what the same statement has set.
                return None if variable(token) in self.changes else self._known.get(variable(token))
            plain = token.kind in ("string", "word", "name") and token.key != "DEFAULT"
            return value(token, cursor.dialect)[:2000] if plain and len(token.text) < 2000 else None
        function = cursor.take("CONCAT (", "REPLACE (")
        if not function or cursor.peek(-2).end != cursor.peek(-1).start:
            return None
        inner = cursor.until(")")
        given = [self._text(part) if part.peek().key in ("", "CONCAT", "REPLACE") else None for part in inner.parts()]
        texts = [each for each in given if each is not None]
        if not cursor.take(")") or cursor or len(texts) < len(given) or sum(map(len, texts)) > 2000:
            return None
        if function == "CONCAT (":
            return "".join(texts)
        removes = texts[2:] == [""] and _REMOVABLE.fullmatch(texts[1].strip(","))
        return texts[0].replace(texts[1], "") if removes else None

    def _steps(self, name: str, cursor: TokenCursor) -> Iterator[ir.Step]:
        if name.startswith("@@") and "." in name:
            yield ir.Doubt("it changes a setting of the whole server", leaks=True)
        elif name == "@@password":
            # MariaDB takes SET PASSWORD anywhere in a list.
            yield ir.Effect("alter", ("",), "plain")
        elif _TELLING.fullmatch(name):
            yield ir.Doubt(f"{name[2:]} could be used to test masked values", leaks=True)
        if name and not (name.startswith("@@") and len(cursor.tokens) - cursor.at == 1 and cursor.peek().key):
            yield ir.Sink(select(queries.expression(cursor, self._notes)), "a variable")
