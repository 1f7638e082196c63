"""Whether a value can be what its label says. A label stands before types, references and sentences too."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum

from bastion.masking.detectors.checks import is_plain_name
from bastion.masking.detectors.name import is_full_name, is_given_name
from bastion.masking.detectors.numbers import NUMBER_SHAPES, PLAIN_SHAPES
from bastion.masking.labels import Label, Strength
from bastion.masking.labels.placeholders import is_placeholder
from bastion.masking.layouts import passwords
from bastion.masking.layouts.source_code import is_type

Test = Callable[[bytes], bool]
# The shape of a `*.key` field's value, which may be anything.
LISTED = "listed"


class Evidence(IntEnum):
    """How much a value must show by itself."""

    # It stands where only a value can: in quotes, or in a table's cell.
    POSSIBLE = 0
    # It stands where other text could.
    LIKELY = 1
    UNMISTAKABLE = 2


@dataclass(frozen=True)
class Shape:
    """The tests of one sort of value."""

    # One for each `Evidence`.
    tests: tuple[Test, Test, Test]
    # How much of unquoted text is the value, where more may follow it on the line.
    extent: re.Pattern[bytes]
    # What it must pass too when only its record says that it is a person's.
    among_people: Test = bool
    # A quick test that most values pass, and none that the test for `POSSIBLE` would refuse.
    plain: Callable[[bytes], object] | None = None


def _pattern(expression: bytes) -> Test:
    matches = re.compile(expression, re.DOTALL).match
    return lambda value: matches(value) is not None


def _never(value: bytes) -> bool:
    return False


_is_null = _pattern(rb"(?:null|None|NULL|nil|\\N|NaN|~|)\Z")


def _is_something(value: bytes) -> bool:
    return not is_placeholder(value) and not is_type(value)


_LETTER = rb"(?:[A-Za-z]|[\xc3-\xdf][\x80-\xbf]|[\xe0\xe1\xe3-\xed][\x80-\xbf]{2}|\\u[0-9A-Fa-f]{4}|%[C-Fc-f]\w%\w\w)"
_CAPITAL = rb"(?!\xc3[\x9f-\xbf]|[a-z])" + _LETTER
_IN_A_WORD = rb"(?:%b|['.+-]|\xe2\x80\x99|%%20|&#?\w{2,6};)*+" % _LETTER
_PARTICLE = rb"(?:d[aeiou]s?|del|della|de la|de los|van|von|der|den|la|le|bin|al|e|y)"
_MORE_NAMES = rb"(?:,? (?:%b )*(?:d')?%b%b(?![\w=:]))*+" % (_PARTICLE, _CAPITAL, _IN_A_WORD)
_WORD = rb"[^\x00-\x20]++"
_has_only_words = _pattern(rb"(?=[^_/<>=@:{}|]*+\Z).*?" + _LETTER)
_is_no_sentence = _pattern(rb"%b(?!.*? (?!%b )[a-z])" % (_CAPITAL, _PARTICLE))
_has_capitalised_words = _pattern(rb"(?:%b )*%b%b%b\Z" % (_PARTICLE, _CAPITAL, _IN_A_WORD, _MORE_NAMES))


def _could_be_name(value: bytes) -> bool:
    return _has_only_words(value) and _is_something(value)


def _is_like_name(value: bytes) -> bool:
    if _has_capitalised_words(value):
        return _is_something(value)
    return is_full_name(value) or (_could_be_name(value) and is_given_name(value.partition(b" ")[0]))


# A host, a socket, a place in memory or an e-mail address.
_is_technical = _pattern(
    rb"(?:[^\s,]*[\w\]][.:/@][\w:/]|[:/\[(*]|.*?(?:=|   )|\S*:(?!\S)|0x|localhost|[\da-fA-F]{8,}(?!\S))"
)
_has_words = _pattern(rb"(?=.*?%b)(?:.*?(?:[ +]|%%20)|%b%b\Z)" % (_LETTER, _CAPITAL, _IN_A_WORD))
_has_number_and_name = _pattern(rb"(?=.*?\d)(?:.*? )?%b%b" % (_CAPITAL, _LETTER))
_starts_like_street = _pattern(rb"(?i:r|rua|av|avenida|al|alameda|travessa|estrada|calle|c|avda|plaza|paseo)[ ./]")


def _could_be_street(value: bytes) -> bool:
    return _starts_like_street(value) or (_has_words(value) and not _is_technical(value) and _is_something(value))


def _is_like_street(value: bytes) -> bool:
    return _could_be_street(value) and (_has_number_and_name(value) or _starts_like_street(value))


_MONTH = rb"(?i:jan|ene|fe[bv]|mar|a[pb]r|ma[yi]|jun|jul|aug|ago|se[pt]|oct|out|nov|de[cz]|dic)[\w\x80-\xff]*+\.?"
_DAY = rb"\d\d?(?:st|nd|rd|th|\xc2\xba)?"
_DATE = (
    rb"(?:\d{1,4}(?:[-/.]|%%2[Ff]|\\/)\d\d?(?:[-/.]|%%2[Ff]|\\/)\d{1,4}"
    rb"|%(d)b(?: de | of |[ /-])?%(m)b(?: del? |,? |[/-])?\d{2,4}"
    rb"|(?:[A-Z][a-z]+,? )?%(m)b %(d)b,?(?: [\d:]{8} \w+)? \d{4}|-?\d{4,13}(?:\.0)?(?![\w.]))"
    rb"(?:[T ]\d\d:\d\d[\d:.]*+(?:Z| ?[-+]\d\d:?\d{0,2})?)?"
) % {b"d": _DAY, b"m": _MONTH}
# As Python, Ruby and MongoDB print one.
_PRINTED_DATE = rb"(?:[\w.]+\([\"']?\d{4}[^()]*+\)|%b)" % _DATE
_is_date = _pattern(_PRINTED_DATE)
_has_digit = _pattern(rb"\D*+\d")
_is_answer = _pattern(rb"(?i:yes|true|sim|s[i\xc3]\xad?)\Z")
_is_icd = _pattern(rb"[A-TV-Z]\d\d(?:\.?\d{1,2})?\Z")
_is_sentence_like = _pattern(rb"%b|.*? " % _CAPITAL)


def _could_be_text(value: bytes) -> bool:
    return _is_something(value) or _is_answer(value)


def _exact(test: Test, extent: bytes, *, checked: bool = False, plain: Test | None = None) -> Shape:
    """A value with a form of its own. Only check digits make it unmistakable."""
    return Shape((test, test, test if checked else _never), re.compile(extent), plain=plain)


# Groups of digits, which may have letters among them, and never the next word.
_NUMBER = rb"\+?\d{9,}+(?![\w./-])|[\w+(][\w+()./-]*+(?: (?=[\w()./-]*\d)[\w()./-]++(?![=:]))*+"
_UNCHECKED = ("rg", "cep", "ssn", "phone", "document")

SHAPES: Mapping[str, Shape] = {
    **{
        name: _exact(test, _NUMBER, checked=name not in _UNCHECKED, plain=PLAIN_SHAPES.get(name))
        for name, test in NUMBER_SHAPES.items()
    },
    LISTED: Shape((lambda value: not _is_null(value),) * 3, re.compile(_WORD + _MORE_NAMES)),
    "name": Shape(
        (_could_be_name, _is_like_name, is_full_name),
        re.compile(_LETTER + _IN_A_WORD + _MORE_NAMES),
        lambda value: _is_no_sentence(value) or _is_like_name(value),
        is_plain_name,
    ),
    "street": Shape((_could_be_street, _is_like_street, _never), re.compile(rb".+")),
    "house": Shape((_is_something, _has_digit, _never), re.compile(rb".+")),
    "postcode": _exact(_pattern(rb"(?=\D*\d)[A-Z\d]{2,8}(?:[ -][A-Z\d]{2,4})?\Z"), _NUMBER),
    "date": Shape(
        (lambda value: _has_digit(value) and _is_something(value), _is_date, _never), re.compile(_PRINTED_DATE)
    ),
    "text": Shape(
        (_could_be_text, lambda value: _is_sentence_like(value) and _could_be_text(value), _never), re.compile(rb".+")
    ),
    "icd": _exact(_is_icd, _WORD, checked=True),
    "cvv": _exact(_pattern(rb"\d{3,4}\Z"), rb"\w+"),
    "password": Shape(
        (passwords.could_be_password, passwords.is_like_password, passwords.is_random), re.compile(_WORD)
    ),
    # A `key` may be a cache's or a file's, but a `token` that is no word is a secret.
    "token": Shape(
        (passwords.could_be_password, passwords.is_like_password, passwords.is_like_token), re.compile(_WORD)
    ),
    # In an environment variable, even a short number is one.
    "variable": Shape((passwords.could_be_variable, passwords.is_like_password, _never), re.compile(_WORD)),
}
_BEFORE_VALUE = rb"(?:[\s>=\"'\\|]|<!\[CDATA\[)*+"
_FIRST_NAME = rb"(?![a-z]++[A-Z])(?:[A-Za-z\x80-\xff'-]|\\u\w{4}|%\w\w|&#?\w++;)++"
# What a value must start with, by its label. Most keys of a log fail here.
_STARTS = {
    ("name", Strength.AMONG_PEOPLE): _pattern(rb"%b%b(?![\w:/]|\.[a-z])" % (_BEFORE_VALUE, _FIRST_NAME)),
    ("name", Strength.BY_VALUE): _pattern(rb"%b%b(?:\.? |[,+])" % (_BEFORE_VALUE, _FIRST_NAME)),
    ("street", Strength.SURE): _pattern(rb"%b(?!\d++\.\d|[/:]|0x)" % _BEFORE_VALUE),
    ("password", Strength.BY_VALUE): _pattern(rb"%b(?![a-z_:/.-]*+\d*+(?:[\s\"',]|\Z))" % _BEFORE_VALUE),
}


def may_start(label: Label, rest: bytes) -> bool:
    test = _STARTS.get((label.shape, label.strength))
    return test is None or test(rest)


SECRETS = ("password", "token", "variable")
