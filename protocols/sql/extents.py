"""The type and the bounds of a value, as far as they show that working it out cannot fail.

An overflow is seen even when the result is masked, so `salary + 2147400000` would tell whether a salary is over 83,647.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from protocols.sql.schema import Attribute

# A stored `integer` may fill its type, so no sum or product of it is sure to fit. One step within these limits is
# allowed even so: it tells nothing of a value under a hundredth of the type's range.
MAX_FACTOR = 100
MAX_TERM = 1_000_000
# The whole digits that a stored number is taken to fit in, when it is cast.
_USUAL_DIGITS = 8
_INTEGERS = {"int2": 2**15 - 1, "int4": 2**31 - 1, "int8": 2**63 - 1, "unsigned": 2**64 - 1}
# These keep a number within what the narrowest floating-point type holds, since a server may convert to that.
_LARGEST, _MAX_SCALE = 10**36, 30
_LARGEST_STORED = 10**20
_MOST_ROWS = 10**9
# In days, around any date of four digits.
_CALENDAR = 4_000_000
_MAX_SHIFT = 400_000
_RANKS = ("boolean", *_INTEGERS, "decimal", "float")
_WIDTHS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_TYPES = {
    **dict.fromkeys(("numeric", "decimal"), "decimal"),
    **dict.fromkeys(("float4", "float8", "float", "double"), "float"),
    **dict.fromkeys(("timestamp", "timestamptz", "datetime"), "timestamp"),
    **{name: name for name in ("int2", "int4", "int8", "date", "interval")},
    "bool": "boolean",
}
_NUMBER = re.compile(r"[-+]?(?=\.?\d)(\d{0,20})(?:\.(\d{0,20}))?", re.ASCII)
_DATE = re.compile(r"[12]\d{3}-\d\d-\d\d([ T][\d:.]{5,15}(Z|[-+][\d:]{2,5})?)?", re.ASCII)
_INTERVAL = re.compile(r"-?\d{1,3} ?(year|mon|month|week|day|hour|minute|second)s?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Extent:
    """A value's type and bounds. A time is measured in days, and a text in the columns and literals that it joins."""

    # One of `_RANKS`, "date", "timestamp", "interval", "text", "parameter" or "other". A "string" is a literal
    # whose type depends on where it stands.
    type: str
    low: float = 0
    high: float = 0
    # Unless it is zero, it is no nearer to zero than this many decimal places.
    scale: float = 0
    # It is as large as a masked column's values are: no constant has moved it.
    stored: bool = False
    # It is a sum of such values, which grows with as many copies of a row as the user cares to join.
    summed: bool = False

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_number(self) -> bool:
        return self.type in _RANKS

    @property
    def is_integer(self) -> bool:
        return self.type in _INTEGERS

    @property
    def is_time(self) -> bool:
        return self.type in ("date", "timestamp")

    @property
    def is_text(self) -> bool:
        return self.type in ("text", "string")

    @property
    def converts(self) -> bool:
        """Whether a server can convert it to the type of another such value, whatever it is."""
        return self.is_text or self.is_number or (self.is_time and self.size < 2**30)


TEXT = Extent("text", 0, 1)
LONG_TEXT = Extent("text", 0, math.inf)
BOOLEAN = Extent("boolean", 0, 1)
OTHER = Extent("other")
PARAMETER = Extent("parameter")
NOW = Extent("timestamp", -_CALENDAR, _CALENDAR)
TODAY = replace(NOW, type="date")
SHIFT = Extent("interval", -_MAX_SHIFT, _MAX_SHIFT)
STORED_FLOAT = Extent("float", -_LARGEST_STORED, _LARGEST_STORED, stored=True)
COUNT = Extent("int8", 0, _MOST_ROWS)


def _around(type_: str, size: float, *, stored: bool = False) -> Extent:
    return Extent(type_, 0 if type_ == "unsigned" else -size, size, stored=stored)


