"""IBAN (ISO 13616): a country, two check digits, and as many characters as that country uses."""

import re
from collections.abc import Sequence

from bastion.masking.detectors.contract import Span, bounded

_REGISTRY = """
AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 CY28 CZ24 DE22 DJ27 DK18 DO28 EE20 EG29 ES24
FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HN28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30 KW30 KZ20 LB28 LC32
LI21 LT20 LU20 LV21 LY25 MC27 MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23 PK24 PL28 PS29 PT25 QA29 RO24
RS22 RU33 SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20 YE30
"""
# The candidate is cut to its country's length, so the words after a spaced IBAN are not taken for part of it.
_SHAPES = {
    entry[:2].encode(): re.compile(rb"..\d\d(?:[ -]?[A-Za-z\d]){%d}(?![A-Za-z\d])" % (int(entry[2:]) - 4))
    for entry in _REGISTRY.split()
}
_COUNTRIES = b"|".join([*_SHAPES, *(country.lower() for country in _SHAPES)])
_ALONE = rb"(?:(?<![A-Za-z\d])|(?<=IBAN))"
_TAIL = re.compile(
    rb"%b(?:[A-Za-z]{1,2}|[A-Za-z]{2}\d|(?:%b)\d\d(?:[ -]?[A-Za-z\d]){0,29}[ -]?)\Z" % (_ALONE, _COUNTRIES)
)
_AS_NUMBERS = {letter: str(letter - 55) for letter in range(65, 91)}
_LOWER_HEX = re.compile(rb"[a-f\d-]+")


def is_iban(compact: bytes) -> bool:
    shape = _SHAPES.get(compact[:2].upper())
    if not (shape and shape.fullmatch(compact)):
        return False
    return int((compact[4:] + compact[:4]).upper().decode().translate(_AS_NUMBERS)) % 97 == 1


def _confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
    values = []
    for _, end in hits:
        start = end - 8
        found = _SHAPES[text[start : start + 2].upper()].match(text, start)
        if not found or (_LOWER_HEX.fullmatch(found[0]) and not found[0][2:].isdigit()):
            continue
        if is_iban(found[0].translate(None, b" -")):
            values.append(found.span())
    return values


def _pending(text: bytes) -> int:
    if not text[-2:].strip(b" -")[-1:].isalnum():
        return len(text)
    found = _TAIL.search(text, max(0, len(text) - 64))
    return found.start() if found else len(text)


# Without the character before it, a trigger would hit inside most hashes.
_TRIGGER = rb"%b(?:%b)\d\d[A-Za-z\d -]{4}"
IBAN = bounded(
    "iban",
    (_TRIGGER % (rb"(?:[^A-Za-z\d]|IBAN)", _COUNTRIES),),
    _confirm,
    _pending,
    needs_starts=False,
    spelt_out=(
        _TRIGGER % (b"IBAN", _COUNTRIES),
        *(_TRIGGER % (rb"[^A-Za-z\d]", each) for each in _COUNTRIES.split(b"|")),
    ),
)
