"""MySQL's lexer. Where servers, versions or character sets could differ, it gives an `odd` token and does not guess."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import NamedTuple

from protocols.sql.collapsing import Collapsed, Collapser
from protocols.transport.pacing import checkpoint
from protocols.transport.scanning import WINDOW, Replacement, finditer, run_end, spliced

LITERALS = ("string", "number", "bits")
MAX_TOKENS = 1_000_000

_LETTER = r"[0-9A-Za-z_$\x80-\U0010ffff]"
_COMMENTS = r"(?P<line>(?:\#|--(?=[\x00-\x20\x7f]|\Z))[^\n\x00]*+)|(?P<comment>/\*)"
_OPENING = re.compile(r"/\*(M?)!([0-9]*)")
_HINT = re.compile(r"(?![\s\S]*set_var)[\w\s(),@.]*", re.IGNORECASE | re.ASCII)
_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}
_MAX_BODY = 200_000
_PROGRAM = re.compile(
    r"(CREATE|ALTER) (OR REPLACE )?(DEFINER = (\S* ){1,4}?)?(AGGREGATE )?(PROCEDURE|FUNCTION|TRIGGER|EVENT|PACKAGE) "
    r"|BEGIN NOT |(IF|CASE|LOOP|WHILE|REPEAT|FOR|DECLARE) |\S* : "
)
_LINE = re.compile(r"[^\n\x00]*+")
_LOOPS = ("IF", "LOOP", "WHILE", "REPEAT", "FOR")


class NotUnderstood(Exception):
    """The reason why a statement is not understood. It never quotes a literal."""


@dataclass(frozen=True)
class Dialect:
    """The server's version and settings, as far as they decide how it reads a text."""

    mariadb: bool
    # The version is written as in a versioned comment: 80400.
    version: int
    modes: frozenset[str] = frozenset()
    folds_tables: bool = False
    # Whether the server decodes it as the bastion does.
    utf8: bool = True

    @classmethod
    def of(cls, version: str, *, folds_tables: bool) -> "Dialect":
        """`version` is as the server gives it."""
        numbers = re.search(r"(\d+)\.(\d+)\.(\d+)", version.removeprefix("5.5.5-"))
        number = sum(int(part) * 100**power for power, part in enumerate(reversed(numbers.groups()))) if numbers else 0
        return cls("mariadb" in version.lower(), number, folds_tables=folds_tables)

    def folded(self, name: Iterable[str]) -> tuple[str, ...]:
        """The parts of a table's name, in the case in which the server compares them."""
        return tuple(map(str.lower, name) if self.folds_tables else name)


class Token(NamedTuple):
    """One token of a statement."""

    # One of LITERALS, or word, name (quoted), variable, parameter, sign, skipped or odd. A "mark" opens or
    # closes a comment that is executed, and "large" is the rest of a statement that has too many tokens.
    kind: str
    text: str
    start: int
    # A word in upper case, or a sign. Otherwise empty.
    key: str = ""

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@cache
def _inside(mark: str, escapes: bool) -> re.Pattern[str]:
    plain = rf"[^{mark}\\]++|\\." if escapes else f"[^{mark}]++"
    return re.compile(f"(?:{plain}|{mark}{mark})*+", re.DOTALL)


@cache
def _pattern(backslashes: bool, ansi: bool, coarse: bool) -> re.Pattern[str]:
    def quoted(mark: str, escapes: bool) -> str:
        return f"{mark}{_inside(mark, escapes).pattern}{mark}"

    string = quoted("'", backslashes) + ("" if ansi else "|" + quoted('"', backslashes))
    name = quoted("`", False) + ("|" + quoted('"', False) if ansi else "")
    unclosed = r"(?P<unclosed>['\"`].*)"
    if coarse:
        run = rf"(?P<run>(?:[^'\"`;\#/*-]++|-(?=[^-])|{string}|{name})++)"
        return re.compile(rf"(?P<space>[ \t-\r]++)|{_COMMENTS}|{run}|{unclosed}|(?P<sign>.)", re.DOTALL)
    return re.compile(
        rf"(?P<space>[ \t-\r]++)|(?P<string>[nN](?='){quoted(chr(39), backslashes)}|{string})|{_COMMENTS}"
        rf"|(?P<bits>[xX]'[0-9a-fA-F]*+'|[bB]'[01]*+'|(?:0x[0-9a-fA-F]++|0b[01]++)(?!{_LETTER}))"
        rf"|(?P<number>(?:[0-9]++\.[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|[0-9]++(?:[eE][-+]?[0-9]++|(?!{_LETTER})))"
        rf"|(?P<word>{_LETTER}++)|(?P<name>{name})|(?P<parameter>\?)"
        rf"|(?P<variable>@@?(?:(?:{_LETTER}|\.)++(?:(?<=\.){quoted('`', False)})?|{string}|{name}))|{unclosed}"
        r"|(?P<sign><=>|->>|->|<<|>>|<=|>=|<>|!=|:=|&&|\|\||--(?=[^\x00-\x7f])|.)",
        re.DOTALL,
    )


