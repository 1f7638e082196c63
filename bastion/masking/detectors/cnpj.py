"""CNPJ, Brazil's company number: twelve digits or capital letters and two check digits, as 00.000.000/0000-00."""

import re
from functools import partial

from bastion.masking.detectors.checks import checked
from bastion.masking.detectors.contract import bounded
from bastion.masking.detectors.digits import NUMBER_SIGN, stands_alone

_TIMESTAMP = re.compile(rb"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-3])[0-5]\d[0-5]\d")
_ALPHABET = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ./-"
_ANY_CASE = _ALPHABET + _ALPHABET.lower()
_LOWER_TAIL = re.compile(rb"(?<![\dA-Za-z])(?:[\dA-Za-z]{1,2}|[\dA-Za-z]{2}\.[\dA-Za-z./-]{0,15})\Z")
_SPACED_TAIL = re.compile(rb"(?<!\d)\d\d[-. ](?:\d{3}[-. ](?:\d{3}[-./ ][\d -]{0,7}|\d{0,3})|\d{0,3})\Z")
_OFFICIAL = re.compile(rb"\w\w\.\w{3}\.\w{3}[/.]\w{4}[-.]\d\d")
_LONGEST = 24


def _is_timestamp(text: bytes, start: int, value: bytes) -> bool:
    """One timestamp in a hundred passes the checks. Nearly every CNPJ's branch number is 000x."""
    if value[8:11] == b"000" or b"cnpj" in text[max(0, start - 40) : start].lower():
        return False
    return _TIMESTAMP.fullmatch(value) is not None


def _counts(text: bytes, start: int, end: int) -> bool:
    # Nothing else is written like the official form, so it counts whatever it touches.
    if _OFFICIAL.fullmatch(value := text[start:end]):
        return True
    return stands_alone(text, start, end, b"cnpj") and not _is_timestamp(text, start, value)


def _pending(text: bytes) -> int:
    window = text[-_LONGEST:]
    start = len(text) - len(window) + len(window.rstrip(_ALPHABET))
    if spaced := _SPACED_TAIL.search(text, len(text) - len(window)):
        start = min(start, spaced.start())
    lower = text[-1] in _ANY_CASE and _LOWER_TAIL.search(text, max(0, len(text) - _LONGEST))
    return min(start, lower.start()) if lower else start


CNPJ = bounded(
    kind="cnpj",
    triggers=(
        rb"[\s\S]\d\d\.\d{3}\.\d{3}/\d{4}-\d\d[\s\S]",
        rb"\D[\dA-Z]{2}\.[\dA-Z]{3}\.[\dA-Z]{3}[/.][\dA-Z]{4}[-.]\d\d\D",
        rb"[^\dA-Za-z][\dA-Za-z]{2}\.[\dA-Za-z]{3}\.[\dA-Za-z]{3}/[\dA-Za-z]{4}-\d\d\D",
        rb"\D\d\d[-. ]\d{3}[-. ]\d{3}[-./ ]\d{4}[- ]?\d\d\D",
        rb"\D\d{8}/?\d{4}-?\d\d\D",
        rb"[^\dA-Za-z][\dA-Z]{8}/?[\dA-Z]{4}-?\d\d\D",
    ),
    confirm=partial(checked, "cnpj", _counts),
    sign=NUMBER_SIGN,
    effort=12,
    pending=_pending,
)
