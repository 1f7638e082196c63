"""Phone numbers: international ones, printed national forms, and any that a keyword announces.

Country codes, lengths and other regions' formats come from libphonenumber's data.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial

import phonenumbers
from phonenumbers import PhoneMetadata

from bastion.masking.detectors.checks import international_phones, printed_phones
from bastion.masking.detectors.contract import Span, ValueSource, bounded
from bastion.masking.detectors.digits import NUMBER_SIGN, is_among_numbers, is_whole, number_tail, stands_alone
from bastion.masking.detectors.keywords import labelled

REGIONS = frozenset(phonenumbers.SUPPORTED_REGIONS)

_GROUP = re.compile(rb"(\)?[ ./-]?\(?)(\d{1,15})(?!\d)")
_EXTENSION = re.compile(rb" ?x\d{1,6}(?!\d)|")
_NOT_A_PHONE = re.compile(
    rb"\+?(?:(?:19|20)\d\d([-/.])[01]\d\1[0-3]\d|[0-3]\d([-/.])[0-3]\d\2(?:19|20)\d\d"
    rb"|\d{1,3}(?:\.\d{1,3}){3}(?!\.)|\d{1,3}\.\d++(?![ .-]\d)(?<!\.\d{10}))(?!\d)"
)
_PLAIN = re.compile(rb"\+\d{1,15}+(?:[ -]\d{1,12}+){0,5}+(?=[,;|\"'\t\r\n])")
_WHOLE = re.compile(rb"(?i)\(?\+?[\d ()./-]{7,32}(?:,? ?(?:x|ext\.?|ramal|r\.) ?\d{1,6})?")
_PLUS = rb"\+(?:[1-9][\d ()./-]{6}|\([1-9][\d ().-]{5})"
_DIALLED = re.compile(rb"(?<!\d)" + _PLUS)
_DELIMITERS = b" ,;|=:\"'\t\r\n"
_LONGEST = 48
_SINGLE_DIGITS = re.compile(rb"\b\d \d \d\b")

_AREA = rb"(?:[14689][1-9]|2[12478]|3[1-578]|5[1345]|7[134579])"
_SUBSCRIBER = rb"(?:9[ .]?\d{4}|[2-9]\d{3})"
_PRINTED = (
    rb"(?:55 ?)?\(0?%b\) ?%b(?:[ .-]?| - )\d{4}" % (_AREA, _SUBSCRIBER),
    rb"(?:55 )?0?%b[ -]%b-\d{4}" % (_AREA, _SUBSCRIBER),
    rb"%b[ .]9\d{4}\.\d{4}" % _AREA,
    rb"(?:55 )?%b 9\d{4} ?\d{4}" % _AREA,
    rb"9\d{4}-\d{4}",
    rb"0[3589]00[ -]\d{3}[ -]\d{4}",
    rb"(?:1[ -]?)?\([2-9]\d\d\)[ -]?\d{3}[ .-]?\d{4}",
    rb"(?:(?:00)?1[ -])?[2-9]\d\d[ -]\d{3}-\d{4}",
    rb"(?:1\.)?[2-9]\d\d\.\d{3}\.\d{4}",
    rb"[2-9]\d\d [2-9]\d\d \d{4}",
    # ITU-T E.123's national forms, whatever the country: an area code in brackets, or after a trunk zero.
    rb"\(0?[1-9]\d{0,3}\) ?\d{3,4}[ -]\d{3,4}",
)
# Its trigger is looser, and has no start, since that is quicker to scan for.
_TRUNK = re.compile(rb"\D0[1-9](?:\d{0,2}[ -]\d{3}(?:[ -]\d{3,4}| \d\d \d\d)|\d?[ -]\d{4}[ -]\d{4})\D\Z")
_TRUNK_END = rb"\D0[1-9]\d{0,2}[ -]\d{3,4}[ -]\d\d(?:\d\d?| \d\d)\D"


def _endings(text: bytes, position: int) -> Iterator[tuple[bytes, int]]:
    """The digits so far, and where they end, after each group."""
    digits, limit = b"", position + _LONGEST
    while (group := _GROUP.match(text, position)) and group.end() <= limit:
        # The trunk prefix in `+44 (0)20` is not dialled.
        if not (digits and group[0].endswith(b"(0")):
            digits += group[2]
        position = group.end()
        yield digits, position


def _with_extension(text: bytes, end: int) -> int:
    extension = _EXTENSION.match(text, end)
    return extension.end() if extension else end


@cache
def _lengths(first: int) -> int:
    """From a number's first four digits, a bit for each count of digits that it may have in all."""
    digits = f"{first:04}"
    for size in (1, 2, 3):
        if lengths := country_lengths().get(int(digits[:size])):
            # People often leave the trunk prefix in, as in `+55 (011)`.
            return (lengths | lengths << (digits[size] == "0")) << size
    return 0


