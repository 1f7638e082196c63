"""Patterns for the Latin letters of prose: in UTF-8, in Latin-1, and as JSON escapes them."""

import re

from bastion.masking.detectors.contract import any_case
from bastion.masking.detectors.lexicon import folded

_NEXT = rb"[\x80-\xbf]"
# Outside Latin-1, capitals and small letters alternate, so those are told apart after decoding.
CAPITAL = (
    rb"(?:[A-Z]|\xc3[\x80-\x96\x98-\x9e]|[\xc4\xc5\xc8]%b|\\\\?u0(?:0[cdCD]|1[0-7])[\da-fA-F]|[\xc0-\xdd](?!%b))"
    % (_NEXT, _NEXT)
)
LETTER = (
    rb"(?:[A-Za-z]|[\xc3-\xc8\xcc]%b|\xe1[\xb8-\xbb]%b|\\\\?u0(?:0[c-fC-F]|[13][0-7])[\da-fA-F]|[\xc0-\xff](?!%b))"
    % (_NEXT, _NEXT, _NEXT)
)
# Not inside a word. The escape of a line feed or of punctuation ends in a letter, and is no word.
WORD_START = rb"(?:(?<![\w\xc0-\xff])(?<![\xc3-\xc8\xcc]%b)|(?<=\\[nrt])|(?<=\\u00[0-7][\da-fA-F]))" % _NEXT
WORD_END = rb"(?![\d_]|%b)" % LETTER
# What has come of an escape, at the end of the text.
ESCAPE_SO_FAR = rb"(?:\\\\?(?:u[\da-fA-F]{0,3})?)?"

_ESCAPE = re.compile(r"\\\\?u([\da-fA-F]{4})")


def decoded(word: bytes) -> str:
    try:
        text = word.decode()
    except UnicodeDecodeError:
        text = word.decode("latin-1")
    return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text) if "\\" in text else text


def any_of(terms: str) -> bytes:
    """A pattern, for Hyperscan and `re` alike, of these terms in any letter case, with accents, escapes or neither.

    Terms are set apart by spaces, and the words of one term by `_`.
    """

    def spelt(character: str) -> bytes:
        if character.isascii():
            return b" " if character == "_" else re.escape(character).encode()
        escapes = b"|".join(b"%04x" % ord(form) for form in (character, character.upper()))
        return rb"(?:%b|%b|\\u(?:%b))" % (any_case(character), folded(character).encode(), escapes)

    return b"(?i:%b)" % b"|".join(b"".join(map(spelt, term)) for term in sorted(terms.split(), key=len, reverse=True))


def line_start(text: bytes, reach: int) -> int:
    """Where the last line starts, or `reach` bytes before the end if it is longer."""
    low = max(0, len(text) - reach)
    return max(low, text.rfind(b"\n", low) + 1, text.rfind(b"\r", low) + 1)
