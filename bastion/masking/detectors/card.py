"""Payment cards: an issuer's prefix, one of its lengths and the Luhn check, whole or in printed groups."""

import re
from functools import partial

from bastion.masking.detectors.checks import checked
from bastion.masking.detectors.contract import bounded
from bastion.masking.detectors.digits import NUMBER_SIGN, stands_alone, tail_start

_TAIL = re.compile(rb"(?<!\d)(?=[1-68])(?:\d{1,19}|\d{4}(?:[-. ]\d{4,6}){0,3}(?:[-. ]\d{0,5})?)(?:\.0?|-)?\Z")
_DASH, _SPACE = b"- "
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


def _counts(text: bytes, start: int, end: int) -> bool:
    if text[start - 1] == text[end] == _SPACE and end - start in _USUAL_LENGTHS:
        return True
    return (
        stands_alone(text, start, end, b"card")
        and not _is_part_of_dashed_id(text, start, end)
        and not _is_named_id(text, start, end)
    )


CARD = bounded(
    kind="card",
    triggers=(
        rb"\D(?:[2-68]\d{11,18}|1800\d{11})\D",
        rb"\D[1-68]\d{3}[-. ]\d{4}[-. ]\d{4}[-. ]\d{1,4}\D",
        rb"\D[2-6]\d{3}[- ]\d{4}[- ]\d{4}[- ]\d{4}[- ]\d{1,3}\D",
        rb"\D[1-3]\d{3}[- ]\d{6}[- ]\d{4,5}\D",
    ),
    confirm=partial(checked, "card", _counts),
    sign=NUMBER_SIGN,
    effort=15,
    pending=partial(tail_start, _TAIL, 25),
)
