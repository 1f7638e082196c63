"""CPF, Brazil's taxpayer number: nine digits and two check digits, usually as 000.000.000-00."""

import re
from zlib import adler32

from bastion.masking.detectors.contract import Detector, Span
from bastion.masking.detectors.digits import SEPARATORS, stands_alone, tail_start

_TAIL = re.compile(
    rb"(?<!\d)(?:\d{1,2}|(?:\d{3}[-. ]?){1,2}\d{0,2}|(?:\d{3}[-. ]?){2}\d{3}[-./ ]?(?:\d|\d\d(?:\.0?)?)?)\Z"
)


def _check_digit(digits: bytes) -> int:
    # Adler-32's halves are the sums of the bytes weighted n..1 and 1..1. Together they are the CPF's
    # weights n+1..2, at a fifth of the cost of a loop. The rest removes Adler's seed and ASCII's offset.
    count = len(digits)
    sums = adler32(digits, 0)
    total = (sums >> 16) + (sums & 0xFFFF) - 24 * count * (count + 3)
    return -total % 11 % 10 + 48


def _is_address(value: bytes) -> bool:
    return value.count(b".") == 3 and all(int(part) < 256 for part in value.split(b"."))


def _confirm(text: bytes, hits: list[Span]) -> list[Span]:
    values = []
    for start, end in hits:
        start += 1
        end -= 1
        value = text[start:end]
        digits = value.translate(None, SEPARATORS)
        if _check_digit(digits[:9]) != digits[9] or _check_digit(digits[:10]) != digits[10]:
            continue
        if digits == b"00000000000":
            continue
        # Nothing else is written like the official form, so it counts whatever it touches.
        if value[3::4] == b"..-" or (stands_alone(text, start, end, b"cpf") and not _is_address(value)):
            values.append((start, end))
    return values


def _pending(text: bytes) -> int:
    return tail_start(_TAIL, text, 16)


CPF = Detector(
    kind="cpf",
    triggers=(rb"\D\d{3}[-.]?\d{3}[-.]?\d{3}[-./ ]?\d\d\D", rb"\D\d{3} \d{3} \d{3}[- ]?\d\d\D"),
    confirm=_confirm,
    pending=_pending,
)
