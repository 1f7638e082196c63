"""The calls that are sure not to fail, given the extents of their arguments, and the extents of their results."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from protocols.sql import extents, ir
from protocols.sql.extents import BOOLEAN, LONG_TEXT, NOW, OTHER, SHIFT, TEXT, TODAY, Extent
from protocols.sql.schema import SafeFunctions
from protocols.sql.values import Value

CHOICES = ("CASE", "IF", "NULLIF")
ARITHMETIC = ("+", "-", "*", "/", "%", "div")
_COMPARISONS = re.compile(r"[<>]=?|=|<>|<=>|is|between|and|or|not|starts_with")
_MEASURES = re.compile(r"(char_|character_|octet_)?length|strpos|position|locate|instr|ascii")
# The result is about as long as the text that they are given.
_SHORTENING = re.compile(
    r"lower|upper|[lu]case|initcap|casefold|reverse|[blr]?trim|left|right|translate|md5|substring_index|soundex"
)
_JOINING = ("||", "concat", "concat_ws")
_PICKING = ("min", "max", "any_value", "first_value", "last_value", "greatest", "least")
_ROUNDING = ("round", "trunc", "truncate", "ceil", "ceiling", "floor")
_DATE_PARTS = re.compile(r"year|quarter|month(name)?|week(day)?|day(name|of(month|week|year))?")
_SHIFTS = ("date_add", "date_sub", "adddate", "subdate")
_LONGEST_TEXT = 2**30
_AGE = Extent("age")
# MySQL 8 makes a year unsigned, so that a difference below zero fails. These two are told apart by identity.
_DATE_PART, _THIS_YEAR = Extent("unsigned", 0, 9999), Extent("unsigned", 0, 9999)


def of_constant(constant: ir.Constant, integer: str) -> Extent | None:
    if constant.text is None:
        return None
    if constant.string:
        return Extent("string", 0, 1)
    named = {"true": BOOLEAN, "false": BOOLEAN, "current_date": TODAY, "current_timestamp": NOW}
    return named.get(constant.text) or extents.of_text(constant.text, integer)


def is_choice(call: ir.Call) -> bool:
    return bool(call.arguments) and _is_test(call.arguments[0])


def _is_test(expression: ir.Expression) -> bool:
    return isinstance(expression, ir.Test) and expression.where in CHOICES


def result_of(safe: SafeFunctions, call: ir.Call, arguments: Sequence[Value]) -> Extent | None:
    """The extent of a built-in call's result. None unless the call itself cannot fail."""
    name = call.callee.name[-1] if call.callee else ""
    if is_choice(call) or call.role == "coalesce":
        branches = [value for each, value in zip(call.arguments, arguments, strict=True) if not _is_test(each)]
        # NULLIF is a test with nothing after it.
        possible = [each.extent or OTHER for each in branches or arguments if not each.null]
        return extents.union(possible or [TEXT])
    known = [TEXT if each.null else each.extent for each in arguments]
    given = [each for each in known if each]
    if len(given) < len(known):
        # Any value has a text, but it may be of any length or collation.
        return None
    if call.callee and call.callee.kind == "type":
        return _cast(safe, call, name, arguments[0], given[0])
    if name in ARITHMETIC and given:
        return _arithmetic(safe, name, arguments, given)
    if _COMPARISONS.fullmatch(name):
        return BOOLEAN if all(each.converts or each is extents.PARAMETER for each in given) else None
    if name in _PICKING:
        return given[0] if len(given) == 1 else extents.union(given)
    if not given:
        return {"now": NOW, "current_timestamp": NOW, "curdate": TODAY, "current_date": TODAY}.get(name)
    return (
        _of_numbers(safe, name, given)
        or _of_times(safe, name, arguments, given)
        or _of_texts(safe, name, arguments, given)
    )


def _read(safe: SafeFunctions, value: Value, extent: Extent) -> Extent:
    """A string beside a number or a time is read as one."""
    return (extents.of_text(value.text or "", safe.integer) or OTHER) if extent.type == "string" else extent


def may_divide_by_zero(safe: SafeFunctions, name: str, arguments: Sequence[Value]) -> bool:
    """Such a call fails for every dividend alike, but only if it is worked out and the dividend is not NULL."""
    if name not in ("/", "%", "div") or len(arguments) != 2:
        return False
    divisor = _read(safe, arguments[1], arguments[1].extent or OTHER)
    return divisor.low <= 0 <= divisor.high


def _cast(safe: SafeFunctions, call: ir.Call, name: str, value: Value, extent: Extent) -> Extent | None:
    if name in ("text", "varchar", "bpchar") and call.digits != ir.ARRAY:
        return replace(extent, type="text") if extent.is_text else TEXT if extent.converts else LONG_TEXT
    if call.digits == ir.ARRAY:
        return None
    # The server reads a string as its type while it parses the statement.
    otherwise = OTHER if extent.type == "string" and isinstance(call.arguments[0], ir.Constant) else None
    return extents.cast(_read(safe, value, extent), name, call.digits) or otherwise


