"""The grammar of escapes, and what each stands for. A typographic dash, space or digit counts as an escape too."""

import re
import unicodedata
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property, lru_cache
from html.entities import html5
from itertools import accumulate

# How many encodings may lie on top of each other, as two do in `%2540` and `&amp;#64;`.
LAYERS = 3

_H = rb"[0-9A-Fa-f]"
# JSON inside a JSON string doubles each backslash.
_SLASH = rb"\\\\{0,7}"


def _byte(hexadecimal: bytes, octal: bytes) -> bytes:
    return rb"(?:%%%b|%b(?:x%b|%b))" % (hexadecimal, _SLASH, hexadecimal, octal)


_NEXT = _byte(rb"[89ABab]" + _H, rb"2[0-7][0-7]")
_FIRST_OF_2 = _byte(rb"[CDcd]" + _H, rb"3[0-3][0-7]")
_FIRST_OF_3 = _byte(rb"[Ee]" + _H, rb"3[45][0-7]")
_FIRST_OF_4 = _byte(rb"[Ff][0-4]", rb"36[0-4]")
# No encoder escapes a letter or a digit with `%`. Latin-1 is taken only in capitals, or `'%daniel%'` would have some.
_PERCENT = rb"%%(?:0[09ADad]|2%b|3[A-Fa-f]|[46]0|[57][B-Fb-f]|A0|[C-F][0-9A-F])" % _H
_AFTER_SLASH = rb"(?:[nrt/]|x%b{2}|u%b{4}|U00%b{6}|[0-3][0-7]{2})" % (_H, _H, _H)
_ENTITY = rb"&(?:#[0-9]{1,7}|#[Xx]%b{1,6}|[A-Za-z][A-Za-z0-9]{1,15});" % _H
# The UTF-8 of spaces, invisible characters, dashes, quotation marks and full-width forms.
_TYPESET = (
    rb"\xc2[\xa0\xad]|\xe2(?:\x80[\x80-\x95\x98\x99\x9c\x9d\xaa-\xaf]|\x81[\x9f-\xa9]|\x88\x92)|\xe3\x80\x80"
    rb"|\xef(?:\xb9[\x98\xa3]|\xbb\xbf|\xbc[\x81-\xbf]|\xbd[\x80-\x9e])"
)
# Patterns, for Hyperscan and `re` alike, of which a text that is worth decoding contains one.
SIGNS = (
    _PERCENT,
    rb"%%[c-f]%b%%[89ab]%b" % (_H, _H),
    rb"\\" + _AFTER_SLASH,
    _ENTITY,
    _TYPESET,
    rb"=[A-Za-z0-9][\w.,-]{0,23}\+",
)
_CHARACTER = b"|".join(
    (
        _FIRST_OF_2 + _NEXT,
        _FIRST_OF_3 + _NEXT * 2,
        _FIRST_OF_4 + _NEXT * 3,
        _PERCENT,
        _SLASH + _AFTER_SLASH,
        _ENTITY,
        _TYPESET,
    )
)
_STARTS = rb"%\\&\xc2\xe2\xe3\xef"
_ESCAPE = re.compile(rb"((?=[%b])(?:%b))" % (_STARTS, _CHARACTER))
# In a query, `+` is a space. One that starts a word is a phone number's.
_ESCAPE_OR_PLUS = re.compile(rb"((?=[+%b])(?:%b|\+(?<=[\w.,)]\+)))" % (_STARTS, _CHARACTER))
_BEGUN = rb"%%%b?|%b(?:[xuU]%b{0,7}|[0-3][0-7]?)?" % (_H, _SLASH, _H)
_UNFINISHED = re.compile(
    rb"(?:(?:%b|%b%b?|%b%b{0,2})(?:%b)?|%b|&#?[A-Za-z0-9]{0,16})\Z"
    % (_FIRST_OF_2, _FIRST_OF_3, _NEXT, _FIRST_OF_4, _NEXT, _BEGUN, _BEGUN)
)
_LONGEST_ESCAPE = 48
_CODE = re.compile(rb"[%%xuU](%b+)|([0-7]{3})" % _H)
_SHORT = {b"+": b" ", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"/": b"/"}
_ALIKE = {"\u2212": "-", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
_BY_CATEGORY = {"Pd": "-", "Zs": " ", "Cc": " ", "Cf": "", "Cs": "\ufffd"}
# These two stay escaped, so that the quotes of the text around them still pair up.
_STILL_ESCAPED = {b'"': b'\\"', b"\\": b"\\\\"}


def _plain(character: str) -> str:
    if character in "\t\r\n":
        return character
    if "\uff01" <= character <= "\uff5e":
        return unicodedata.normalize("NFKC", character)
    return _ALIKE.get(character) or _BY_CATEGORY.get(unicodedata.category(character), character)


def _character(code: int) -> str:
    return chr(code) if code < 0x110000 else "\ufffd"


def _written(escape: bytes) -> str:
    if escape.startswith(b"&#"):
        return _character(int(escape[3:-1], 16) if escape[2] in b"xX" else int(escape[2:-1]))
    if escape.startswith(b"&"):
        return html5.get(escape[1:].decode(), " ")
    if not escape.isascii():
        return escape.decode()
    codes = [int(digits, 16) if digits else int(octal, 8) for digits, octal in _CODE.findall(escape)]
    return _character(codes[0]) if len(codes) == 1 else bytes(codes).decode(errors="replace")


@lru_cache(1024)
def _meaning(escape: bytes) -> bytes:
    plain = _SHORT.get(escape.lstrip(b"\\")) or "".join(map(_plain, _written(escape))).encode()
    return _STILL_ESCAPED.get(plain, plain)


def unfinished(text: bytes) -> int:
    """Where an escape starts that more text could complete or change; `len(text)` if there is none."""
    tail = text[-_LONGEST_ESCAPE:]
    found = (0x25 in tail or 0x5C in tail or 0x26 in tail) and _UNFINISHED.search(tail)
    return len(text) - len(found[0]) if found else len(text)


def has_escape(text: bytes) -> bool:
    return _ESCAPE.search(text) is not None


def _offsets(parts: list[bytes]) -> Sequence[int]:
    return array("L", accumulate(map(len, parts), initial=0))


class Decoded:
    """A text with one layer of escapes decoded, and the way back from its indices to the written ones."""

    def __init__(self, written: bytes, *, query: bool = False) -> None:
        self._written = (_ESCAPE_OR_PLUS if query else _ESCAPE).split(written)
        self.parts = self._written.copy()
        """Alternately text that had no escape, and what one escape stands for."""
        self.parts[1::2] = map(_meaning, self._written[1::2])

    @property
    def text(self) -> bytes:
        return b"".join(self.parts)

    @cached_property
    def _edges(self) -> tuple[Sequence[int], Sequence[int]]:
        return _offsets(self.parts), _offsets(self._written)

    def start(self, index: int) -> int:
        """Where the character at `index` was written."""
        plain, written = self._edges
        part = bisect_right(plain, index) - 1
        return written[part] + (0 if part % 2 else index - plain[part])

    def end(self, index: int) -> int:
        """Where the character before `index` ended."""
        plain, written = self._edges
        part = max(bisect_left(plain, index) - 1, 0)
        return written[part + 1] if part % 2 else written[part] + index - plain[part]


def layers(value: bytes) -> list[Decoded]:
    """Each decoding of a value, from the outermost on. A value with no escape has none."""
    found: list[Decoded] = []
    while len(found) < LAYERS and has_escape(value):
        found.append(Decoded(value))
        value = found[-1].text
    return found


def decoded(value: bytes) -> bytes:
    """The plain spelling of a value."""
    return found[-1].text if (found := layers(value)) else value
