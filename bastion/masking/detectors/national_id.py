"""National numbers after a keyword, as in "DNI 12345678Z". Unlike other numbers, they may start with letters."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

from bastion.masking.detectors.contract import EFFORT, Span, ValueFinder, Values, ValueSource
from bastion.masking.detectors.keywords import after_keyword, spelt
from bastion.masking.detectors.numbers import NUMBER_SHAPES
from bastion.masking.labels.national_numbers import NATIONAL_NUMBERS

_KIND = "national_id"
_LONGEST_KEYWORD = 48
_LONGEST_NUMBER = 48
# The letters before the first digit: `X1234567L`, `X-1234567-L`, `RSS MRA 85T10 A562S`.
_LETTERS = re.compile(rb"(?<![A-Za-z\d])(?:[A-Z]{1,6}[ .-]){0,2}[A-Za-z]{0,6}\Z")
_WORD = re.compile(rb"[A-Za-z]+|\Z")
# A group has a digit, or is a check letter or two. A date after the number is no part of it.
_GROUP = rb"(?:[A-Za-z]{0,6}\d[A-Za-z\d]*+|[A-Z]{1,3}|(?<=-)[a-z])(?![A-Za-z\d\x80-\xdf])"
_GROUPS = re.compile(rb"[A-Za-z\d]++(?:(?:[./+-]| (?!\d{4}-\d\d-\d\d|\d\d/\d\d/))%b)*+" % _GROUP)
_SO_FAR = re.compile(rb"[A-Za-z\d ./+-]{0,%d}\Z" % _LONGEST_NUMBER)


def _keywords(terms: str) -> bytes:
    # Spaniards write `D.N.I.` too.
    dotted = [r"\.".join(term).upper().encode() for term in terms.split() if term in ("dni", "nie", "nif")]
    # In lower case, `cc` and `cf` are all over hashes.
    return b"|".join([*(spelt(term) if len(term) > 2 else term.upper().encode() for term in terms.split()), *dotted])


_KEYWORDS = {each.shape: _keywords(f"{each.sure} {each.among_people} {each.by_value}") for each in NATIONAL_NUMBERS}


@cache
def keywords_at_end() -> dict[str, re.Pattern[bytes]]:
    return {shape: re.compile(rb"[^A-Za-z](?:%b)s?\Z" % keywords) for shape, keywords in _KEYWORDS.items()}


def _first(text: bytes, keyword: int, digit: int) -> int:
    """The earliest place at which a number can start, if its first digit is at `digit`."""
    letters = _LETTERS.search(text, keyword, digit)
    return letters.start() if letters else digit


def _candidates(text: bytes, keyword: int) -> Iterator[Span]:
    """The spans that could be the number after a keyword, the longest first."""
    digit = after_keyword(text, keyword)
    if digit is None or not text[digit : digit + 1].isdigit():
        return
    groups = _GROUPS.match(text, digit, digit + _LONGEST_NUMBER)
    assert groups
    # A data frame writes whole numbers with `.0`.
    last = groups.end() - 2 * (groups[0].endswith(b".0") and groups[0][:-2].isdigit())
    ends = [last, *(end for end in range(last - 1, digit, -1) if text[end] == ord(" "))]
    for word in _WORD.finditer(text, _first(text, keyword, digit), digit):
        if (start := word.start()) == keyword or not text[start - 1 : start].isalpha():
            yield from ((start, end) for end in ends if end - start > 5)


def _numbers(text: bytes, hits: Sequence[Span], low: int, high: int) -> list[Values]:
    values = []
    for _, end in hits:
        if spans := [span for span in _candidates(text, end - 1) if low <= span[0] < high]:
            before = text[max(0, end - _LONGEST_KEYWORD) : end - 1]
            tests = [NUMBER_SHAPES[shape] for shape, keyword in keywords_at_end().items() if keyword.search(before)]
            values += [span for span in spans if any(test(text[span[0] : span[1]]) for test in tests)][:1]
    return [Values(_KIND, values)]


class _Finder(ValueFinder):
    """It holds text back only near a keyword, since any word could be the start of such a number."""

    def effort(self, text: bytes, hits: Sequence[Span], start: int) -> float:
        return 4 * EFFORT * len(hits)

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        low, high = self.tail, len(text)
        for _, end in () if final else hits:
            digit = after_keyword(text, end - 1)
            if digit is not None and _SO_FAR.match(text, digit) and (digit == len(text) or text[digit] < 0x3A):
                high = min(high, _first(text, end - 1, digit))
        self.tail = max(low, high)
        return _numbers(closed, hits, low, high) if hits else ()

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        return _numbers(closed, hits, self.tail, len(closed))


_TRIGGER = rb"[^A-Za-z\d](?:%b)s?[^A-Za-z]" % b"|".join(_KEYWORDS.values())
NATIONAL_ID = ValueSource(frozenset([_KIND]), (_TRIGGER,), _Finder)
