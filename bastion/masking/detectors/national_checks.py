"""The checks of national numbers, by `Meaning.shape`. Most are python-stdnum's, and are imported on first use."""

import re
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from operator import mul

# It is given the number in capitals.
Check = Callable[[str], bool]


def _stdnum(name: str, length: int = 0, form: str = ".+") -> Check:
    """A number column drops leading zeros, so up to two are put back to make `length`."""

    def check(number: str) -> bool:
        whole = number.zfill(length) if number.isdigit() and len(number) >= length - 2 else number
        return re.fullmatch(form, whole) is not None and bool(import_module(f"stdnum.{name}").is_valid(whole))

    return check


def _form(form: str, check: Check = bool) -> Check:
    return lambda number: re.fullmatch(form, number) is not None and check(number)


def _weighted(digits: str, weights: Iterable[int]) -> int:
    return int(sum(map(mul, map(int, digits), weights)))


def _is_cnh(number: str) -> bool:
    """Brazil's driving licence."""
    number = number.zfill(11)
    first = -_weighted(number, range(2, 11)) % 11 % 10
    return number[9:] == f"{first}{-(2 * first + _weighted(number, range(3, 12))) % 11 % 10}"


def _is_voter(number: str) -> bool:
    """Brazil's voter card: eight digits, the state and two checks. Two states write 1 for a remainder of 0."""
    number = number.zfill(12)
    remainders = _weighted(number, range(2, 10)) % 11, _weighted(number[8:], (7, 8, 9)) % 11
    state = int(number[8:10])
    return 1 <= state <= 28 and all(
        digit == remainder % 10 or (state <= 2 and (digit, remainder) == (1, 0))
        for digit, remainder in zip(map(int, number[10:]), remainders, strict=True)
    )


def _is_niss(number: str) -> bool:
    """Portugal's social security number."""
    return 9 - _weighted(number, (29, 23, 19, 17, 13, 11, 7, 5, 3, 2)) % 10 == int(number[10])


def _is_nuss(number: str) -> bool:
    """Spain's social security number: a province, a serial and their remainder by 97. A short serial has 7 digits."""
    serial = int(number[2:10])
    return (int(number[:2]) * 10 ** (7 if serial < 10**7 else 8) + serial) % 97 == int(number[10:])


def _is_hungarian(number: str) -> bool:
    """The tax number has ten digits, and the health number (TAJ) nine."""
    check = _weighted(number, range(1, 10)) % 11 if len(number) == 10 else _weighted(number, (3, 7) * 4) % 10
    return check == int(number[-1])


# A letter, or a check character that may be one, makes these unlikely by chance.
_SPANISH = _stdnum("es.nif")
_CITIZEN_CARD = _stdnum("pt.cc", form=r"\d{7,9}[A-Z]{2}\d")
_CODICE_FISCALE = _stdnum("it.codicefiscale", form=r"[A-Z]\w{15}")
_PPS, _HETU, _CURP = _stdnum("ie.pps"), _stdnum("fi.hetu"), _stdnum("mx.curp")
_BELGIAN = _stdnum("be.nn", 11), _stdnum("be.bis", 11)

_CHECKED: Mapping[str, tuple[Check, ...]] = {
    "lettered": (_SPANISH, _CITIZEN_CARD, _CODICE_FISCALE, _PPS, _HETU, _CURP),
    "cnh": (_form(r"\d{9,11}", _is_cnh),),
    "voter": (_form(r"\d{9,12}", _is_voter),),
    "nif": (_SPANISH, _stdnum("pt.nif"), _stdnum("fr.nif")),
    "niss": (_form(r"[12]\d{10}", _is_niss), *_BELGIAN),
    "whole_citizen_card": (_CITIZEN_CARD,),
    # Mexico's has the same name, and Luhn's check.
    "nuss": (_form(r"\d{12}", _is_nuss), _stdnum("luhn", 11, r"\d{11}")),
    "nir": (_stdnum("fr.nir"),),
    "codice_fiscale": (_CODICE_FISCALE,),
    "steuer_id": (_stdnum("de.idnr"),),
    "svnr": (_stdnum("at.vnr"),),
    "bsn": (_stdnum("nl.bsn", form=r"\d{8,9}"),),
    "belgian": _BELGIAN,
    "luxembourg": (_form(r"(?:18|19|20)\d{11}", lambda number: _stdnum("luhn")(number[:12])),),
    "pps": (_PPS,),
    "pesel": (_stdnum("pl.pesel", 11),),
    "nip": (_stdnum("pl.nip"),),
    # A coordination number adds 60 to the day.
    "personnummer": (_stdnum("se.personnummer"), _stdnum("luhn", form=r"\d{4}[6-9]\d{5}")),
    "hetu": (_HETU,),
    "baltic": (_stdnum("ee.ik"), _stdnum("lt.asmens"), _stdnum("lv.pvn", 11)),
    "birth_number": (_stdnum("cz.rc"),),
    "hungarian": (_form(r"8?\d{9}", _is_hungarian),),
    "cnp": (_stdnum("ro.cnp"),),
    "egn": (_stdnum("bg.egn", 10),),
    "oib": (_stdnum("hr.oib", 11),),
    "emso": (_stdnum("si.emso", 13),),
    "greek": (_stdnum("gr.amka", 11), _stdnum("gr.vat")),
    "curp": (_CURP,),
    "rfc": (_stdnum("mx.rfc", form=r"\w{12,13}"),),
    "rut": (_stdnum("cl.rut"), _stdnum("uy.rut")),
    "cuil": (_stdnum("ar.cuit"),),
}
# These are also written without a check digit, or have none.
_BY_FORM: Mapping[str, tuple[Check, ...]] = {
    # Argentina's and Peru's have no letter.
    "dni": (_SPANISH, _form(r"\d{7,8}"), _stdnum("pe.cui")),
    "citizen_card": (_CITIZEN_CARD, _form(r"\d{7,9}")),
    "nir": (_form(r"[12]\d{5}[\dAB]\d{6}"),),
    "steuer_id": (_stdnum("de.stnr"),),
    # Germany's has a letter of the surname.
    "svnr": (_form(r"\d{8}[A-Z]\d{3}"),),
    "cpr": (_stdnum("dk.cpr", 10),),
    "baltic": (_form(r"3[2-9]\d{9}"),),
    "cedula": (_form(r"[VE]?\d{6,11}"),),
}
CHECKS: Mapping[str, tuple[Check, ...]] = {
    **{shape: _CHECKED.get(shape, ()) + _BY_FORM.get(shape, ()) for shape in {**_CHECKED, **_BY_FORM}},
    "any_national": tuple(dict.fromkeys(check for checks in _CHECKED.values() for check in checks)),
}
