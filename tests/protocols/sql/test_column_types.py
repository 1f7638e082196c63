import pytest

from protocols.sql.column_types import RECODED, change

CHANGES = {
    "keeps": [
        ("varchar(11)", "varchar(14)"),
        ("int(11)", "int"),
        ("int4", "numeric(12,2)"),
        ("int(10) unsigned", "bigint"),
        ("date", "timestamp with time zone"),
        ("date", "varchar"),
        ("enum('a','b')", "enum('a','b','c')"),
        ("varchar(9)[]", "varchar[]"),
    ],
    "checks": [
        ("varchar(254)", "varchar(30)"),
        ("int8", "int4"),
        ("int(11)", "int unsigned"),
        ("varchar", "uuid"),
        ("varchar(9)", "varchar(9)" + RECODED),
    ],
    "probes": [
        ("varchar(254)", "varchar(29)"),
        ("int4", "int2"),
        ("int4", "varchar(5)"),
        ("varchar", "numeric(4)"),
        ("enum('a','b')", "enum('a')"),
    ],
    "loses": [
        ("decimal(10,2)", "decimal(20,1)"),
        ("numeric", "numeric(30,10)"),
        ("datetime(6)", "datetime"),
        ("timestamp without time zone", "date"),
        ("int8", "float8"),
        ("double", "float"),
    ],
}


@pytest.mark.parametrize("expected", CHANGES)
def test_what_a_change_of_type_does_to_values(expected):
    assert {pair: change(*pair) for pair in CHANGES[expected]} == dict.fromkeys(CHANGES[expected], expected)
