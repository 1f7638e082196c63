"""Phone numbers: international ones, printed national forms, and any that a keyword announces.

Country codes, lengths and other regions' formats come from libphonenumber's data.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import phonenumbers
from phonenumbers import PhoneMetadata

from bastion.masking.detectors.contract import Span, ValueSource, bounded
from bastion.masking.detectors.digits import is_among_numbers, is_whole, number_tail, stands_alone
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
# As a trigger this would double the time of every scan, so only its end is one.
_TRUNK = re.compile(rb"\D0[1-9](?:\d{0,2}[ -]\d{3}(?:[ -]\d{3,4}| \d\d \d\d)|\d?[ -]\d{4}[ -]\d{4})\D\Z")
_TRUNK_END = rb"\d[ -]\d{3,4}[ -]\d\d(?:\d\d?| \d\d)\D"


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
def _lengths(first: bytes) -> tuple[int, frozenset[int]]:
    """From a number's first three digits: how many of them are its country's code, and how many may follow that."""
    for size in (1, 2, 3):
        code = int(first[:size])
        for region in phonenumbers.COUNTRY_CODE_TO_REGION_CODE.get(code, ())[:1]:
            plan = PhoneMetadata.metadata_for_region_or_calling_code(code, region)
            if plan and plan.general_desc:
                return size, frozenset(plan.general_desc.possible_length)
    return 0, frozenset()


def _is_international(digits: bytes) -> bool:
    if not 7 <= len(digits) <= 16:
        return False
    size, lengths = _lengths(digits[:3])
    # People often leave the trunk prefix in, as in `+55 (011)`.
    return len(digits) - size in lengths or (digits[size] == ord("0") and len(digits) - size - 1 in lengths)


def _international(text: bytes, start: int) -> int | None:
    if _NOT_A_PHONE.match(text, start):
        return None
    # Most stand between delimiters, and need not be read group by group.
    plain = _PLAIN.match(text, start)
    if plain and _is_international(plain[0].translate(None, b"+ -")) and text[start - 1] in _DELIMITERS:
        return plain.end()
    ends = [_with_extension(text, end) for digits, end in _endings(text, start + 1) if _is_international(digits)]
    return next((end for end in reversed(ends) if is_whole(text, start, end, b"tel")), None)


def _confirm_international(text: bytes, hits: Sequence[Span]) -> list[Span]:
    starts = [end - 8 for _, end in hits if not text[end - 9 : end - 8].isdigit()]
    return [(start, end) for start in starts if (end := _international(text, start))]


def _confirm_printed(text: bytes, hits: Sequence[Span]) -> list[Span]:
    values, done = [], 0
    for start, end in sorted(hits):
        start, end = start + 1, end - 1
        if end <= done:
            continue
        # With a country code before it, it is the international detector's.
        plus = text.rfind(b"+", max(0, start - 12), start)
        if plus > 0 and _DIALLED.match(text, plus) and (_international(text, plus) or 0) >= end:
            done = end
        elif not is_among_numbers(text, start, end) and is_whole(
            text, start, end := _with_extension(text, end), b"tel"
        ):
            values.append((start, done := end))
    return values


def _confirm_trunk(text: bytes, hits: Sequence[Span]) -> list[Span]:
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
    bounded("phone", (_PLUS,), _confirm_international, number_tail, needs_starts=False),
    bounded("phone", tuple(rb"\D%b\D" % form for form in _PRINTED), _confirm_printed, number_tail),
    bounded("phone", (_TRUNK_END,), _confirm_trunk, number_tail, needs_starts=False),
    *labelled("phone", _announced, "phonenumber call called calling dial whats zap ligue ligar llame llamar"),
)