def _arithmetic(safe: SafeFunctions, sign: str, arguments: Sequence[Value], given: Sequence[Extent]) -> Extent | None:
    if len(given) == 1:
        return extents.magnitude(given[0]) if given[0].is_number and sign in "+-" else None
    if len(given) > 2 or (sign not in "+-*" and arguments[1].all_kinds):
        return None
    left, right = (_read(safe, value, extent) for value, extent in zip(arguments, given, strict=True))
    if safe.coerces and left.is_text and arguments[0].kinds and not arguments[0].derived:
        left = extents.STORED_FLOAT
    if "string" in (given[0].type, given[1].type) and "int2" in (left.type, right.type):
        return None
    if sign == "-" and left is _THIS_YEAR and right is _DATE_PART:
        # An age fails only for a year that is yet to come, and has no constant to adjust.
        return replace(right)
    if sign == "div":
        is_whole = (left.is_integer or left.stored) and left.is_number and right.is_integer and right.low >= 1
        return OTHER if is_whole and right.type != "unsigned" else None
    return extents.arithmetic(sign, left, right, safe.integer)


def _of_numbers(safe: SafeFunctions, name: str, given: Sequence[Extent]) -> Extent | None:
    first, *rest = given
    if not first.is_number:
        return None
    if name in _ROUNDING and all(each.is_integer and 0 <= each.low <= each.high <= 30 for each in rest):
        # It does not change an integer.
        return replace(first, low=math.floor(first.low), high=math.ceil(first.high))
    if name == "sum":
        return extents.total(first, widens=safe.integer == "int4")
    if name == "abs":
        return first if first.type == "unsigned" else extents.magnitude(first)
    return extents.mean(first) if name == "avg" else None


def _of_times(safe: SafeFunctions, name: str, arguments: Sequence[Value], given: Sequence[Extent]) -> Extent | None:
    read = [_read(safe, value, extent) for value, extent in zip(arguments, given, strict=True)]
    if name == "interval":
        return SHIFT if len(read) == 1 and read[0].is_integer and read[0].size < 1000 else None
    if name in _SHIFTS and len(read) == 2:
        return extents.arithmetic("+", read[0], read[1], safe.integer) if read[0].is_time else None
    if name in ("extract", "date_part") and len(given) == 2 and (given[1].is_time or given[1] is _AGE):
        units = ("year", "quarter", "month", "day", *(() if given[1] is _AGE else ("week", "dow", "doy")))
        is_small = (arguments[0].text or "").lower() in units
        return Extent("float", -(10**7), 10**7) if is_small else None
    if name == "date_format" and read[0].is_time and arguments[-1].text is not None:
        return TEXT
    if not all(each.is_time for each in read):
        return None
    if name == "age":
        # A date that is too late to be a timestamp fails whatever it is taken from.
        return (
            _AGE
            if all(each.converts or not value.all_kinds for each, value in zip(read, arguments, strict=True))
            else None
        )
    if name == "date":
        return replace(read[0], type="date")
    if name in ("monthname", "dayname"):
        return TEXT
    if _DATE_PARTS.fullmatch(name):
        if name == "year" and (given[0] is NOW or given[0] is TODAY):
            return _THIS_YEAR
        # A date that has been moved could be made to pass this year.
        return _DATE_PART if given[0].stored else replace(_DATE_PART)
    size = {"datediff": 10**7, "timestampdiff": 10**18, "extract": 10**18}.get(name)
    return Extent("int8", -size, size) if size else None


def _of_texts(safe: SafeFunctions, name: str, arguments: Sequence[Value], given: Sequence[Extent]) -> Extent | None:
    lengths = [each.high if each.is_text else 1 if each.converts else math.inf for each in given]
    if name in _JOINING:
        # `||` also joins arrays and documents.
        is_text = name != "||" or all(each.converts or each is extents.PARAMETER for each in given)
        return Extent("text", 0, sum(lengths) * (len(given) if name == "concat_ws" else 1)) if is_text else None
    if name in ("string_agg", "group_concat"):
        return LONG_TEXT if given[0].is_text or safe.coerces else None
    first, *rest = given
    if not (first.is_text or first is extents.PARAMETER or (safe.coerces and first.converts)):
        return None
    same = Extent("text", 0, max(lengths[:1] if name not in ("trim", "translate") else lengths))
    if _MEASURES.fullmatch(name):
        return Extent(safe.integer, 0, _LONGEST_TEXT)
    if _SHORTENING.fullmatch(name):
        return same
    if name in ("substr", "substring", "mid") and all(each.is_integer for each in rest):
        return same if name in safe.always or all(each.low >= 0 for each in rest[1:]) else None
    if name == "split_part" and len(rest) == 2:
        return same if rest[1].is_integer and (rest[1].low > 0 or rest[1].high < 0) else None
    if name in ("lpad", "rpad") and rest:
        return TEXT if rest[0].is_integer and 0 <= rest[0].low <= rest[0].high <= 1000 else None
    if name == "replace" and len(rest) == 2 and (old := arguments[1].text) and (new := arguments[2].text) is not None:
        return same if len(new) <= len(old) else LONG_TEXT
    return None
