"""MySQL's types, as stand-ins know them."""

import re
from collections.abc import Mapping

from protocols.contract import ValueSort, ValueType

_SORTS: Mapping[ValueSort, str] = {
    "text": r"\w*(char|text)",
    "json": "json",
    "uuid": "uuid",
    "number": r"(tiny|small|medium|big)?int|decimal",
    "real": "float",
    "double": "double",
    "date": "date(time)?|timestamp",
    "year": "year",
    "time": "time",
    "enum": "enum",
    "set": "set",
    "network": "inet[46]",
    "bytes": r"\w*(blob|binary)",
    "bit field": "bit",
    "geometry": "geometry|point",
}
_LABEL = re.compile(r"'((?:[^']|'')*+)'")
_ESCAPED = re.compile(r"'(')|\\(\\)")


def value_type(name: str, declared: str) -> ValueType:
    """`declared` is the type in full, such as `enum('a','b')`."""
    if declared.startswith("tinyint(1)"):
        return ValueType("boolean")
    sort: ValueSort = next((sort for sort, pattern in _SORTS.items() if re.fullmatch(pattern, name)), "unknown")
    return ValueType(sort, tuple(_ESCAPED.sub(r"\1\2", label) for label in _LABEL.findall(declared)))