def of_column(column: Attribute, *, masked: bool) -> Extent:
    if column.form != "text":
        return _of_type(column.type_name, column.type, masked)
    # Anyone who may write could have filled it to just under the longest text that the server sends.
    return LONG_TEXT if column.type_name in ("mediumtext", "longtext") and not masked else TEXT


@lru_cache(256)
def _of_type(name: str, rough: str, masked: bool) -> Extent:
    name, _, unsigned = name.partition(" ")
    if bits := _WIDTHS.get(name):
        if unsigned:
            return Extent("unsigned", 0, 2**bits - 1, stored=masked)
        return _around("int8", 2 ** (bits - 1), stored=masked)
    # A domain may be over any type, so it gets the narrowest that constants are worked out in.
    type_ = _TYPES.get(name) or ({"number": "int4", "time": "timestamp"}.get(rough, "") if masked else "")
    if type_ in _INTEGERS:
        return _around(type_, _INTEGERS[type_] + 1, stored=masked)
    if type_ in ("date", "timestamp"):
        return _around(type_, _CALENDAR if masked else 2**31 - 1 if type_ == "date" else 2**27, stored=masked)
    # Anyone who may write could have put any number in a column that is not masked.
    if type_ in ("decimal", "float") and masked:
        return _around(type_, _LARGEST_STORED, stored=True)
    return BOOLEAN if type_ == "boolean" else OTHER


def of_text(text: str, integer: str) -> Extent | None:
    """What a text is if it is read as a plain number, date or interval. `integer` is the type of a small number."""
    if number := _NUMBER.fullmatch(text):
        if number[2] is not None:
            return Extent("decimal", float(text), float(text), len(number[2]))
        whole = int(text)
        # A type reaches one further below zero than above it.
        type_ = next((each for each in (integer, "int8") if max(whole, ~whole) <= _INTEGERS[each]), None)
        return Extent(type_, whole, whole) if type_ else None
    if date := _DATE.fullmatch(text):
        return _around("timestamp" if date[1] else "date", _CALENDAR)
    return SHIFT if _INTERVAL.fullmatch(text) else None


def _fitting(extent: Extent) -> Extent | None:
    is_negative = extent.type == "unsigned" and extent.low < 0
    fits = extent.size <= _INTEGERS.get(extent.type, _LARGEST) and extent.scale <= _MAX_SCALE
    return extent if fits and not is_negative else None


def _wider(extents: Sequence[Extent]) -> str:
    return max((each.type for each in extents), key=_RANKS.index)


def union(extents: Sequence[Extent]) -> Extent | None:
    """The extent of a value that is one of these, if converting them to one type cannot fail."""
    if not extents or not all(each.converts for each in extents):
        return None
    low, high = min(each.low for each in extents), max(each.high for each in extents)
    if all(each.is_text for each in extents):
        return Extent("text", 0, high)
    if all(each.is_time for each in extents):
        return Extent(max(each.type for each in extents), low, high)
    if not all(each.is_number for each in extents):
        return None
    # Zero stands in for NULL, and moves no other value.
    stored = any(each.stored for each in extents) and all(each.stored or not each.size for each in extents)
    summed = any(each.summed for each in extents)
    return Extent(_wider(extents), low, high, max(each.scale for each in extents), stored, summed)


def arithmetic(sign: str, left: Extent, right: Extent, integer: str) -> Extent | None:
    """The extent of a sum, a difference, a product, a quotient or a remainder. None if that could fail."""
    if not (left.is_number and right.is_number):
        return _calendar(sign, left, right) if sign in "+-" else None
    type_ = _wider([left, right])
    type_ = integer if type_ == "boolean" else type_
    if sign in "/%":
        return _divided(sign, left, right, type_)
    if sign == "*":
        ends = [one * other for one in (left.low, left.high) for other in (right.low, right.high)]
        result = Extent(type_, min(ends), max(ends), left.scale + right.scale)
    else:
        low, high = (right.low, right.high) if sign == "+" else (-right.high, -right.low)
        result = Extent(type_, left.low + low, left.high + high, max(left.scale, right.scale))
    if _fitting(result) or type_ not in ("int4", "int8", "unsigned") or (type_ == "unsigned" and result.low < 0):
        return _fitting(result)
    limit = MAX_FACTOR if sign == "*" else MAX_TERM
    is_usual = any(one.stored and other.size <= limit for one, other in ((left, right), (right, left)))
    # The sum of two stored values has no constant to adjust.
    is_usual = is_usual or (sign != "*" and left.stored and right.stored)
    return _around(type_, _INTEGERS[type_]) if is_usual else None


