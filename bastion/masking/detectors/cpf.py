"""CPF, Brazil's taxpayer number: nine digits and two check digits, usually as 000.000.000-00."""

import re
from collections.abc import Sequence
from functools import partial
from zlib import adler32

from bastion.masking.detectors.contract import Span, bounded
from bastion.masking.detectors.digits import SEPARATORS, stands_alone, tail_start

_TAIL = re.compile(
    rb"(?<!\d)(?:\d{1,2}|(?:\d{3}[-. ]?){1,2}\d{0,2}|(?:\d{3}[-. ]?){2}\d{3}[-./ ]?(?:\d|\d\d(?:\.0?)?)?)\Z"
    rb"|(?:\d{1,2}|\d{3}(?:\.\d{3}){0,2}|\d{3}(?:\.\d{3})?\.\d{0,2}|\d{3}\.\d{3}\.\d{3}-\d?)\Z"
)
# In a tar header, a file's size and then its time are eleven octal digits each, after its owner and group.
_IN_TAR_HEADER = re.compile(rb"(?:(?<=[0-7 ]{7}\0[0-7 ]{7}\0)|(?<=[0-7 ]{7}\0[0-7]{11}[\0 ]))[0-7]{11}[\0 ]")


def is_cpf(digits: bytes) -> bool:
    # Adler-32's halves are the sums of the bytes weighted n..1 and 1..1, at a fifth of the cost of a loop.
    # The CPF's weights are 10..2 for the first check digit; for the second, one more each, then 2.
    # The constants take ASCII's offset of 48 out of each sum.
    weighted, plain = divmod(adler32(digits[:9], 0), 0x10000)
    first, second = digits[9] - 48, digits[10] - 48
    return (
        (48 * 54 - weighted - plain) % 11 % 10 == first
        and (48 * 63 - weighted - 2 * plain - 2 * first) % 11 % 10 == second
        and digits != b"00000000000"
    )


def _is_address(value: bytes) -> bool:
    return value.count(b".") == 3 and all(int(part) < 256 for part in value.split(b"."))


def _confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
    values = []
    for start, end in dict.fromkeys(hits):
        start += 1
        end -= 1
        value = text[start:end]
        if not is_cpf(value.translate(None, SEPARATORS)) or _IN_TAR_HEADER.match(text, start):
            continue
        # Nothing else is written like the official form, so it counts whatever it touches.
        if value[3::4] == b"..-" or (stands_alone(text, start, end, b"cpf") and not _is_address(value)):
            values.append((start, end))
    return values


CPF = bounded(
    kind="cpf",
    triggers=(
        rb"[\s\S]\d{3}\.\d{3}\.\d{3}-\d\d[\s\S]",
        rb"\D\d{3}[-.]?\d{3}[-.]?\d{3}[-./ ]?\d\d\D",
        rb"\D\d{3} \d{3} \d{3}[- ]?\d\d\D",
    ),
    confirm=_confirm,
    pending=partial(tail_start, _TAIL, 16),
)
