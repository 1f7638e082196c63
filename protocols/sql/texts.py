"""The computations on text whose results tell no more than their columns do: folded texts, and joined ones."""

import re
import string
from collections.abc import Sequence

from protocols.sql import ir
from protocols.sql.values import Joined, Value

_CASES = ("lower", "upper", "lcase", "ucase", "casefold")
_TRIMS = ("trim", "btrim", "ltrim", "rtrim")
_PUNCTUATION = frozenset(string.punctuation + string.whitespace + "\u00a0\u2013\u2014")
# Kinds and columns whose values are digits and punctuation. Of any other, the digits alone would be easy to guess.
_OF_DIGITS = re.compile(
    r"cpf|cnpj|phone|telefon|mobile|celular|card|zip|postal|document|tax_?id|(?<![a-z])(ssn|fax|cep|tel|pis|nif)(?![a-z])"
)
_OF_LETTERS = re.compile(r"name|nome|holder|mail|addr|street|text|body|note")
# One character of a class, in the syntax that both servers and Python read alike.
_MEMBER = r"(?:\\[dDwWs]|\\[^\w\s]|(?!--|&&|\|\||~~)[^\\\[\]])"
_CHARACTER = rf"(?:\[\^?{_MEMBER}+\]|\\[DWs]|\\[^\w\s]|[-/ ,_@#:;'])[+*]?"
_CLASS = re.compile(rf"{_CHARACTER}(?:\|{_CHARACTER})*", re.ASCII)
# None of these passes for a class outside brackets, where a server reads the name as so many letters.
_POSIX = {"[:digit:]": "0-9", "[:alnum:]": "a-zA-Z0-9", "[:space:]": r"\s\s", "[:punct:]": "!-/"}


def is_punctuation(text: str | None) -> bool:
    return text is not None and _PUNCTUATION.issuperset(text)


def is_exact_pattern(pattern: str, escape: str) -> bool:
    """Whether a pattern of LIKE matches one text alone."""
    escaped = rf"{re.escape(escape)}[%_{re.escape(escape)}]|" if escape else ""
    return re.fullmatch(rf"(?:{escaped}[^%_{re.escape(escape)}])*+", pattern) is not None


def is_whole_pattern(pattern: str, escape: str) -> bool:
    """A pattern that ends in its escape fails, but only for the texts that match it that far."""
    return not escape or (len(pattern) - len(pattern.rstrip(escape))) % 2 == 0


def pattern_in(expression: ir.Expression) -> ir.Constant | ir.Parameter | None:
    """The literal or parameter that gives a pattern. A change of case leaves its wildcards as they are."""
    while isinstance(expression, ir.Call) and expression.callee and len(expression.arguments) == 1:
        if expression.role != "text" and expression.callee.name[-1] not in _CASES:
            return None
        expression = expression.arguments[0]
    return expression if isinstance(expression, ir.Constant | ir.Parameter) else None


def is_folded(call: ir.Call, name: str, arguments: Sequence[Value]) -> bool:
    """Whether the result is a whole masked value, less only its case, its spaces or its punctuation."""
    # MySQL's TRIM names what it drops first.
    value, *others = arguments[::-1] if name == "trim" else arguments
    if not value.is_whole or any(each.all_kinds for each in others):
        return False
    if call.role == "text" or name in _CASES:
        return not others
    if name in (*_TRIMS, "replace", "translate"):
        return all(is_punctuation(each.text) for each in others)
    if name != "regexp_replace" or len(others) not in (2, 3) or others[1].text != "":
        return False
    is_digits = all(map(_is_of_digits, value.kinds)) or (
        bool(value.origins) and all(_is_of_digits(column.lower()) for _, column in value.origins)
    )
    # To drop some letters and keep others would spell them out.
    allowed = ("", string.ascii_letters) if is_digits else ("",)
    return all(each.text in ("g", "gi", "ig") for each in others[2:]) and _dropped(others[0].text or "") in allowed


def _is_of_digits(name: str) -> bool:
    return bool(_OF_DIGITS.search(name)) and not _OF_LETTERS.search(name)


def _dropped(pattern: str) -> str | None:
    """The letters and digits that a regular expression drops. None unless it drops single characters, anywhere."""
    for name, members in _POSIX.items():
        pattern = pattern.replace(name, members)
    # PostgreSQL reads some escaped signs and a leading `***` as syntax, but none of those is a letter or a digit.
    if len(pattern) > 80 or not (pattern.isascii() and _CLASS.fullmatch(pattern)):
        return None
    try:
        return "".join(each for each in string.ascii_letters + string.digits if re.fullmatch(pattern, each))
    except re.error:
        return None


def joined(call: ir.Call, name: str, arguments: Sequence[Value], *, skips_nulls: bool) -> Joined | None:
    """How a text is joined from masked columns and constants, if it is no more than that.

    A server may sort in order to group. So a constant must not be ranked against a masked value, as it would be after
    a value that is NULL, or that is the start of another. Only punctuation, and words before all else, are safe.
    """
    if name not in ("||", "concat", "concat_ws") and call.role != "text":
        return None
    masked = [each for each in arguments if each.all_kinds]
    sorts = not skips_nulls or len({each.kinds for each in masked}) == 1
    has_words, parameters = False, set[ir.Parameter]()
    for place, each in enumerate(arguments):
        leads = place == 0 and name != "concat_ws"
        if each.joined and (leads and not skips_nulls if each.joined.has_words else True):
            sorts, has_words = sorts and each.joined.sorts, has_words or each.joined.has_words
            parameters |= each.joined.parameters
        elif each.kinds and not each.derived:
            # As text, numbers and dates have another order.
            sorts = sorts and each.extent is not None and each.extent.is_text
        elif isinstance(each.literal, ir.Parameter):
            parameters.add(each.literal)
        elif each.text is None or not (leads or is_punctuation(each.text)):
            return None
        else:
            has_words = has_words or not is_punctuation(each.text)
    return Joined(sorts, has_words, frozenset(parameters))