@cache
def country_lengths() -> dict[int, int]:
    """For each country's code, a bit for each count of digits that may follow it. This reads some hundred files."""
    codes = phonenumbers.COUNTRY_CODE_TO_REGION_CODE
    plans = {code: PhoneMetadata.metadata_for_region_or_calling_code(code, codes[code][0]) for code in codes}
    return {
        code: sum({1 << length for length in plan.general_desc.possible_length})
        for code, plan in plans.items()
        if plan and plan.general_desc
    }


def _is_international(digits: bytes) -> bool:
    return 7 <= len(digits) <= 16 and bool(_lengths(int(digits[:4])) >> len(digits) & 1)


def _international(text: bytes, start: int) -> int | None:
    if _NOT_A_PHONE.match(text, start):
        return None
    # Most stand between delimiters, and need not be read group by group.
    plain = _PLAIN.match(text, start)
    if plain and _is_international(plain[0].translate(None, b"+ -")) and text[start - 1] in _DELIMITERS:
        return plain.end()
    ends = [_with_extension(text, end) for digits, end in _endings(text, start + 1) if _is_international(digits)]
    return next((end for end in reversed(ends) if is_whole(text, start, end, b"tel")), None)


def _dialled(text: bytes, plus: int) -> int | None:
    return _international(text, plus) if _DIALLED.match(text, plus) else None


def _printed(text: bytes, start: int, end: int) -> int | None:
    whole = _with_extension(text, end)
    return whole if not is_among_numbers(text, start, end) and is_whole(text, start, whole, b"tel") else None


_confirm_international = partial(international_phones, _lengths, _international)
_confirm_printed = partial(printed_phones, _lengths, _dialled, _printed)


def _confirm_trunk(text: bytes, hits: list[Span]) -> list[Span]:
    found = (_TRUNK.search(text, max(0, end - 16), end) for _, end in hits)
    return _confirm_printed(text, [number.span() for number in found if number])


def _announced(text: bytes, start: int) -> int | None:
    plus = text[start] == ord("+")
    if plus and (end := _international(text, start)):
        return end
    if _NOT_A_PHONE.match(text, start):
        return None
    found = None
    for digits, end in _endings(text, start + plus):
        if 7 <= len(digits) <= 15 and stands_alone(text, start, whole := _with_extension(text, end), b""):
            found = whole
            # A space after a number that is long enough is more likely to start the next.
            if len(digits) >= 10 and text[end] == ord(" ") and text[start : start + 2] != b"00":
                break
    return found


def is_phone(value: bytes) -> bool:
    """Whether a whole value could be dialled, and is no date, address or decimal."""
    digits = re.sub(rb"\D", b"", value)
    return bool(_WHOLE.fullmatch(value)) and 7 <= len(digits) <= 21 and not _NOT_A_PHONE.match(value)


def national(region: str) -> ValueSource:
    """Numbers that are valid in a region, and grouped as they are printed there."""
    plan = PhoneMetadata.metadata_for_region(region)
    assert plan
    valid = "|".join(part.national_number_pattern or "(?!)" for part in (plan.fixed_line, plan.mobile) if part)
    likely = re.compile(f"(?:{plan.national_prefix or ''})?(?:{valid})".encode())

    def is_printed(value: bytes) -> bool:
        try:
            number = phonenumbers.parse(value.decode(), region)
        except phonenumbers.NumberParseException:
            return False
        printed = phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL)
        return re.findall(rb"\d+", value) == re.findall(rb"\d+", printed.encode())

    def confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
        values = {}
        for start in {start + 1 for start, _ in hits}:
            for digits, end in _endings(text, start):
                value = text[start:end]
                # No region prints a number so, and a table of small numbers would be parsed from every cell.
                if len(digits) > 15 or _SINGLE_DIGITS.search(value):
                    break
                plausible = len(digits) >= 7 and value != digits and likely.fullmatch(digits)
                if plausible and is_whole(text, start, end, b"tel") and is_printed(value):
                    values[start] = end
        return list(values.items())

    return bounded("phone", (rb"[^\d.(/-](?:\(\d{1,5}\)[ -]?|\d{1,6}[ ./-]\(?)\d",), confirm, number_tail)


PHONE = (
    bounded("phone", (_PLUS,), _confirm_international, number_tail, needs_starts=False, effort=25),
    bounded(
        "phone",
        tuple(rb"\D%b\D" % form for form in _PRINTED),
        _confirm_printed,
        number_tail,
        sign=NUMBER_SIGN,
        effort=10,
    ),
    bounded("phone", (_TRUNK_END,), _confirm_trunk, number_tail, needs_starts=False, sign=NUMBER_SIGN, effort=15),
    *labelled("phone", _announced, "phonenumber call called calling dial whats zap ligue ligar llame llamar"),
)