def scan(text: str, dialect: Dialect, at: int = 0, *, coarse: bool = False) -> Iterator[Token]:
    """The tokens that the server acts on. With `coarse`, most of what is between two `;` is one `run`."""
    backslashes, ansi = "NO_BACKSLASH_ESCAPES" not in dialect.modes, "ANSI_QUOTES" in dialect.modes
    pattern, executing = _pattern(backslashes, ansi, coarse), False
    while match := pattern.match(text, at, limit := at + WINDOW):
        kind, start, at = match.lastgroup or "", at, match.end()
        if kind == "space":
            continue
        # The token may go on past the window.
        if limit < len(text) and kind != "run":
            mark = text[start]
            if kind == "line":
                at = run_end(_LINE, text, at)
            elif mark == "'" or (mark == '"' and not ansi):
                at = run_end(_inside(mark, backslashes), text, start + 1) + 1
                kind, at = ("string", at) if text[at - 1 : at] == mark else ("unclosed", len(text))
            else:
                match = pattern.match(text, start) or match
                kind, at = match.lastgroup or "", match.end()
        piece = text[start:at]
        if kind == "comment":
            kind, at = _comment(text, start, dialect)
            if executing or kind in ("odd", "skipped"):
                yield Token("odd" if executing else kind, text[start:at], start)
            elif kind == "executed":
                executing = True
                yield Token("mark", text[start:at], start)
        elif executing and text.startswith("*/", start):
            executing, at = False, start + 2
            yield Token("mark", "*/", start)
        elif kind == "line":
            if executing:
                yield Token("odd", piece, start)
        elif kind == "sign":
            odd = piece == "--" or (executing and piece == ";")
            yield Token("odd", piece, start) if odd else Token(kind, piece, start, piece)
        elif kind == "variable" and piece.startswith("@@") and piece.endswith("."):
            yield Token("odd", piece, start)
        elif kind == "word":
            yield _word(piece, start)
        elif kind == "unclosed" or (kind in ("number", "parameter") and _runs_on(text, start, at)):
            yield Token("odd", piece, start)
        else:
            yield Token(kind, piece, start)
    if executing:
        yield Token("odd", "", len(text))


def _word(piece: str, start: int) -> Token:
    if piece.isascii():
        # Newer servers quote with dollars.
        return Token("odd", piece, start) if piece[0] == "$" else Token("word", piece, start, piece.upper())
    # In latin1 this byte is a space.
    return Token("odd" if b"\xa0" in piece.encode(errors="surrogateescape") else "word", piece, start)


def _runs_on(text: str, start: int, end: int) -> bool:
    """Whether a number runs into a name, as in `1.e(`, `1e1from` and `t.5`."""
    around = text[end : end + 1] + (text[start - 1 : start] if text[start] == "." else "")
    return any(each.isalnum() or each in "_$" or not each.isascii() for each in around)


def _comment(text: str, start: int, dialect: Dialect) -> tuple[str, int]:
    opening = _OPENING.match(text, start)
    versioned = opening if opening and (dialect.mariadb or not opening[1]) else None
    digits = versioned[2] if versioned else ""
    clear = len(digits) in ((0, 5, 6) if dialect.mariadb else (0, 5)) and digits != "99997"
    if versioned and clear:
        version = int(digits or 0)
        # MariaDB leaves to MySQL the versions that came after they parted.
        foreign = dialect.mariadb and not versioned[1] and 50700 <= version <= 99999
        if version <= dialect.version and not foreign:
            return "executed", versioned.end()
    # The close is sought only when the scan resumes there, or many openings would each search the whole text.
    close = text.find("*/", start + 2)
    end = len(text) if close < 0 else close + 2
    if versioned:
        # A versioned comment that is skipped may have another comment inside it.
        return "odd" if not clear or close < 0 or "/*" in text[start + 2 : close + 1] else "skipped", end
    if close < 0 or (text.startswith("/*+", start) and not _HINT.fullmatch(text, start + 3, close)):
        return "odd", end
    return "skipped" if opening else "plain", end


