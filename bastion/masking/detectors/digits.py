"""Tells a number that stands by itself from digits inside something else."""

import re

SEPARATORS = b" .-/"

# The `sign` of the triggers of numbers. It leaves out times, dates, and most network addresses.
NUMBER_SIGN = (
    rb"(?:\d{3}(?:[- ]\d\d(?:\d| \d\d|-\d{3})|\.\d{3}(?:[-\d]|\.\d{3}[-\d])|/\d{4}|\d(?:\.\d{3}|\d{3}| - \d))"
    rb"|[\dA-Z]{8}|\.[\dA-Za-z]{3}[/.][\dA-Za-z]{4}[-.]\d\d)[^\n]*\n"
    rb"|\d{3}\.\d{3}\.\d{3}[./ ]\d\d(?:[^\d\n][^\n]*)?\n"
)

_JOINED_BEFORE = re.compile(rb"(?<=[A-Za-z])|(?<=[0-9]\.)")
# Spreadsheets and data frames write whole numbers with `.0`.
_JOINED_AFTER = re.compile(rb"[A-Za-z]|\.(?!0(?![0-9]))[0-9]")
_NOT_DIGITS = bytes(byte for byte in range(256) if byte not in b"0123456789")
_DELIMITERS = frozenset(b"\n\r\t ,;:=|\"'()[]{}<>")


def stands_alone(text: bytes, start: int, end: int, label: bytes) -> bool:
    """Whether the number is no part of a longer token or a decimal. Only its `label` may touch it."""
    if text[end] not in _DELIMITERS and _JOINED_AFTER.match(text, end):
        return False
    if text[start - 1] in _DELIMITERS or not _JOINED_BEFORE.match(text, start):
        return True
    return text[max(0, start - len(label)) : start].lower() == label


def tail_start(tail: re.Pattern[bytes], longest: int, text: bytes) -> int:
    """Where `tail`, a pattern anchored at the end and at most `longest` bytes long, first matches."""
    if not text[-2:].translate(None, _NOT_DIGITS):
        return len(text)
    found = tail.search(text, max(0, len(text) - longest))
    return found.start() if found else len(text)


_NUMERIC = b"0123456789 .()/+-xX"
_NUMBER_START = re.compile(rb"[\d+(]")
_LONGEST_NUMBER = 72
_SPACED_BEFORE = re.compile(rb"(?<=[ \n][0-9] )|(?<=[ \n][0-9]{2} )|(?<=[0-9]{3} )")
_SPACED_AFTER = re.compile(rb" [0-9]")
_DASHED_BEFORE = re.compile(rb"(?<=[0-9][-/])")
_DASHED_AFTER = re.compile(rb"[-/:][0-9]")


def number_tail(text: bytes) -> int:
    """Where a number starts that may not have ended: digits, with single spaces and punctuation among them."""
    if text[-1] not in _NUMERIC:
        return len(text)
    window = text[-_LONGEST_NUMBER:]
    start = max(len(window.rstrip(_NUMERIC)), window.rfind(b"  "))
    found = _NUMBER_START.search(window, start)
    return len(text) - len(window) + found.start() if found else len(text)


def is_whole(text: bytes, start: int, end: int, label: bytes) -> bool:
    """Whether a number stands alone and is no piece of a date, a path or a dashed id. It is for unchecked numbers."""
    if text[start - 1] in _DELIMITERS and text[end] in _DELIMITERS and text[end] != ord(":"):
        return True
    return (
        stands_alone(text, start, end, label)
        and not _DASHED_AFTER.match(text, end)
        and not _DASHED_BEFORE.match(text, start)
    )


def is_among_numbers(text: bytes, start: int, end: int) -> bool:
    """Whether only spaces separate a number's groups and more stand beside them, as the columns of a table do."""
    return text[start:end].replace(b" ", b"").isdigit() and bool(
        _SPACED_BEFORE.match(text, start) or _SPACED_AFTER.match(text, end)
    )
