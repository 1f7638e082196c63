"""E-mail addresses, in any script. Each is read outwards from its `@`."""

import re
from functools import partial

from bastion.masking.detectors.checks import addresses, marks_of, pairs_of
from bastion.masking.detectors.contract import Span, bounded
from bastion.masking.detectors.not_email import HINTS, UNDECIDED, UNUSUAL, is_no_address

# Twice the RFC's limit, for scripts that need several bytes a letter. Of a longer name, the end is masked.
_LONGEST_LOCAL = 128
_LONGEST_DOMAIN = 255

# The UTF-8 of the blocks that contain letters and their marks: no punctuation, box drawing or emoji.
_NEXT = rb"[\x80-\xbf]"
_LETTERS = (
    (rb"[\xc3-\xdf]", _NEXT),
    (rb"[\xe0\xe1\xe4-\xec]", _NEXT, _NEXT),
    (rb"\xed", rb"[\x80-\x9f]", _NEXT),
    (rb"\xe3", rb"[\x81-\xbf]", _NEXT),
    (rb"\xf0", rb"[\x90-\x9e\xa0-\xb2]", _NEXT, _NEXT),
)
_LETTER = b"|".join(b"".join(parts) for parts in _LETTERS)
_LETTER_BACKWARDS = b"|".join(b"".join(reversed(parts)) for parts in _LETTERS)

# RFC 5322 allows `=`, `/`, `|` and more, but in output those nearly always come between fields.
# JSON may write a letter beyond ASCII as `\u00e3`.
_LOCAL_BACKWARDS = re.compile(rb"(?:[\w.%%+'-]++|%b|(?<=[\da-fA-F]{4}u)(?<![0-7]00u)\\++)++" % _LETTER_BACKWARDS)
_LOCAL_SO_FAR_BACKWARDS = re.compile(rb"(?:[\w.%%+'\\-]++|%b)++" % _LETTER_BACKWARDS)
# Starring the letter of a `\n` before the name would leave a string that no JSON parser reads.
_REST_OF_ESCAPE = re.compile(rb"(?<!\\\\)(?:[nrt]|(?:u00|x)[0-7][\da-fA-F])(?!@)")
# In a URL, a name starts after the last escaped space or bracket.
_ESCAPED_DELIMITER = re.compile(rb"(?i).*%(?:25)*(?:0[9AD]|2[0268CF]|3[A-F]|[57][B-D])(?=.)")
_BACKSLASH = ord("\\")
_DOMAIN_SO_FAR = re.compile(rb"(?:[\w.-]++|%b)*+%b" % (_LETTER, UNDECIDED))
# A name in quotes may contain anything (RFC 5321 section 4.1.2).
_LONGEST_QUOTED = 66
_OPEN_QUOTE = rb'(?<![^\s<(:=,;\[])"(?:[^"\\\r\n]|\\[^\r\n])*+'
_QUOTED = re.compile(_OPEN_QUOTE + rb'"\Z')
_QUOTED_SO_FAR = re.compile(_OPEN_QUOTE + rb'["\\]?\Z')
_QUOTE = ord('"')
_APOSTROPHE = ord("'")
_PUNCTUATION = frozenset(b"'.-")
# Quotes, with the prefix that Python or SQL gives a string, and other punctuation before the name.
_OPENING = re.compile(rb"[buE]'|['.-]*")
_DOMAIN = re.compile(
    rb"(?!v?\d++\.\d)(?:(?:[\w-]++|%b)++\.)+(xn--[a-z0-9-]++|(?:[A-Za-z]{2,}+|(?:%b){2,}+)(?!\d))" % (_LETTER, _LETTER)
)
_UNITS = b"service socket target timer mount automount slice scope path device swap"
_FILES = b"png jpg jpeg gif svg webp js css json conf log txt tgz yaml yml toml lock patch avif"
_NOT_DOMAINS = frozenset(_UNITS.split() + _FILES.split())


def _local_start(text: bytes, end: int, name: re.Pattern[bytes] = _LOCAL_SO_FAR_BACKWARDS) -> int:
    backwards = text[end - 1 : end - 1 - _LONGEST_LOCAL if end > _LONGEST_LOCAL else 0 : -1]
    local = name.match(backwards)
    return end - local.end() if local else end


def _address(text: bytes, at: int) -> Span | None:
    domain = _DOMAIN.match(text, at + 1, at + 1 + _LONGEST_DOMAIN)
    if domain is None:
        return None
    # `getty@tty1.service` has no domain, but `ana@example.com.json` is named after an address.
    if domain[1] in _NOT_DOMAINS:
        domain = _DOMAIN.match(text, at + 1, domain.start(1))
        if domain is None or domain[1] in _NOT_DOMAINS:
            return None
    if quoted := text[at - 1] == _QUOTE and _QUOTED.search(text, max(0, at - _LONGEST_QUOTED), at):
        return quoted.start(), domain.end()
    start = _local_start(text, at, _LOCAL_BACKWARDS)
    if text[start - 1] == _BACKSLASH and (escape := _REST_OF_ESCAPE.match(text, start)):
        start = escape.end()
    if delimiter := _ESCAPED_DELIMITER.match(text, start, at):
        start = delimiter.end()
    if text[start] in _PUNCTUATION or text[start + 1] == _APOSTROPHE:
        opening = _OPENING.match(text, start)
        start = opening.end() if opening else start
    return (start, domain.end()) if start < at and not is_no_address(text, start, at, domain.end()) else None


_UNUSUAL = _NOT_DOMAINS | UNUSUAL
confirm = partial(addresses, _UNUSUAL, marks_of(_UNUSUAL), pairs_of(HINTS), is_no_address, _address)


def _pending(text: bytes) -> int:
    at = text.rfind(b"@", -_LONGEST_DOMAIN - 5)
    in_domain = at >= 0 and _DOMAIN_SO_FAR.fullmatch(text, at + 1)
    end = at if in_domain else len(text)
    reach = max(0, end - _LONGEST_QUOTED)
    if text.find(b'"', reach, end) >= 0 and (quoted := _QUOTED_SO_FAR.search(text, reach, end)):
        return min(quoted.start(), _local_start(text, end))
    return _local_start(text, end)


EMAIL = bounded("email", (rb"@[\w\xc3-\xf0]",), confirm, _pending, effort=25)
