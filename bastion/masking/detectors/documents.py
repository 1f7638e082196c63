"""Numbers that have one printed form. In that form they need no keyword; written any other way, they do."""

import re
from collections.abc import Callable, Sequence
from operator import mul

from bastion.masking.detectors.checks import is_cnpj, is_cpf
from bastion.masking.detectors.contract import Span, ValueSource, bounded
from bastion.masking.detectors.digits import NUMBER_SIGN, SEPARATORS, is_among_numbers, is_whole, number_tail
from bastion.masking.detectors.keywords import labelled, shortened


def _weighted(digits: bytes, weights: Sequence[int]) -> int:
    return int(sum(map(mul, digits, weights))) - 48 * sum(weights)


def is_cns(digits: bytes) -> bool:
    """Brazil's national health card. Permanent numbers start with 1 or 2, provisional ones with 7 to 9."""
    return digits[0] in b"12789" and _weighted(digits, range(15, 0, -1)) % 11 == 0


def is_pis(digits: bytes) -> bool:
    """PIS, PASEP and NIT, Brazil's social security numbers."""
    return -_weighted(digits, (3, 2, 9, 8, 7, 6, 5, 4, 3, 2)) % 11 % 10 == digits[10] - 48 and int(digits) > 0


def is_rg(digits: bytes) -> bool:
    """Brazil's identity card. Each state has its own check digit, or none."""
    return bool(digits.strip(b"0"))


def is_cep(digits: bytes) -> bool:
    """Brazil's postcodes start at 01000-000."""
    return not digits.startswith(b"00")


def is_ssn(digits: bytes) -> bool:
    """No part of a US social security number is all zeros, and areas 666 and 900 up were never given out."""
    area = int(digits[:3])
    return 0 < area < 900 and area != 666 and digits[3:5] != b"00" and digits[5:] != b"0000"


def _document(
    kind: str, printed: tuple[bytes, ...], loose: bytes, check: Callable[[bytes], bool], cues: str = ""
) -> tuple[ValueSource, ...]:
    label, shape = kind.encode(), re.compile(rb"(?:%b)(?!\d)" % loose)

    def is_value(text: bytes, start: int, end: int) -> bool:
        return check(text[start:end].translate(None, SEPARATORS)) and is_whole(text, start, end, label)

    def confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
        spans = ((start + 1, end - 1) for start, end in hits)
        # Fifteen digits with a check are sure enough even among other numbers.
        return [
            span for span in spans if is_value(text, *span) and (kind == "cns" or not is_among_numbers(text, *span))
        ]

    def read(text: bytes, start: int) -> int | None:
        found = shape.match(text, start)
        return found.end() if found and is_value(text, start, found.end()) else None

    triggers = tuple(rb"\D%b\D" % form for form in printed)
    return bounded(kind, triggers, confirm, number_tail, sign=NUMBER_SIGN), *labelled(kind, read, cues)


SHORT_CPF, SHORT_CNPJ = shortened("cpf", 11, is_cpf), shortened("cnpj", 14, is_cnpj)
CNS = _document("cns", (rb"[12789]\d\d[ .]\d{4}[ .]\d{4}[ .]\d{4}",), rb"\d{3}(?:[ .-]?\d{4}){3}", is_cns, "sus")
PIS = _document(
    "pis",
    (rb"\d{3}\.\d{5}\.\d\d[-/.]\d", rb"\d{3}\.\d{4}\.\d{3}-\d", rb"\d\.\d{3}\.\d{3}\.\d{3}-\d"),
    rb"\d(?:[ ./-]?\d){10}",
    is_pis,
)
RG = _document(
    "rg",
    (rb"\d\d?\.\d{3}\.\d{3}-[\dxX]",),
    rb"\d{1,3}\.\d{3}\.\d{3}(?:-?[\dxX])?|\d{6,10}(?:-?[\dxX])?",
    is_rg,
)
CEP = _document("cep", (rb"\d\d\.?\d{3}-\d{3}",), rb"\d\d\.?\d{3}[ -]?\d{3}", is_cep)
SSN = _document("ssn", (rb"\d{3}-\d\d-\d{4}", rb"\d{3} \d\d \d{4}"), rb"\d{3}[ .-]?\d\d[ .-]?\d{4}", is_ssn, "social")
