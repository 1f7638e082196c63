"""PostgreSQL's types, as stand-ins know them."""

from collections.abc import Mapping, Sequence

from protocols.contract import ValueSort, ValueType

_NAMES: Mapping[ValueSort, str] = {
    "json": "json jsonb",
    "uuid": "uuid",
    "number": "int2 int4 int8 numeric",
    "real": "float4",
    "double": "float8",
    "money": "money",
    "date": "date timestamp timestamptz",
    "time": "time timetz",
    "parts": "interval point lseg path polygon circle",
    "boolean": "bool",
    "network": "inet cidr",
    "hexadecimal": "macaddr macaddr8",
    "bit string": "bit varbit",
    "bytea": "bytea",
    "lexemes": "tsvector",
    "markup": "xml",
    "range": "int4range int8range numrange daterange tsrange tstzrange",
}
_SORTS = {name: sort for sort, names in _NAMES.items() for name in names.split()}
# By pg_type's typcategory.
_CATEGORIES: Mapping[str, ValueSort] = {"S": "text", "E": "enum", "C": "unknown"}


def value_type(name: str, category: str, is_array: bool, labels: Sequence[str]) -> ValueType:
    return ValueType(_CATEGORIES.get(category) or _SORTS.get(name, "unknown"), tuple(labels), is_array)
