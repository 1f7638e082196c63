"""Tells a number that stands by itself from digits inside something else."""

import re

SEPARATORS = b" .-/"

# `\n` in a JSON string and `%3D` in a URL end in a letter, and yet separate words.
_JOINED_BEFORE = re.compile(rb"(?<=[A-Za-z])(?<!\\[nrt])(?<!%[0-9][A-Fa-f])|(?<=[0-9]\.)")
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


def tail_start(tail: re.Pattern[bytes], text: bytes, longest: int) -> int:
    """Where `tail`, a pattern anchored at the end and at most `longest` bytes long, first matches."""
    if not text[-2:].translate(None, _NOT_DIGITS):
        return len(text)
    found = tail.search(text, max(0, len(text) - longest))
    return found.start() if found else len(text)
