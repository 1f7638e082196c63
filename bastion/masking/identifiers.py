"""Finds the CPFs and e-mail addresses in a value that is masked whole, and that the detectors therefore never read."""

import re
from collections.abc import Iterator

from bastion.masking.decoding import decoded
from bastion.masking.detectors import email
from bastion.masking.detectors.checks import is_cpf
from bastion.masking.detectors.digits import SEPARATORS
from protocols.transport import large

# The official form counts whatever it touches. Any other may touch a letter, as it does in `name || cpf`.
_WHOLE = rb"\d{3}\.\d{3}\.\d{3}-\d\d|(?<!\d)\d{3}[-. ]?\d{3}[-. ]?\d{3}[-./ ]?\d\d(?!\d)"
_CPF = re.compile(_WHOLE)
_CPF_OR_SHORTENED = re.compile(rb"%b|(?<!\d)\d{7,10}(?!\d)" % _WHOLE)
_LONG = re.compile(rb"%b|\d{12,}" % _WHOLE)
_AT = re.compile(b"|".join(email.EMAIL.triggers))
# No address is longer than this, even with its escapes.
_LONGEST = 1024
_WORD = re.compile(rb"""[^\s,"<>|()\[\]:]{0,%d}""" % _LONGEST)


def stretches(text: bytes) -> Iterator[bytes]:
    """Cuts a long text into pieces that overlap, so that each value is whole in one, and cut in none."""
    if len(text) <= 2 * large.SLICE:
        yield text
        return
    for number, piece in enumerate(large.slices(text, large.SLICE, overlap=3 * _LONGEST)):
        start = _word_length(piece) if number else 0
        is_last = number * large.SLICE + len(piece) == len(text)
        yield piece[start : len(piece) - (0 if is_last else _word_length(piece[: -_LONGEST - 1 : -1]))]


def _word_length(text: bytes) -> int:
    return found.end() if (found := _WORD.match(text)) else 0


def cpfs_in(text: bytes, *, shortened: bool) -> list[bytes]:
    """With `shortened`, also those whose leading zeros a number column has dropped."""
    pattern = _CPF_OR_SHORTENED if shortened else _CPF
    found = [value for reading in dict.fromkeys((text, decoded(text))) for value in pattern.findall(reading)]
    return [value for value in found if is_cpf(value.translate(None, SEPARATORS).zfill(11))]


def may_hide_a_cpf(text: bytes) -> bool:
    """Whether it has digits that could be a CPF joined to another number, or one with wrong check digits."""
    return any(
        len(digits := each.translate(None, SEPARATORS)) > 11 or not is_cpf(digits) for each in _LONG.findall(text)
    )


def addresses_in(text: bytes) -> list[bytes]:
    if b"@" not in (text := decoded(text)):
        return []
    # A detector may look one byte past either end.
    text = b"\n%b\n" % text
    return [text[start:end] for start, end in email.confirm(text, [hit.span() for hit in _AT.finditer(text)])]
