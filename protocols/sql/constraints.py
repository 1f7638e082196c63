"""The index keys and CHECK conditions that cannot be tuned to spell out a masked value."""

from collections.abc import Callable
from dataclasses import replace

from protocols.sql import ir
from protocols.sql.column_types import FEWEST_CHARACTERS
from protocols.sql.side_channels import name_of

_FOLDS = ("lower", "upper", "lcase", "ucase", "casefold", "trim", "btrim", "ltrim", "rtrim")
_LENGTHS = ("length", "char_length", "character_length", "octet_length")
_VALIDITY = ("json_valid",)
# No setting changes what a literal of one of these types is.
_PLAIN_TYPES = ("text", "varchar", "bpchar", "numeric", "int2", "int4", "int8", "float8", "date")


def folded_column(expression: ir.Expression) -> ir.Reference | None:
    """The column, if the expression is only that, perhaps as text, in one letter case or trimmed."""
    match expression:
        case ir.Reference(star=False):
            return expression
        case ir.Call((only,), callee, role) if role == "text" or _calls(callee, _FOLDS):
            return folded_column(only)
    return None


def without_plain_tests(
    check: ir.Expression,
    replacement: Callable[[ir.Expression, ir.Reference], ir.Expression],
) -> ir.Expression:
    """Replaces each test of whether a column is empty, negative, unusually long or not JSON."""
    if isinstance(check, ir.Call) and name_of(check.callee) in ("and", "or", "not"):
        return replace(check, arguments=tuple(without_plain_tests(e, replacement) for e in check.arguments))
    column = _tested_column(check)
    return replacement(check, column) if column else check


def _tested_column(
    test: ir.Expression,
) -> ir.Reference | None:
    match test:
        case ir.Call((only,), callee) if _calls(callee, _VALIDITY):
            return folded_column(only)
        case ir.Call((left, right), ir.Callee("operator", (sign,))) | ir.Equal(left, (right,), ir.Callee(_, (sign,))):
            while isinstance(right, ir.Call) and _is_plain_cast(right):
                right = right.arguments[0]
            bound = right.text if isinstance(right, ir.Constant) else None
            if bound is None or sign not in ("<>", ">", ">=", "<", "<="):
                return None
            if isinstance(left, ir.Call) and len(left.arguments) == 1 and _calls(left.callee, _LENGTHS):
                is_plain = bound.isascii() and bound.isdigit() and not 1 < int(bound[:9]) < FEWEST_CHARACTERS
                return folded_column(left.arguments[0]) if is_plain else None
            return folded_column(left) if bound in ("", "0") else None
    return None


def sole_column(check: ir.Expression) -> ir.Reference | None:
    """The column, if nothing but its value decides the check: no other column, and no setting or clock."""
    found = _columns(check)
    return next(iter(found)) if found and len(found) == 1 else None


def _columns(expression: ir.Expression) -> set[ir.Reference] | None:
    parts: tuple[ir.Expression, ...]
    match expression:
        case ir.Reference(star=False):
            return {expression}
        case ir.Constant(place, null):
            return set() if null or place is not None else None
        case ir.Equal(left, right):
            parts = (left, *right)
        case ir.Call(arguments) if arguments and _ignores_settings(expression):
            parts = arguments
        case _:
            return None
    found = list(map(_columns, parts))
    return None if None in found else set[ir.Reference]().union(*filter(None, found))


def _ignores_settings(call: ir.Call) -> bool:
    if call.callee is None or call.callee.kind in ("operator", "syntax"):
        return True
    return _is_plain_cast(call) or _calls(call.callee, (*_FOLDS, *_LENGTHS, *_VALIDITY, "regexp_like"))


def _calls(callee: ir.Callee | None, names: tuple[str, ...]) -> bool:
    return callee is not None and callee.kind == "function" and callee.name[-1] in names


def _is_plain_cast(call: ir.Call) -> bool:
    return call.callee is not None and call.callee.kind == "type" and call.callee.name[-1] in _PLAIN_TYPES
