"""What is left of a value when a margin cuts it. No check digit can be tried, so it goes by its shape and its place.

A piece is masked once it shows so much that the rest could be guessed, or looked up.
"""

import re
from collections.abc import Container

from bastion.masking.detectors.contract import Values

_WINDOW = 96
NUMERIC = b"0123456789 .()/+-"
_WORD = bytes(byte for byte in range(256) if re.match(rb"[\w.%+@\x80-\xff-]", bytes([byte])))
_NUMBER_START = re.compile(rb"[\d+(]")
# What less, nano, top, Emacs and systemd put in the last column of a line that they cut.
_CUT_MARK = re.compile(rb"(?:[>$+\\~]|\xe2\x80\xa6|\.\.\.)\Z")
_BARE = ("card", "cpf", "cnpj", "cns", "phone", "pis")

_Shapes = list[tuple[tuple[str, ...], re.Pattern[bytes]]]


def _shapes(form: bytes, *shapes: tuple[tuple[str, ...], bytes]) -> _Shapes:
    return [(kinds, re.compile(form % shape)) for kinds, shape in shapes]


_START = rb"(?<![A-Za-z\d])(?<!\d[.-])(%b)\Z"
_STARTS = _shapes(
    _START,
    (("email",), rb"(?!(?:root|git|admin|ubuntu)@)[\w\x80-\xff][\w.%+\x80-\xff-]*+@[\w.\x80-\xff-]*+"),
    (("cpf",), rb"(?!192\.168|169\.254)\d{3}\.\d{3}(?:\.\d{0,3}|\.\d{3}-\d?)"),
    (("cnpj",), rb"\d\d\.\d{3}\.\d{3}/(?:\d{0,4}|\d{4}-\d?)"),
    (("card", "iban"), rb"\d{4}(?:[ -]\d{4}){1,6}[ -]\d{0,3}|\d{4}(?:[ -]\d{4}){2,6}|3\d{3}[ -]\d{6}[ -]?\d{0,4}"),
    (("cns",), rb"[12789]\d\d \d{4} \d{1,4}(?: \d{0,3})?"),
    (("ssn",), rb"\d{3}-\d\d-\d{1,3}"),
    (("phone",), rb"\+[1-9](?:[ ().-]{0,2}\d){6,13}-?|\(\d{2,3}\) ?\d{3,5}-\d{0,3}"),
    (("iban",), rb"[A-Z]{2}\d\d[A-Z\d]{0,4}\d{6}[A-Z\d]{0,20}"),
    (("secret",), rb"(?:gh[pousr]_|github_pat_|glpat-|AKIA|AIza|xox[a-z]-|[sr]k_live_|sk-|eyJ)[\w.-]{10,}+"),
    (_BARE, rb"\d{7,18}"),
)
_OCTET = rb"(?:[01]?\d?\d|2[0-4]\d|25[0-5])"
# With no margin to explain its end, a piece must not be an address or a list of years.
_HALF_TYPED = _shapes(
    _START,
    (("cpf",), rb"(?!(?:%b\.){2}%b\Z)\d{3}\.\d{3}\.(?:\d{1,3}|\d{3}-\d?)" % (_OCTET, _OCTET)),
    (("card",), rb"(?!20[0-3]\d)[2-6]\d{3}[ -]\d{4}[ -](?:\d{1,4}|\d{4}[ -]\d{0,3})"),
)
_HALF_MASKED = re.compile(
    r"(?<![\w*])(?:(?:[\d*]{3}[.*]){2}[\d*]{3}[-*][\d*]{2}|[\d*]{4}(?:[ *-][\d*]{4}){3})(?![\w*])"
)
_END = rb"[ .-]?(%b)(?![A-Za-z\d]|[.:-]\d)"
_ENDS = _shapes(
    _END,
    (("cpf",), rb"(?:\d{1,2}\.\d{3}|\d{1,3})\.\d{3}-\d\d"),
    (("cnpj",), rb"(?:\d\.)?(?:\d{1,3}\.)?\d{1,3}/\d{4}-\d\d"),
    (("card",), rb"\d{1,3}(?: \d{4}){2,3}|\d{1,3}(?:-\d{4}){2,3}|\d{4}(?: \d{4}){2}|\d{4}(?:-\d{4}){2}"),
)
# Many lines begin with a Unix time or a date.
_BARE_ENDS = _shapes(_END, (_BARE, rb"(?!1[5-9]\d{8}(?:\d{3})?\b|20[0-3]\d[01]\d[0-3]\d)\d{9,18}"))


def without_mark(text: bytes) -> bytes:
    """A row's text, without the sign that it was cut."""
    mark = _CUT_MARK.search(text, max(0, len(text) - 3))
    return text[: mark.start()] if mark else text


def pending(text: bytes) -> int:
    """Where the word or number starts that `text` ends in. No piece that a later cut leaves starts before it."""
    window = text[-_WINDOW:]
    number = _NUMBER_START.search(window, len(window.rstrip(NUMERIC)))
    return len(text) - len(window) + min(len(window.rstrip(_WORD)), number.start() if number else len(window))


def before_cut(text: bytes, kinds: Container[str]) -> list[Values]:
    """The start of a value that `text` ends in."""
    return _at_end(text, kinds, _STARTS)


def half_typed(text: bytes, kinds: Container[str]) -> list[Values]:
    """The greater part of a punctuated number that `text` ends in."""
    return _at_end(text, kinds, _HALF_TYPED)


def fill_masks(text: str) -> str:
    """Stars the rest of each number of which only the keys that completed it were masked."""

    def filled(found: re.Match[str]) -> str:
        value = found[0]
        return "*" * len(value) if "*" in value and not value.replace("*", "").isdigit() else value

    return _HALF_MASKED.sub(filled, text) if "*" in text else text


def _at_end(text: bytes, kinds: Container[str], shapes: _Shapes) -> list[Values]:
    start = pending(text)
    if len(text) - start >= 3:
        for its_kinds, shape in shapes:
            if found := shape.search(text, start):
                return _piece(its_kinds, kinds, found)
    return []


def is_open(text: bytes) -> bool:
    """Whether more of a row that starts so could change what `after_cut` finds."""
    return len(text) < 32 and not text.strip(NUMERIC)


def after_cut(text: bytes, kinds: Container[str], *, bare: bool) -> list[Values]:
    """The end of a value with which a row begins. `bare` counts digits with no punctuation too."""
    for its_kinds, shape in _ENDS + _BARE_ENDS * bare:
        if found := shape.match(text):
            return _piece(its_kinds, kinds, found)
    return []


def _piece(possible: tuple[str, ...], kinds: Container[str], found: re.Match[bytes]) -> list[Values]:
    """It is masked as each kind that it may be, so that revealing one shows no other. It is not counted."""
    return [Values(kind, [found.span(1)], []) for kind in possible if kind in kinds]