def value(token: Token, dialect: Dialect) -> str:
    """What a literal or a name stands for."""
    if token.kind not in ("string", "name"):
        return token.text
    mark = token.text[-1]
    inside = token.text[token.text.index(mark) + 1 : -1]
    if token.kind == "name" or "NO_BACKSLASH_ESCAPES" in dialect.modes or "\\" not in inside:
        return inside.replace(mark * 2, mark)
    escapes = finditer(re.compile(rf"(?s)\\(.)|{mark}{mark}"), inside)
    return spliced(inside, ((*m.span(), _ESCAPES.get(m[1], m[1]) if m[1] else mark) for m in escapes))


def data(token: Token, dialect: Dialect) -> bytes:
    """The bytes that a literal stands for, in hexadecimal too."""
    if token.kind == "bits" and "x" in token.text[:2].lower():
        digits = token.text[2:].rstrip("'")
        return bytes.fromhex(digits.zfill(len(digits) + len(digits) % 2))
    return value(token, dialect).encode(errors="surrogateescape")


def starred(text: str, tokens: Iterable[Token], places: Collection[int] | None, *, secret: bool = False) -> str:
    """Stars the literals at these places, or with None all that may be one; with `secret`, all but numbers too."""
    return spliced(text, stars(tokens, places, secret=secret))


def stars(tokens: Iterable[Token], places: Collection[int] | None, *, secret: bool = False) -> Iterator[Replacement]:
    """What `starred` replaces."""
    due = False
    for token in tokens:
        kind = token.kind
        # Strings that follow one another are one.
        due = places is None or token.start in places or (due and kind == "string") or (secret and kind != "number")
        # Another server would execute it, so nothing is known of its literals.
        unread = kind == "skipped" and "'" in token.text.replace('"', "'")
        if unread or (due and (kind in LITERALS or kind in ("odd", "skipped", "large"))):
            yield token.start, token.end, {"string": "'***'", "skipped": "/* *** */"}.get(kind, "***")


def value_of(dialect: Dialect, written: str) -> bytes:
    """As `data`, for the text of one literal."""
    is_bits = written[0] in "xXbB" or written.startswith("0x")
    return data(Token("bits" if is_bits else "number" if written[0].isdigit() else "string", written, 0), dialect)


def collapse(text: str, dialect: Dialect) -> Collapsed | None:
    """Nothing is left out after the first place at which servers could differ."""
    backslashes, ansi = "NO_BACKSLASH_ESCAPES" not in dialect.modes, "ANSI_QUOTES" in dialect.modes
    collapser, at = Collapser(text, mysql=True, backslashes=backslashes, ansi=ansi), 0
    while at < len(text) and collapser.tokens <= MAX_TOKENS:
        found, at = scan(text, dialect, at), len(text)
        for token in found:
            if token.kind in ("odd", "mark") or collapser.tokens > MAX_TOKENS:
                break
            after = token.end if token.kind == "skipped" else collapser.after(token.key.lower(), token.end, MAX_TOKENS)
            if after != token.end:
                at = after
                break
    return collapser.result(0, len(text))


def bounds(sql: str, at: int, dialect: Dialect) -> tuple[int, int] | None:
    """Returns the start of the next statement, and the place of its `;` or of the text's end."""
    # The server is sent one statement at a time, so a mistake here is a syntax error and no more.
    empty = True
    for token in scan(sql, dialect, at, coarse=True):
        checkpoint()
        if token.key != ";":
            empty = False
        elif empty:
            at = token.end
        else:
            return at, _program_end(sql, at, dialect) if _is_program(sql, at, dialect) else token.start
    # Comments alone are a statement, which the server answers with OK.
    return (at, len(sql)) if sql[at:].strip(" \t\n\v\f\r") else None


def _is_program(sql: str, at: int, dialect: Dialect) -> bool:
    head = islice((each.key for each in scan(sql, dialect, at) if each.kind not in ("mark", "skipped")), 12)
    return bool(_PROGRAM.match(" ".join(head) + " "))


def _program_end(sql: str, at: int, dialect: Dialect) -> int:
    depth, before = 0, ""
    for token in islice(scan(sql, dialect, at), _MAX_BODY):
        checkpoint()
        key = token.key if before != "." else ""
        if (before == "END" and key in _LOOPS) or key == "BEGIN" or (key == "CASE" and before != "END"):
            depth += 1
        elif key == "END":
            depth -= 1
        elif depth <= 0 and key in ("THEN", "LOOP", "WHILE", "REPEAT", "FOR", "DECLARE", "PACKAGE"):
            # Such a body has no BEGIN to count from, so it is taken to be all the rest.
            if key != "FOR" or not before:
                break
        elif depth <= 0 and key == ";":
            return token.start
        before = key or "name"
    return len(sql)