def _divided(sign: str, left: Extent, right: Extent, type_: str) -> Extent | None:
    """A divisor of zero fails for every value alike, so the caller need only see that the divisor is not masked."""
    if not (right.is_integer or right.low == right.high) or (type_ == "unsigned" and min(left.low, right.low) < 0):
        return None
    size = left.size * 10**right.scale if sign == "/" else min(left.size, right.size)
    if left.stored and type_ in _INTEGERS:
        size = min(size, _INTEGERS[type_])
    scale = left.scale + (math.log10(max(right.size, 1)) if sign == "/" else right.scale)
    # A sum that is divided by a count is a mean.
    result = _around(type_, size, stored=left.stored and right is COUNT)
    return _fitting(replace(result, scale=scale, summed=left.summed))


def _calendar(sign: str, left: Extent, right: Extent) -> Extent | None:
    if sign == "+" and right.is_time:
        left, right = right, left
    if not left.is_time:
        return None
    if right.is_time and sign == "-":
        if left.type == right.type == "date" and min(left.size, right.size) <= _CALENDAR:
            return _around("int4", min(left.size + right.size, _INTEGERS["int4"]))
        return OTHER if max(left.size, right.size) <= _CALENDAR + _MAX_SHIFT else None
    if (right.is_integer or right.type == "interval") and right.size <= _MAX_SHIFT and left.size <= _CALENDAR:
        return _around(left.type if right.is_integer else "timestamp", left.size + _MAX_SHIFT)
    return None


def magnitude(extent: Extent) -> Extent | None:
    """The extent of a number whose sign is changed or dropped."""
    type_ = "int8" if extent.type == "unsigned" else extent.type
    result = replace(extent, type=type_, low=-extent.size, high=extent.size)
    return result if extent.stored else _fitting(result)


def total(extent: Extent, *, widens: bool) -> Extent | None:
    """With `widens`, a sum of small integers is a 64-bit one, and not a decimal."""
    type_ = "float" if extent.type == "float" else "int8" if widens and extent.type in ("int2", "int4") else "decimal"
    size = extent.size * _MOST_ROWS
    return _fitting(replace(extent, type=type_, low=-size, high=size, summed=True))


def mean(extent: Extent) -> Extent | None:
    return _fitting(replace(extent, type=_wider([extent, Extent("decimal")]), scale=extent.scale + 9))


def cast(extent: Extent, type_name: str, digits: int | None) -> Extent | None:
    """`digits` are the whole digits that the type has room for, if it says."""
    type_ = _TYPES.get(type_name, "")
    if extent.is_time and type_ in ("date", "timestamp"):
        return replace(extent, type=type_) if extent.converts else None
    if extent.type == type_ in ("interval", "boolean"):
        return extent
    if not extent.is_number or type_ not in _RANKS[1:]:
        return None
    room = _INTEGERS.get(type_) or (10 ** max(min(digits, 36), 0) - 1 if digits is not None else _LARGEST)
    if extent.size <= room:
        rounds = type_ in _INTEGERS or digits is not None
        low, high = (math.floor(extent.low), math.ceil(extent.high)) if rounds else (extent.low, extent.high)
        return replace(extent, type=type_, low=low, high=high)
    return _around(type_, room) if extent.stored and not extent.summed and room >= 10**_USUAL_DIGITS - 1 else None
