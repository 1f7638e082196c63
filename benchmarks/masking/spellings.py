"""The share of values that is masked in each other spelling, and of national numbers beside their labels."""

import html
import json
import random
import string
from collections.abc import Callable, Iterator
from importlib import import_module
from urllib.parse import quote, quote_plus

from bastion.masking import Masker
from benchmarks.masking.texts import NAMED, bare
from benchmarks.masking.values import generate

KINDS = ("cpf", "cnpj", "email", "phone", "card", "iban", "ssn", "cep")
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}


def _signs(form: str) -> Callable[[str], str]:
    return lambda text: "".join(each if each.isascii() and each.isalnum() else form.format(ord(each)) for each in text)


SPELLINGS: dict[str, Callable[[str], str]] = {
    "Percent-encoded": lambda text: quote(text, safe=""),
    "Percent-encoded, with `+`": quote_plus,
    "Percent-encoded twice": lambda text: quote(quote(text, safe=""), safe=""),
    "JSON's `\\u0040`": _signs("\\u{:04x}"),
    "The same, inside a JSON string": lambda text: json.dumps(_signs("\\u{:04x}")(text))[1:-1],
    "`\\x40`": _signs("\\x{:02x}"),
    "HTML's `&#64;`": _signs("&#{};"),
    "HTML's `&#x40;`, escaped again": lambda text: html.escape(_signs("&#x{:x};")(text)),
    "HTML's `&commat;` and `&nbsp;`": lambda text: text.replace("@", "&commat;").replace(" ", "&nbsp;"),
    "En dashes and no-break spaces": lambda text: text.replace("-", "\u2013").replace(" ", "\xa0"),
    "Zero-width spaces": "\u200b".join,
    "Full-width": lambda text: text.translate(_FULL_WIDTH),
}
# A label, python-stdnum's module, and the printed form: `9` is any digit and `A` any letter.
NATIONAL = (
    ("DNI", "es.dni", "99.999.999-A"),
    ("NIE", "es.nie", "X9999999A"),
    ("NIF", "pt.nif", "299 999 999"),
    ("cartão de cidadão", "pt.cc", "99999999 9 ZA9"),
    ("NIR", "fr.nir", "2 99 05 99 999 999 99"),
    ("codice fiscale", "it.codicefiscale", "AAAAAA99T19A999A"),
    ("Steuer-ID", "de.idnr", "99 999 999 999"),
    ("SVNR", "at.vnr", "9999 190599"),
    ("BSN", "nl.bsn", "9999.99.999"),
    ("rijksregisternummer", "be.nn", "99.05.19-999.99"),
    ("PPSN", "ie.pps", "9999999A"),
    ("PESEL", "pl.pesel", "99051999999"),
    ("personnummer", "se.personnummer", "990519-9999"),
    ("CPR", "dk.cpr", "190599-1999"),
    ("henkilötunnus", "fi.hetu", "190599-1999"),
    ("isikukood", "ee.ik", "39905199999"),
    ("asmens kodas", "lt.asmens", "49905199999"),
    ("personas kods", "lv.pvn", "190599-19999"),
    ("rodné číslo", "cz.rc", "990519/9999"),
    ("CNP", "ro.cnp", "1990519129999"),
    ("EGN", "bg.egn", "9905199999"),
    ("OIB", "hr.oib", "99999999999"),
    ("EMŠO", "si.emso", "1905985509999"),
    ("AMKA", "gr.amka", "19059999999"),
    ("CURP", "mx.curp", "AAAA990519HDFAAA09"),
    ("RUT", "cl.rut", "19.999.999-9"),
    ("CUIL", "ar.cuit", "20-99999999-9"),
)


def national_numbers(module: str, form: str, count: int) -> list[str]:
    """Random numbers of that form which python-stdnum accepts."""
    dice, is_valid = random.Random(1), import_module(f"stdnum.{module}").is_valid
    choices = [{"9": string.digits, "A": string.ascii_uppercase}.get(each, each) for each in form]
    numbers: list[str] = []
    while len(numbers) < count:
        number = "".join(map(dice.choice, choices))
        if is_valid(number.replace(".", "")):
            numbers.append(number)
    return numbers


def _share(masker: Masker, cases: list[tuple[str, str]]) -> str:
    """Each case is a text and the value in it, of which nothing may be left."""
    masked = sum(masker.redact(text) == text.replace(value, "*" * len(value)) for text, value in cases)
    return f"{masked / len(cases):.1%}"


def in_other_spellings(masker: Masker, count: int = 200) -> Iterator[tuple[str, str]]:
    """Of the values that are masked in their plain spelling."""
    values = [value for kind in KINDS for value in generate(kind, count, seed=3) if not masker.redact(value).strip("*")]
    for name, spell in SPELLINGS.items():
        cases = [(f"GET /?q={spell('see ')}{spelt}{spell(', ok')} 200", spelt) for spelt in map(spell, values)]
        yield name, _share(masker, cases)


def by_label(masker: Masker, count: int = 50) -> Iterator[tuple[str, str]]:
    """After a keyword in prose, and as the value of a key or a column in five layouts."""
    national = [(label, number) for label, *form in NATIONAL for number in national_numbers(*form, count)]
    short = [
        (kind.upper(), str(int(digits)))
        for kind in ("cpf", "cnpj")
        for digits in map(bare, generate(kind, 20 * count, seed=3))
        if digits.isdigit() and digits.startswith("0")
    ]
    for name, numbers in (("National numbers", national), ("CPF and CNPJ without leading zeros", short)):
        yield f"{name}, in prose", _share(masker, [(f"o {label} é {value}, ok", value) for label, value in numbers])
        keyed = [(label.lower().replace(" ", "_").replace("-", "_"), value) for label, value in numbers]
        cases = [(layout(key, value), value) for key, value in keyed for layout in NAMED.values()]
        yield f"{name}, under a key or heading", _share(masker, cases)
