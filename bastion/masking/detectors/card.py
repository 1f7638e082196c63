"""Payment cards: an issuer's prefix, one of its lengths and the Luhn check, whole or in printed groups."""

import re
from collections.abc import Sequence
from functools import partial
from zlib import adler32

from bastion.masking.detectors.contract import Span, bounded
from bastion.masking.detectors.digits import SEPARATORS, stands_alone, tail_start

_ISSUERS = (
    (rb"4", (13, 16, 19)),  # Visa
    (rb"5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720", (16,)),  # Mastercard
    (rb"3[47]", (15,)),  # American Express
    (rb"30[0-59]|3[689]", (14, 16, 19)),  # Diners Club, Hipercard
    (rb"35|6[245]|6011|81|220[0-4]", (16, 17, 18, 19)),  # JCB, UnionPay, Discover, Mir
    (rb"1800|2131", (15,)),  # JCB's older ranges
    (rb"50|6|8[12]", (16,)),  # Elo, Hipercard, RuPay
    (rb"5018|5020|5038|5[6-8]|6304|6390|6759|676[1-3]", tuple(range(12, 20))),  # Maestro
)
_PREFIX_BY_LENGTH = tuple(
    re.compile(b"|".join(prefix for prefix, lengths in _ISSUERS if length in lengths) or rb"(?!)")
    for length in range(20)
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_TAIL = re.compile(rb"(?<!\d)(?=[1-68])(?:\d{1,19}|\d{4}(?:[-. ]\d{4,6}){0,3}(?:[-. ]\d{0,5})?)(?:\.0?|-)?\Z")
_DASH = ord("-")
_MORE_GROUPS = re.compile(rb"-\d")
_LONGEST_PREFIX = 32
# Nearly all cards have one of these lengths, so only a word that is known to start ids outweighs them.
_USUAL_LENGTHS = (14, 15, 16)
_IDS = rb"id|job|run|task|req|request|trace|span|msg|message|evt|event|build|batch|session|snapshot|snap|tmp|thread"
_ID_PREFIX = re.compile(rb"(?i)(?<![a-z])(?:[a-z]+[_-])*(?:%b)[_-]\Z" % _IDS)
_ANY_PREFIX = re.compile(
    rb"(?<![\w-])[\w-]*?(?:[A-Za-z](?:_-?|-)|(?:(?<![A-Za-z])(?i:%b|status)e?s?|Id|ID)\\?\"?(?:[=:/#] ?| #?)\\?\"?)\Z"
    % _IDS
)
_PAYMENT = re.compile(
    rb"(?i)card|cart[a\xc3]|tarjeta|visa|master|maestro|amex|credit|debit|(?<![a-z])(?:cc|pan)(?![a-z])"
)


def is_card(digits: bytes) -> bool:
    # The low half of Adler-32 is the sum of the bytes.
    total = (adler32(digits[::-2] + digits[-2::-2].translate(_DOUBLED), 0) & 0xFFFF) - 48 * len(digits)
    return total % 10 == 0 and _PREFIX_BY_LENGTH[len(digits)].match(digits) is not None


def _is_part_of_dashed_id(text: bytes, start: int, end: int) -> bool:
    if text[start + 4] == _DASH:
        return bool(_MORE_GROUPS.match(text, end)) or (
            text[start - 1] == _DASH and text[start - 2 : start - 1].isdigit()
        )
    # A UUID ends in a dash and twelve characters.
    return end - start == 12 and text[start - 1] == _DASH


def _is_named_id(text: bytes, start: int, end: int) -> bool:
    """One in ten ids passes the Luhn check: `job_4162832865986721185`, `"trace_id": 4162832865986721185`."""
    if not text[start:end].isdigit():
        return False
    before = text[max(0, start - _LONGEST_PREFIX) : start]
    if end - start in _USUAL_LENGTHS:
        named = before.endswith((b"_", b"-")) and _ID_PREFIX.search(before)
    else:
        named = _ANY_PREFIX.search(before)
    return bool(named and not _PAYMENT.search(named[0]))


def _confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
    # Hits come in order of their ends, so of two cards that start together the longer one stays.
    ends = {}
    for start, end in hits:
        start += 1
        end -= 1
        if (
            is_card(text[start:end].translate(None, SEPARATORS))
            and stands_alone(text, start, end, b"card")
            and not _is_part_of_dashed_id(text, start, end)
            and not _is_named_id(text, start, end)
        ):
            ends[start] = end
    return list(ends.items())


CARD = bounded(
    kind="card",
    triggers=(
        rb"\D(?:[2-68]\d{11,18}|1800\d{11})\D",
        rb"\D[1-68]\d{3}[-. ]\d{4}[-. ]\d{4}[-. ]\d{1,4}\D",
        rb"\D[2-6]\d{3}[- ]\d{4}[- ]\d{4}[- ]\d{4}[- ]\d{1,3}\D",
        rb"\D[1-3]\d{3}[- ]\d{6}[- ]\d{4,5}\D",
    ),
    confirm=_confirm,
    pending=partial(tail_start, _TAIL, 25),
)
