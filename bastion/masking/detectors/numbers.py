"""Whether a whole value that stands under a label is the number that the label names, by `Meaning.shape`."""

import re
from collections.abc import Callable, Mapping, Sequence

from bastion.masking.decoding import decoded
from bastion.masking.detectors import documents
from bastion.masking.detectors.checks import is_card, is_cnpj, is_cpf, is_plain_card, is_plain_cpf, is_plain_phone
from bastion.masking.detectors.digits import SEPARATORS
from bastion.masking.detectors.iban import is_iban
from bastion.masking.detectors.national_checks import CHECKS
from bastion.masking.detectors.phone import is_phone

NumberTest = Callable[[bytes], bool]

# Spreadsheets and data frames write whole numbers with `.0`.
_AS_FLOAT = re.compile(rb"\A(\d+)\.0\Z")
# A passport or a licence has at least four digits, and is no date, decimal or network address.
_DOCUMENT = re.compile(
    rb"(?!\d{4}[-/]\d\d[-/]\d\d(?!\d)|(?:\d\d?[-/.]\d\d?[-/.]\d{4}|\d+\.\d+|v?\d{1,3}(?:\.\d{1,3}){3})\Z)"
    rb"(?=(?:\D*\d){4})[A-Za-z\d ./-]{6,24}"
)
_NATIONAL = re.compile(rb"(?=.*[1-9])[A-Za-z\d][A-Za-z\d ./+-]{5,31}")


def _plain(value: bytes) -> bytes:
    return _AS_FLOAT.sub(rb"\1", decoded(value).strip())


def _number(form: bytes, check: NumberTest, length: int = 0) -> NumberTest:
    """`form` is without punctuation. A number column drops leading zeros, so they are put back up to `length`."""
    pattern = re.compile(form)

    def test(value: bytes) -> bool:
        compact = _plain(value).translate(None, SEPARATORS)
        return pattern.fullmatch(compact) is not None and check(compact.zfill(length))

    return test


def _national(checks: Sequence[Callable[[str], bool]]) -> NumberTest:
    def test(value: bytes) -> bool:
        if not _NATIONAL.fullmatch(value := _plain(value)):
            return False
        # The century's sign in a Finnish or Swedish number is part of it.
        forms = dict.fromkeys(form.decode().upper() for form in (value.translate(None, SEPARATORS), value))
        return any(check(form) for check in checks for form in forms)

    return test


# Quick tests that most values of these shapes pass, and that no other value does.
PLAIN_SHAPES: Mapping[str, NumberTest] = {"cpf": is_plain_cpf, "card": is_plain_card, "phone": is_plain_phone}
NUMBER_SHAPES: Mapping[str, NumberTest] = {
    "cpf": _number(rb"\d{7,11}", is_cpf, 11),
    "cnpj": _number(rb"\d{3,14}|[\dA-Za-z]{12}\d\d", is_cnpj, 14),
    "cns": _number(rb"\d{15}", documents.is_cns),
    "pis": _number(rb"\d{11}", documents.is_pis),
    "rg": _number(rb"(?:[A-Z]{2})?\d{5,13}[\dxX](?:[A-Z]{2,7})?", documents.is_rg),
    "cep": _number(rb"\d{7,8}", documents.is_cep, 8),
    "ssn": _number(rb"\d{7,9}", documents.is_ssn, 9),
    "phone": lambda value: is_phone(_plain(value)),
    # These two are for labels that often mean something else.
    "whole_ssn": _number(rb"\d{9}", documents.is_ssn),
    "whole_phone": lambda value: is_phone(plain := _plain(value)) and len(plain) >= 10,
    "card": _number(rb"\d{12,19}", is_card),
    "iban": _number(rb"[A-Za-z\d]{15,34}", is_iban),
    "document": lambda value: _DOCUMENT.fullmatch(_plain(value)) is not None,
    **{shape: _national(checks) for shape, checks in CHECKS.items()},
}
