"""Which computations on a masked value cannot be made to fail for some values and not others.

A failure is seen even when the result is masked: the rows that arrive before `sqrt(ascii(name) - n)` fails count out
a character. So a masked value may go only into what its dialect lists as safe, or has no part to adjust.
"""

from collections.abc import Sequence

from protocols.sql import ir
from protocols.sql.schema import SafeFunctions
from protocols.sql.values import Value

_ARITHMETIC = frozenset("+-*/%")
# These may stop before they have worked out all their arguments.
_LAZY = frozenset(("", "and", "or", "=", "<>", "<", "<=", ">", ">="))


def name_of(callee: ir.Callee | None) -> str:
    return callee.name[-1] if callee else ""


def is_inert(safe: SafeFunctions, expression: ir.Expression) -> bool:
    """Whether working it out, or not, can neither fail nor be noticed."""
    match expression:
        case ir.Constant() | ir.Parameter() | ir.Reference():
            return True
        case ir.Key(of) | ir.Field(of):
            return isinstance(of, ir.Reference)
        case ir.Equal(left, right):
            return all(is_inert(safe, each) for each in (left, *right))
        case ir.Call(arguments, callee):
            sure = name_of(callee) in safe.always or callee is None or all(map(_is_constant, arguments))
            return sure and all(is_inert(safe, each) for each in arguments)
    return False


def _is_constant(expression: ir.Expression) -> bool:
    if isinstance(expression, ir.Call) and expression.role in ("text", "list"):
        return all(map(_is_constant, expression.arguments))
    return isinstance(expression, ir.Constant | ir.Parameter)


def may_skip(safe: SafeFunctions, expressions: Sequence[ir.Expression]) -> bool:
    """Whether a lazy operator could skip an operand whose evaluation would be noticed."""
    first, *rest = expressions
    if isinstance(first, ir.Call) and first.role == "row":
        rest += first.arguments
    return not all(is_inert(safe, each) for each in rest)


def steers(safe: SafeFunctions, operands: Sequence[Value]) -> bool:
    """Whether a masked operand could decide if another, which would be noticed, is worked out."""
    masked = {place for place, each in enumerate(operands) if each.all_kinds}
    risky = {place for place, each in enumerate(operands) if each.risky}
    return safe.lazy and bool(masked and risky) and len(masked | risky) > 1


def may_fail(safe: SafeFunctions, call: ir.Call, arguments: Sequence[Value]) -> bool:
    """Whether a call that has a masked argument could be made to fail for chosen values."""
    name, masked = name_of(call.callee), [place for place, each in enumerate(arguments) if each.all_kinds]
    as_stored = not any(each.derived for each in arguments)
    if steers(safe, arguments) or (
        name in _LAZY and call.role in ("compute", "coalesce", "erasure") and may_skip(safe, call.arguments)
    ):
        return True
    if call.callee is None or name in safe.always or (as_stored and len(arguments) == 1):
        return False
    if name in safe.objects:
        return any(place % 2 == 0 for place in masked)
    others = [each for place, each in enumerate(call.arguments) if place not in masked]
    # On a stored column, arithmetic leaks at most one answer for each query, and is too common to refuse.
    if name in _ARITHMETIC:
        return not (as_stored and all(map(_is_constant, others)))
    if name in ("->", "->>", "a subscript"):
        return not (as_stored and masked == [0])
    # Given a pattern, it gives NULL for some values, and a function that is given NULL does not get to fail.
    if name == "substring" and not all(isinstance(each, ir.Constant) and not each.string for each in others):
        return True
    fits = masked == [safe.with_constants.get(name)] or (name == "format" and 0 not in masked)
    return not (fits and (name == "format" or all(map(_is_constant, others))))
