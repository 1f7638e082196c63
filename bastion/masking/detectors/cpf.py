"""CPF, Brazil's taxpayer number: nine digits and two check digits, usually as 000.000.000-00."""

import re
from functools import partial

from bastion.masking.detectors.checks import checked
from bastion.masking.detectors.contract import bounded
from bastion.masking.detectors.digits import NUMBER_SIGN, stands_alone, tail_start

_TAIL = re.compile(
    rb"(?<!\d)(?:\d{1,2}|(?:\d{3}[-. ]?){1,2}\d{0,2}|(?:\d{3}[-. ]?){2}\d{3}[-./ ]?(?:\d|\d\d(?:\.0?)?)?)\Z"
    rb"|(?:\d{1,2}|\d{3}(?:\.\d{3}){0,2}|\d{3}(?:\.\d{3})?\.\d{0,2}|\d{3}\.\d{3}\.\d{3}-\d?)\Z"
)
# In a tar header, a file's size and then its time are eleven octal digits each, after its owner and group.
_IN_TAR_HEADER = re.compile(rb"(?:(?<=[0-7 ]{7}\0[0-7 ]{7}\0)|(?<=[0-7 ]{7}\0[0-7]{11}[\0 ]))[0-7]{11}[\0 ]")


def _is_address(value: bytes) -> bool:
    return value.count(b".") == 3 and all(int(part) < 256 for part in value.split(b"."))


def _counts(text: bytes, start: int, end: int) -> bool:
    value = text[start:end]
    # Nothing else is written like the official form, so it counts whatever it touches.
    if value[3::4] == b"..-":
        return True
    return stands_alone(text, start, end, b"cpf") and not (_is_address(value) or _IN_TAR_HEADER.match(text, start))


CPF = bounded(
    kind="cpf",
    triggers=(
        rb"[\s\S]\d{3}\.\d{3}\.\d{3}-\d\d[\s\S]|\D\d{3}[-.]?\d{3}[-.]?\d{3}[-./ ]?\d\d\D",
        rb"\D\d{3} \d{3} \d{3}[- ]?\d\d\D",
    ),
    confirm=partial(checked, "cpf", _counts),
    sign=NUMBER_SIGN,
    effort=12,
    pending=partial(tail_start, _TAIL, 16),
)
