"""Stepping through a statement's tokens."""

import unicodedata
from collections.abc import Iterator, Sequence

from protocols.mysql.analysis.tokens import Dialect, NotUnderstood, Token, value
from protocols.sql import ir

_END = Token("end", "", -1)
_NESTING = {"(": 1, ")": -1}


def skeleton(name: str) -> str:
    """Drops a name's case and accents. Names with the same skeleton may be one name to a server."""
    if name.isascii():
        return name.lower()
    letters = unicodedata.normalize("NFKD", name.lower().replace("ß", "s"))
    return "".join(each for each in letters if not unicodedata.combining(each)).upper().lower()


def spelling(token: Token, dialect: Dialect) -> str:
    if token.kind not in ("word", "name", "string"):
        raise unexpected(token)
    name = value(token, dialect)
    if not name.isprintable():
        raise NotUnderstood("a name in it is not printable UTF-8")
    # The server would see other letters, or `?`, and so could take two names for one.
    if not name.isascii() and not dialect.utf8:
        raise NotUnderstood("a name in it is not ASCII, which needs the character set utf8mb4")
    if max(name, default="") > "\uffff":
        raise NotUnderstood("a name in it has a character, such as an emoji, that the server does not keep in names")
    return name


def unexpected(token: Token) -> NotUnderstood:
    what = token.key if token.kind == "sign" else {"end": "its end"}.get(token.kind, f"a {token.kind}")
    where = f", character {token.start + 1}" if token.start >= 0 else ""
    return NotUnderstood(f"it cannot be read at {what}{where}")


class TokenCursor:
    """A position in a list of tokens, for parsing by recursive descent."""

    def __init__(self, tokens: Sequence[Token], dialect: Dialect) -> None:
        self.tokens = tokens
        self.dialect = dialect
        self.at = 0

    def __bool__(self) -> bool:
        return self.at < len(self.tokens)

    def peek(self, ahead: int = 0) -> Token:
        place = self.at + ahead
        return self.tokens[place] if 0 <= place < len(self.tokens) else _END

    def next(self) -> Token:
        if not self:
            raise unexpected(_END)
        self.at += 1
        return self.tokens[self.at - 1]

    def sees(self, *phrases: str) -> str:
        """Returns the first of these phrases that comes next, or "" if none does."""
        key = self.peek().key
        for phrase in phrases if key else ():
            if phrase.startswith(key) and all(self.peek(n).key == word for n, word in enumerate(phrase.split())):
                return phrase
        return ""

    def take(self, *phrases: str) -> str:
        phrase = self.sees(*phrases)
        self.at += len(phrase.split())
        return phrase

    def skip(self, *phrases: str) -> None:
        while self.take(*phrases):
            pass

    def need(self, *phrases: str) -> str:
        if phrase := self.take(*phrases):
            return phrase
        raise unexpected(self.peek())

    def finish(self) -> None:
        if self:
            raise unexpected(self.peek())

    def word(self) -> str:
        return spelling(self.next(), self.dialect)

    def dotted(self) -> ir.Name:
        parts = [self.word()]
        while self.take("."):
            parts.append(self.take("*") or self.word())
        return tuple(parts)

    def table(self) -> ir.Name:
        name = self.dotted()
        if len(name) > 2:
            raise NotUnderstood("a table's name has too many parts")
        return self.dialect.folded(name)

    def until(self, *phrases: str) -> "TokenCursor":
        """Takes the tokens up to one of these phrases that is outside brackets, or to the end."""
        start, depth, firsts = self.at, 0, {phrase.split()[0] for phrase in phrases}
        while self.at < len(self.tokens):
            key = self.tokens[self.at].key
            if not depth and key in firsts and self.sees(*phrases):
                break
            depth += _NESTING.get(key, 0)
            self.at += 1
        return TokenCursor(self.tokens[start : self.at], self.dialect)

    def through(self, phrase: str) -> "TokenCursor":
        """Takes the tokens up to a phrase that must come, and steps past it."""
        before = self.until(phrase)
        self.need(phrase)
        return before

    def group(self) -> "TokenCursor":
        self.need("(")
        return self.through(")")

    def parts(self) -> Iterator["TokenCursor"]:
        while self:
            yield self.until(",")
            self.take(",")

    def rest(self) -> Sequence[Token]:
        start, self.at = self.at, len(self.tokens)
        return self.tokens[start:]

    def has(self, *keys: str) -> bool:
        return any(token.key in keys for token in self.tokens[self.at :])
