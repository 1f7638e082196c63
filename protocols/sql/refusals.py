"""The words of a refusal: the column, the operation as the user wrote it, and what would work."""

import re
from collections.abc import Mapping, Sequence

from protocols.sql.extents import MAX_FACTOR, MAX_TERM
from protocols.sql.values import Value

_MOST_NAMED = 4
_ALLOWED = "You may select it, count it, test it for NULL, and sort or group by it as it stands"
_SEARCH = (
    "You may compare it with whole values, by =, IN, or LIKE with no wildcard (write \\_ and \\% for those signs), "
    "also after lower(), upper(), trim() or dropping its punctuation"
)
_ARITHMETIC = (
    f"Cast the column to a decimal type first. On an integer, one step works: a factor of up to {MAX_FACTOR}, "
    f"or a term of up to {MAX_TERM:,} that cannot make an unsigned one negative. A date may move by up to 999 units"
)
_BY_OPERATION = {
    r"[-+*]|abs\(\)|sum\(\)|avg\(\)": _ARITHMETIC,
    r"- on JSON": "Select the whole document, or pick out the keys that you need with -> or ->>",
    r"[/%]|DIV": "Divide by a constant other than zero",
    r"CASE|IF|NULLIF": "Let each branch be a text, an integer or a short constant, and each test a plain comparison",
    r"JSON_TABLE": "Give it a part of the document that has no masked key",
    r"AND|OR": "Select each test as a column of its own",
    r"(NOT )?I?LIKE": "Give the pattern as a constant that does not end in its escape character",
    r"substr(ing)?\(\)": "Use left(), right() or split_part(), which never fail",
    r"a cast to .*": "Cast it to text, or a number to numeric with no precision",
}


def listed(words: Sequence[str]) -> str:
    shown = [*words[:_MOST_NAMED], *(["others"] if words[_MOST_NAMED:] else [])]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def columns(value: Value, kinds: frozenset[str], masks: Mapping[tuple[str, str], frozenset[str]]) -> str:
    """Names the masked columns that a value comes from. `masks` has the kinds of each column that a field lists."""
    origins = [origin for origin in value.origins if masks.get(origin, frozenset()) & kinds] or value.origins
    names = sorted({f"{table.rpartition('.')[2]}.{column}" for table, column in origins if column})
    return f"{listed(names) or 'a column'} (masked as {', '.join(sorted(kinds))})"


def _through(value: Value) -> str:
    operations = [each for each in value.operations if each not in ("AND", "OR", "NOT")] or value.operations[:1]
    return f", through {listed(operations)}" if operations else ""


def condition(where: str, named: str, value: Value, *, searchable: bool) -> str:
    advice = _SEARCH if searchable else f"{_ALLOWED}. Choose rows by another column, such as their key"
    return f"{where} depends on {named}{_through(value)}. {advice}"


def key(where: str, named: str, value: Value) -> str:
    how = f"computed from {named}{_through(value)}" if value.operations else f"mixed from {named} and other values"
    joins = not {"||", "concat()", "concat_ws()"}.isdisjoint(value.operations)
    other = "masked text columns that are joined by spaces or punctuation alone" if joins else "one that is not masked"
    return f"{where} compares a value that is {how}. Use the column as it stands, or {other}"


def escape(into: str, named: str) -> str:
    return f"{into} would take in {named}. Leave that column out, or use a constant"


def rewrite(into: str, named: str) -> str:
    return (
        f"{into} would be computed from {named}, and the result could then be sorted or searched. "
        "Set it to a constant or a parameter"
    )


def failure(where: str, named: str, operation: str = "") -> str:
    operation = operation or where
    advice = next((text for pattern, text in _BY_OPERATION.items() if re.fullmatch(pattern, operation)), None)
    return (
        f"{where} could fail for some values of {named} and not for others, which would give them away. "
        f"{advice or 'Select the column itself, or use functions that never fail, such as upper() and concat()'}"
    )
