"""Which computations on a masked value cannot be made to fail for some values and not others.

A failure is seen even when the result is masked: the rows that arrive before `sqrt(ascii(name) - n)` fails count out
a character. So a masked value may go only into what is listed here, or into something with no part to adjust.
"""

from collections.abc import Sequence

from protocols.sql import form
from protocols.sql.values import Value

_ALWAYS = frozenset(
    """upper lower initcap casefold length char_length character_length octet_length bit_length ascii reverse md5
    sha224 sha256 sha384 sha512 btrim ltrim rtrim concat concat_ws replace translate strpos position starts_with
    quote_ident quote_literal quote_nullable to_json to_jsonb row_to_json array_to_json json_typeof jsonb_typeof
    jsonb_pretty json_build_array jsonb_build_array array_to_string cardinality pg_typeof pg_column_size
    count min max sum avg array_agg string_agg json_agg jsonb_agg bool_and bool_or every first_value last_value
    rank dense_rank mode abs sign ceil ceiling floor and or not || = <> < <= > >= text varchar bpchar""".split()  # noqa: SIM905
)
# These fail, if at all, because of their other arguments, which must be constants. Each with the place of the value.
_WITH_CONSTANTS = {
    **dict.fromkeys(("left", "right", "lpad", "rpad", "split_part", "lag", "lead", "regexp_replace", "overlay"), 0),
    **dict.fromkeys(("substr", "substring", "encode", "convert_to", "to_char", "round", "trunc", "array_length"), 0),
    **dict.fromkeys(("extract", "date_part", "date_trunc", "format"), 1),
}
_OBJECTS = frozenset(f"json{b}_{name}" for b in ("", "b") for name in ("build_object", "object_agg"))
_ARITHMETIC = frozenset("+-*/%")
# These may stop before they have worked out all their arguments.
_LAZY = frozenset(("", "and", "or", "=", "<>", "<", "<=", ">", ">="))


def name_of(callee: form.Callee | None) -> str:
    return callee.name[-1] if callee else ""


def is_inert(expression: form.Expression) -> bool:
    """Whether working it out, or not, can neither fail nor be noticed."""
    match expression:
        case form.Constant() | form.Parameter() | form.Reference():
            return True
        case form.Key(of) | form.Field(of):
            return isinstance(of, form.Reference)
        case form.Equal(left, right):
            return all(map(is_inert, (left, *right)))
        case form.Call(arguments, callee):
            sure = name_of(callee) in _ALWAYS or callee is None or all(map(_is_constant, arguments))
            return sure and all(map(is_inert, arguments))
    return False


def _is_constant(expression: form.Expression) -> bool:
    if isinstance(expression, form.Call) and expression.role in ("text", "list"):
        return all(map(_is_constant, expression.arguments))
    return isinstance(expression, form.Constant | form.Parameter)


def may_skip(expressions: Sequence[form.Expression]) -> bool:
    """Of the operands of something lazy: whether one that could be noticed may go unevaluated."""
    first, *rest = expressions
    if isinstance(first, form.Call) and first.role == "row":
        rest += first.arguments
    return not all(map(is_inert, rest))


def may_fail(call: form.Call, arguments: Sequence[Value]) -> bool:
    """For a call in which some argument is masked."""
    name, masked = name_of(call.callee), [place for place, each in enumerate(arguments) if each.all_kinds]
    as_stored = not any(each.derived for each in arguments)
    if name in _LAZY and call.role == "compute" and may_skip(call.arguments):
        return True
    if call.callee is None or name in _ALWAYS or (as_stored and len(arguments) == 1):
        return False
    if name in _OBJECTS:
        return any(place % 2 == 0 for place in masked)
    others = [each for place, each in enumerate(call.arguments) if place not in masked]
    # On a stored column these give one answer a query at most, and are too common to refuse.
    if name in _ARITHMETIC:
        return not (as_stored and all(map(_is_constant, others)))
    if name in ("->", "->>", "a subscript"):
        return not (as_stored and masked == [0])
    # Given a pattern, it gives NULL for some values, and a function that is given NULL does not get to fail.
    if name == "substring" and not all(isinstance(each, form.Constant) and not each.string for each in others):
        return True
    fits = masked == [_WITH_CONSTANTS.get(name)] or (name == "format" and 0 not in masked)
    return not (fits and (name == "format" or all(map(_is_constant, others))))
