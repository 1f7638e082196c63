"""Just enough of PostgreSQL's lexer to find literals, and to bound a tree's depth before it is built."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from protocols.transport.scanning import WINDOW, Replacement, finditer, run_end, spliced

MAX_TOKENS = 200_000
# The parser's C code recurses once for each level, unchecked, and overflows the stack some way past twice this.
_SAFE_DEPTH = 10_000

_CONTINUED = rb"'(?:[ \t\f\v]|--[^\n\r]*+)*+[\n\r](?:\s|--[^\n\r]*+)*+'"
_TOKEN = re.compile(
    rb"(?P<space>\s++|--[^\n\r]*+)"
    rb"|(?P<string>[eE]'(?:[^'\\]++|\\.?|''|" + _CONTINUED + rb")*+'?"
    rb"|(?:[bBxX]|[uU]&)?'(?:[^']++|''|" + _CONTINUED + rb")*+'?)"
    rb'|(?P<word>[A-Za-z_\x80-\xff][\w$\x80-\xff]*+|"[^"]*+"?|\$\d++)'
    rb"|(?P<number>0[xXoObB][0-9a-fA-F_]++|(?:\d[\d_]*+(?:\.(?!\.)[\d_]*+)?|\.\d[\d_]*+)(?:[eE][-+]?\d++)?)"
    rb"|(?P<dollar>\$(?:[A-Za-z_\x80-\xff][\w\x80-\xff]*+)?\$)"
    rb"|(?P<comment>/\*)"
    rb"|(?P<sign>.)",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\([^0-9xuU])|''", re.DOTALL)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_COMMENT = re.compile(rb"/\*|\*/")
_CONTINUATION = re.compile(_CONTINUED)
_PLAIN_TEXT, _ESCAPED_TEXT = re.compile(rb"(?:[^']++|'')*+"), re.compile(rb"(?:[^'\\]++|\\.|'')*+", re.DOTALL)
_DOLLARED_TEXT = re.compile(rb"[^$]*+")
_KEPT_OF_A_STRING = 10_000
_LINE = re.compile(rb"[^\n\r]*+")


def scan(text: bytes, at: int = 0) -> Iterator[tuple[str, int, int]]:
    while match := _TOKEN.match(text, at, limit := at + WINDOW):
        kind, start, at = match.lastgroup or "", at, match.end()
        if limit < len(text):
            # The token may go on past the window.
            if kind == "string":
                at = _string_end(text, start)
            elif kind == "space":
                at = run_end(_LINE, text, at) if text.startswith(b"--", start) else at
            else:
                match = _TOKEN.match(text, start) or match
                kind, at = match.lastgroup or "", match.end()
        if kind == "dollar":
            close = text.find(match[0], at)
            kind, at = "string", len(text) if close < 0 else close + len(match[0])
        elif kind == "comment":
            depth, at = 0, len(text)
            for mark in finditer(_COMMENT, text, start):
                depth += 1 if mark[0] == b"/*" else -1
                if not depth:
                    at = mark.end()
                    break
        yield kind, start, at


def _string_end(text: bytes, start: int) -> int:
    inside, at = _ESCAPED_TEXT if text[start] in b"eE" else _PLAIN_TEXT, text.index(b"'", start) + 1
    while continued := _CONTINUATION.match(text, at := run_end(inside, text, at)):
        at = continued.end()
    return min(at + 1, len(text))


def needless(text: bytes, start: int, end: int) -> tuple[int, int] | None:
    """The part of a long comment or string that the parser can do without, since it only carries a string along."""
    if text.startswith((b"--", b"/*"), start):
        return start + 2, end if text[start] == ord("-") else end - 2
    if text[start] == ord("$"):
        first = text.index(b"$", start + 1) + 1
        inside, last = _DOLLARED_TEXT, end - (first - start)
    elif text.startswith((b"'", b"e'", b"E'"), start):
        first = text.index(b"'", start) + 1
        inside, last = _ESCAPED_TEXT if text[start] in b"eE" else _PLAIN_TEXT, end - 1
    else:
        return None
    if inside is not _DOLLARED_TEXT and run_end(inside, text, first) != last:
        return None
    kept = inside.match(text, first, min(first + _KEPT_OF_A_STRING, last))
    cut = kept.end() if kept else first
    while cut > first and text[cut] & 0xC0 == 0x80:
        cut -= 1
    # No character, escape or pair of quotes may be cut in two, and the text must still count as a long one.
    is_whole = inside.fullmatch(text, first, cut) and (inside is not _ESCAPED_TEXT or b"\\" not in text[cut - 12 : cut])
    return (cut, last) if is_whole and first + _KEPT_OF_A_STRING // 2 < cut < last else None


@dataclass
class _Level:
    """What is between a pair of brackets. Operators deepen one item of a list, and set operations all of them."""

    run: int = 0
    inner: int = 0
    tallest: int = 0
    chained: int = 0
    # It is between CASE and END, where each WHEN starts an item.
    is_case: bool = False

    @property
    def height(self) -> int:
        return max(self.tallest, self.run + self.inner) + self.chained


def excess(text: bytes) -> str | None:
    """Whether the text is too "large" or too "deep" to be given to the parser."""
    if len(text) <= _SAFE_DEPTH:
        return None
    levels = [_Level()]
    count, before = 0, b""
    for kind, start, end in scan(text):
        count += kind != "space" or end - start > 1
        if count > MAX_TOKENS:
            return "large"
        level = levels[-1]
        token = text[start:end].lower() if kind in ("sign", "word") else b""
        # After a dot or AS, a keyword is a name.
        keyword = b"" if before in (b".", b"as") else token
        before = before if kind in ("space", "comment") else token
        if token in (b"(", b"[") or keyword == b"case":
            levels.append(_Level(is_case=keyword == b"case"))
        elif (token in (b")", b"]") or (keyword == b"end" and level.is_case)) and len(levels) > 1:
            while len(levels) > 1:
                closed = levels.pop()
                levels[-1].inner = max(levels[-1].inner, closed.height + 1)
                if token == b"end" or not closed.is_case:
                    break
        elif token in (b",", b";") or (keyword == b"when" and level.is_case):
            level.tallest, level.run, level.inner = max(level.tallest, level.run + level.inner), 0, 0
        elif token in (b"union", b"intersect", b"except"):
            level.chained += 1
        elif token:
            level.run += 1
        if level.height > _SAFE_DEPTH or len(levels) > _SAFE_DEPTH:
            return "deep"
    return "deep" if sum(level.height for level in levels) > _SAFE_DEPTH else None


def starred(text: str, places: Collection[int] | None, *, strings: bool = False) -> str:
    """Stars the literals at these byte offsets, or with None all of them; and with `strings`, every string too."""
    if places is not None and not places and not strings:
        return text
    data = text.encode(errors="replace")
    pieces, done = [], 0
    for start, end, new in stars(data, places, strings=strings):
        pieces += [data[done:start].decode(errors="replace"), new]
        done = end
    return "".join([*pieces, data[done:].decode(errors="replace")])


def stars(data: bytes, places: Collection[int] | None, *, strings: bool = False) -> Iterator[Replacement]:
    """What `starred` replaces."""
    due = False
    for count, (kind, start, end) in enumerate(scan(data)):
        if count > 2 * MAX_TOKENS:
            yield start, len(data), "..."
            return
        # A negative number's place is that of its sign.
        due = due or places is None or start in places
        if kind in ("string", "number"):
            if due or (strings and kind == "string"):
                yield start, end, "'***'" if kind == "string" else "***"
            due = False


def strings(data: bytes) -> Iterator[tuple[int, int]]:
    return ((start, end) for kind, start, end in scan(data) if kind == "string")


def literals(text: str, places: Collection[int] | None) -> dict[int, str]:
    """The strings and numbers that start at these byte offsets, or with None all of them."""
    data, found = text.encode(errors="replace"), {}
    last = len(data) if places is None else max(places)
    for kind, start, end in scan(data):
        if start > last:
            break
        if kind in ("string", "number") and (places is None or start in places):
            value = data[start:end].decode(errors="replace")
            found[start] = value if kind == "number" else _unquoted(value)
    return found


def value_of(written: str) -> bytes:
    """The value of a string or a number that is given with one character for each of its bytes."""
    return (written if written[0].isdigit() else _unquoted(written)).encode("latin-1")


def _unquoted(string: str) -> str:
    """Returns a string literal's text. Numeric escapes are left as they are."""
    if string[0] == "$":
        return string.split("$", 2)[2].rsplit("$", 2)[0]
    prefix, _, inner = string[:-1].partition("'")
    if prefix not in ("e", "E") or "\\" not in inner:
        return inner.replace("''", "'")
    escapes = finditer(_ESCAPE, inner)
    return spliced(inner, ((*each.span(), _CONTROLS.get(each[1], each[1]) if each[1] else "'") for each in escapes))
