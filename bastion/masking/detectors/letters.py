"""Patterns for the Latin letters of prose: in UTF-8, in Latin-1, and as JSON escapes them."""

import json
import re
from collections import defaultdict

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


def spellings(terms: str) -> list[bytes]:
    """These terms with accents, escapes or neither, the longest first. Their ASCII letters are in lower case.

    Terms are set apart by spaces, and the words of one term by `_`.
    """
    written = [term.replace("_", " ") for term in terms.split()]
    forms = {form for term in written for form in (term, term.upper(), folded(term))}
    encoded = {each.lower() for form in forms for each in (form.encode(), json.dumps(form)[1:-1].encode())}
    return sorted(encoded, key=lambda each: (-len(each), each))


def any_of(terms: str) -> bytes:
    """A pattern of these terms, in any letter case and in each of their `spellings`."""
    return b"(?i:%b)" % b"|".join(map(re.escape, spellings(terms)))


def triggers_of(terms: str, then: bytes) -> tuple[bytes, ...]:
    """Triggers that hit where `any_of(terms)` and `then` end. Literals compile much faster than alternatives."""
    return tuple(b"(?i:%b)%b" % (re.escape(each), then) for each in spellings(terms))


def by_ending(terms: str) -> list[bytes]:
    """Patterns that together are `any_of(terms)`, and of which no two match at one end."""
    forms, groups = spellings(terms), defaultdict(list)
    for form in forms:
        groups[min(filter(form.endswith, forms), key=len)].append(re.escape(form))
    return [b"(?i:%b)" % b"|".join(group) for group in groups.values()]


def line_start(text: bytes, reach: int) -> int:
    """Where the last line starts, or `reach` bytes before the end if it is longer."""
    low = max(0, len(text) - reach)
    return max(low, text.rfind(b"\n", low) + 1, text.rfind(b"\r", low) + 1)
