"""Which computations on a masked value cannot be made to fail for some values and not others.

A failure is seen even when the result is masked: the rows that arrive before `sqrt(ascii(name) - n)` fails count out
a character. So a masked value may go only into what is sure not to fail, or has no part to adjust.
"""

import re
from collections.abc import Sequence

from protocols.sql import ir
from protocols.sql.schema import SafeFunctions
from protocols.sql.total_functions import ARITHMETIC, is_choice, may_divide_by_zero
from protocols.sql.values import Value

# These may stop before they have worked out all their arguments.
_LAZY = frozenset(("", "and", "or", "=", "<>", "<", "<=", ">", ">="))
_COMPARING = ("<", "<=", ">", ">=", "between", "nullif", "greatest", "least", "field")
# These take a value of any type as it is.
_COLLECTING = re.compile(r"array_agg|to_jsonb?|jsonb?_(agg|build_array|array|arrayagg)|count")
# Of the other functions of one stored number, these fail for none, or only for one that is not positive.
_OF_A_NUMBER = re.compile(
    r"std(dev\w*)?|var(iance|_\w+)|median|bit_\w+|(to_)?hex|bin|cast|convert|format|sqrt|cbrt|ln|log\d*|lag|lead|~"
    r"|an operator|pg_size_pretty|from_unixtime|to_timestamp|money"
)
# The operations, as they are written, whose results are NULL for no values that the user can pick. Logic is not among
# them: `name < 'K' AND NULL` is NULL for just the early names.
_PASSING_NULLS = re.compile(
    r"\w+\(\)|a cast to .*|\|\||[-+*/%]|DIV|CASE|IF|COALESCE|COLLATE|AT TIME ZONE|INTERVAL|->>?|a subscript"
)
_MATCHING_TYPES = ("", "=", "<>", "<", "<=", ">", ">=", "||")


def name_of(callee: ir.Callee | None) -> str:
    return callee.name[-1] if callee else ""


def _is_constant(expression: ir.Expression) -> bool:
    if isinstance(expression, ir.Call) and (
        expression.role in ("text", "list") or name_of(expression.callee) == "similar_to_escape"
    ):
        return all(map(_is_constant, expression.arguments))
    return isinstance(expression, ir.Constant | ir.Parameter)


def steers(safe: SafeFunctions, operands: Sequence[Value], *, in_order: bool = False) -> bool:
    """Whether a masked operand could decide if another, which would be noticed, is worked out.

    `in_order` is for an operation that any server may cut short, though never before its first operand.
    """
    operands = [part for each in operands for part in ([field for _, field in each.fields or ()] or [each])]
    masked = {place for place, each in enumerate(operands) if each.all_kinds}
    risky = {place for place, each in enumerate(operands) if each.risky and (safe.lazy or (in_order and place))}
    return bool(masked and risky) and len(masked | risky) > 1


def may_not_convert(values: Sequence[Value]) -> bool:
    """Whether giving these values one type could fail for a masked one that the user has shaped."""
    present = [each for each in values if not each.null]
    if len(present) < 2 or not any(each.shaped for each in present):
        return False
    return not all(each.extent and (each.extent.converts or each.literal) for each in present)


def has_chosen_nulls(value: Value) -> bool:
    """Whether the user could pick the masked values for which it is NULL, and so for which a call on it is skipped."""
    if not value.all_kinds or value.has_own_nulls:
        return False
    return value.shaped or not all(map(_PASSING_NULLS.fullmatch, value.operations))


def may_clash(safe: SafeFunctions, name: str, operands: Sequence[Value]) -> bool:
    """Whether these could fail to be compared or put together, by their types, dimensions or collations."""
    if safe.coerces or name not in _MATCHING_TYPES or len(operands) < 2:
        return False
    varying = [each for each in operands if not isinstance(each.literal, ir.Constant)]
    if len(varying) == 1 and (varying[0].literal or (varying[0].attribute and varying[0].scalar)):
        return False
    return not all(each.all_kinds or (each.extent and each.extent.converts) for each in varying)


def may_warn(name: str, arguments: Sequence[Value]) -> bool:
    """Whether MySQL could warn that a masked value does not fit a type. In a write, the warning is an error."""
    is_text = any(each.all_kinds and not (each.extent and not each.extent.is_text) for each in arguments)
    is_other = any(each.extent and not each.extent.is_text and each.extent.type != "parameter" for each in arguments)
    return name in ("cast", "convert") or (is_text and is_other and name in (*ARITHMETIC, *_COMPARING))


def may_fail(safe: SafeFunctions, call: ir.Call, arguments: Sequence[Value], *, total: bool, builtin: bool) -> bool:
    """Whether a call that has a masked argument could be made to fail for chosen values.

    `total` says that the call itself cannot fail, whatever its arguments' values are.
    """
    name, masked = name_of(call.callee), [place for place, each in enumerate(arguments) if each.all_kinds]
    shaped = any(each.shaped for each in arguments)
    if is_choice(call) or call.role == "coalesce":
        tests = (isinstance(each, ir.Test) for each in call.arguments)
        deciding = [value for value, is_test in zip(arguments, tests, strict=True) if is_test]
        if any(each.all_kinds for each in deciding):
            return not total or steers(safe, arguments, in_order=True)
        is_steered = call.role == "coalesce" and not all(each.has_own_nulls for each in arguments)
        return (shaped and not total) or (is_steered and steers(safe, arguments, in_order=True))
    if steers(safe, arguments, in_order=name in _LAZY and call.role in ("compute", "erasure")):
        return True
    if may_divide_by_zero(safe, name, arguments) and has_chosen_nulls(arguments[0]):
        return True
    if total or _COLLECTING.fullmatch(name):
        return False
    is_skipped = name not in ("and", "or") and any(map(has_chosen_nulls, arguments))
    if is_skipped and any(each.risky and not each.all_kinds for each in arguments):
        return True
    if name in safe.objects:
        return any(place % 2 == 0 for place in masked)
    if shaped or name in ARITHMETIC:
        return True
    first = arguments[masked[0]]
    is_number = first.extent is not None and first.extent.is_number
    if name in ("abs", "sum", "avg"):
        return is_number
    if call.callee is None or name in safe.always:
        return False
    if name in ("cast", "convert") and first.extent and (is_number or first.extent.is_time):
        return len(arguments) > 1
    as_stored = not any(each.derived for each in arguments)
    if as_stored and len(arguments) == 1:
        if call.callee.kind == "type" and (name == "int2" or (name == "numeric" and call.digits is not None)):
            return True
        return is_number and builtin and not _OF_A_NUMBER.fullmatch(name)
    if name in ("->", "->>", "a subscript", "convert_to"):
        return not (as_stored and masked == [0])
    others = [each for place, each in enumerate(call.arguments) if place not in masked]
    fits = masked == [safe.with_constants.get(name)] or (name == "format" and 0 not in masked)
    return is_skipped or not (fits and (name == "format" or all(map(_is_constant, others))))
