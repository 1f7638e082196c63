"""Made-up, well-formed values of each kind, from Faker, python-stdnum and phonenumbers."""

import base64
import json
import string
from collections.abc import Callable
from random import Random

import phonenumbers
from faker import Faker
from phonenumbers import PhoneNumberFormat
from stdnum import iban
from stdnum.br import cnpj

_LOCALES = ("pt_BR", "en_US", "en_GB", "de_DE", "fr_FR", "it_IT", "es_ES", "nl_NL")
_ISSUERS = ("visa13", "visa16", "visa19", "mastercard", "amex", "diners", "discover", "jcb16")


def _random(fake: Faker) -> Random:
    return fake["en_US"].random


def _cnpj(fake: Faker) -> str:
    if _random(fake).random() < 0.5:
        return str(fake["pt_BR"].cnpj())
    base = "".join(_random(fake).choices(string.digits + string.ascii_uppercase, k=12))
    return str(cnpj.format(base + cnpj.calc_check_digits(base)))


def _cns(fake: Faker) -> str:
    while True:
        digits = _random(fake).choice("12789") + fake["en_US"].numerify("#" * 14)
        if sum(int(digit) * (15 - place) for place, digit in enumerate(digits)) % 11 == 0:
            return f"{digits[:3]} {digits[3:7]} {digits[7:11]} {digits[11:]}"


def _pis(fake: Faker) -> str:
    digits = fake["en_US"].numerify("1#########")
    rest = sum(int(digit) * int(weight) for digit, weight in zip(digits, "3298765432", strict=True)) % 11
    return f"{digits[:3]}.{digits[3:8]}.{digits[8:]}-{0 if rest < 2 else 11 - rest}"


def _phone(fake: Faker) -> str:
    region = _random(fake).choice(["BR", "US", _random(fake).choice(sorted(phonenumbers.SUPPORTED_REGIONS))])
    kinds = (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE)
    number = phonenumbers.example_number_for_type(region, _random(fake).choice(kinds))
    if number is None or number.national_number is None:
        return _phone(fake)
    number.national_number += _random(fake).randrange(1000) - number.national_number % 1000
    national = [PhoneNumberFormat.NATIONAL] * 2 if region in ("BR", "US") else []
    form = _random(fake).choice([PhoneNumberFormat.E164, PhoneNumberFormat.INTERNATIONAL, *national])
    return phonenumbers.format_number(number, form) if phonenumbers.is_valid_number(number) else _phone(fake)


def _card(fake: Faker) -> str:
    number = fake["en_US"].credit_card_number(_random(fake).choice(_ISSUERS))
    separator = _random(fake).choice(["", " ", "-"]) if len(number) == 16 else ""
    return separator.join(number[start : start + 4] for start in range(0, len(number), 4))


def _iban(fake: Faker) -> str:
    number = fake[_random(fake).choice(_LOCALES[2:])].iban()
    return str(iban.format(number) if _random(fake).random() < 0.5 else number)


def _secret(fake: Faker) -> str:
    def letters(count: int, alphabet: str = string.ascii_letters + string.digits) -> str:
        return "".join(_random(fake).choices(alphabet, k=count))

    parts = (json.dumps(part).encode() for part in ({"alg": "RS256"}, {"sub": letters(12)}, letters(90)))
    jwt = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    tokens = ("ghp_" + letters(36), "glpat-" + letters(20), "AIza" + letters(35), "xoxb-1" + letters(40))
    return str(_random(fake).choice([jwt, "AKIA" + letters(16, string.ascii_uppercase + "234567"), *tokens]))


MAKERS: dict[str, Callable[[Faker], str]] = {
    "cpf": lambda fake: fake["pt_BR"].cpf(),
    "cnpj": _cnpj,
    "cns": _cns,
    "pis": _pis,
    "rg": lambda fake: "{}{}.{}{}{}.{}{}{}-{}".format(*fake["pt_BR"].rg()),
    "cep": lambda fake: fake["en_US"].numerify("%####-###"),
    "email": lambda fake: (
        _random(fake).choice(["", "joão.", "иван"]) + fake[_random(fake).choice(_LOCALES)].email(False)
    ),
    "phone": _phone,
    "card": _card,
    "ssn": lambda fake: fake["en_US"].ssn(),
    "iban": _iban,
    "secret": _secret,
}


def generate(kind: str, count: int, seed: int = 1) -> list[str]:
    fake = Faker(_LOCALES)
    fake.seed_instance(seed)
    return [MAKERS[kind](fake) for _ in range(count)]
