"""Finds the parts of an SQL text that a server does not run, and so a mask may hide: constants and comments."""

import re
from collections.abc import Iterator

from protocols.contract import Syntax
from protocols.transport.pacing import checkpoint
from protocols.transport.scanning import finditer, run_end

_MAX_DEPTH = 8
# A number, or a lone word where a password may stand without quotes.
_BARE = r"(?<![\w$])\d[\d.]*+|(?:(?<==)|(?<== )|(?<=\bby ))[\w\x80-\xff]++(?![.$']|\s*+\()"
# What is inside a string, by its quote and by whether a backslash escapes there.
_INSIDE = {
    (quote, escapes): re.compile(rf"(?s)(?:[^{quote}\\]++|{quote * 2}|\\{'.' * escapes})*+")
    for quote in "'\""
    for escapes in (False, True)
}
# These words are followed by a text that is run.
_RUNS = r"(?P<runs>\b(?:do|as|from|execute|immediate|plpgsql)\s*+)?"
# Of a string, these match only the opening.
_TOKENS = {
    "postgres": rf"{_RUNS}(?P<text>(?<![\w$])e'|'|(?<![\w$])\$(?:[a-z_\x80-\xff][\w\x80-\xff]*+)?\$)"
    rf"|(?P<name>\"[^\"]*+\"?)|--[^\r\n]*+|(?P<nests>/\*)|{_BARE}",
    "mysql": rf"{_RUNS}(?P<text>['\"])"
    rf"|(?P<name>`[^`]*+`?)|(?:--(?=[\x00-\x20])|#)[^\n]*+|/\*(?!M?!)(?:[^*]++|\*(?!/))*+(?:\*/|\Z)|{_BARE}",
}
_PATTERNS = {name: re.compile(pattern, re.ASCII | re.DOTALL | re.IGNORECASE) for name, pattern in _TOKENS.items()}
_COMMENT_MARK = re.compile(r"/\*|\*/")
_IN_COMMENT = re.compile(r"/\*|\*/|((?:[^/*]++|/(?!\*)|\*(?!/))++)")
_STATEMENT = re.compile(r"(?i)\s*+(?:select|insert|update|delete|with|create|alter|drop|grant|call|values|and)\s")


def likely_syntax(entered: str) -> Syntax:
    """For a line that was typed or piped into a program that is not known."""
    if not _STATEMENT.match(entered):
        return "shell"
    return "mysql" if "\\'" in entered or '"' in entered else "postgres"


def inert_spans(text: str, syntax: Syntax, depth: int = 0) -> Iterator[tuple[int, int]]:
    """In order. Quotes and the marks of comments are left out, since they show where the rest begins."""
    position = 0
    while depth < _MAX_DEPTH and (token := _PATTERNS[syntax].search(text, position)):
        checkpoint()
        start, position = token.span()
        if opening := token["text"]:
            start, position = position, _string_end(text, position, opening, syntax)
            body = text[start:position].removesuffix(opening.lstrip("eE"))
            if not token["runs"]:
                yield start, start + len(body)
                continue
            if opening[0] != "$":
                body = re.sub(rf"[\\{opening[-1]}]{opening[-1]}", " " + opening[-1], body)
            yield from ((start + first, start + last) for first, last in inert_spans(body, syntax, depth + 1))
        elif token[0].startswith("/*"):
            position = _comment_end(text, start) if token.lastgroup == "nests" else position
            yield from (part.span() for part in _IN_COMMENT.finditer(text, start, position) if part[1])
        elif not token["name"]:
            yield start + {"-": 2, "#": 1}.get(token[0][0], 0), position


def _string_end(text: str, at: int, opening: str, syntax: Syntax) -> int:
    if opening[0] == "$":
        return len(text) if (close := text.find(opening, at)) < 0 else close + len(opening)
    at = run_end(_INSIDE[opening[-1], syntax == "mysql" or len(opening) > 1], text, at)
    return at + text.startswith(opening[-1], at)


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for mark in finditer(_COMMENT_MARK, text, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(text)
