"""The words of refusals, the parameters that a statement is allowed with, and the grammar's limits."""

import pytest

from protocols.mysql.cells import ResultSetCodec
from protocols.mysql.wire import counted

REFUSALS = {
    "select 1 from people where label like 'A%'": "WHERE depends on customers.name (masked as name), through LIKE.",
    "select 1 from customers where email rlike 'a'": "RLIKE could fail for some values of customers.email",
    "select 1 from customers where left(name, 1) != 'a'": "through left() and !=.",
    "select 1 from customers order by length(name)": "ORDER BY compares a value that is computed from customers.name",
}


def test_a_refusal_names_the_column_and_the_operation(session):
    for sql, words in REFUSALS.items():
        assert words in session.describe(sql).action.leak


def test_a_backslash_escapes_no_wildcard_in_a_mode_without_escapes(session):
    sql = r"select id from customers where email like 'a\%'"
    session.run(sql)
    session.run("set sql_mode = 'NO_BACKSLASH_ESCAPES'")
    assert session.describe(sql).action.leak


def test_an_unsigned_parameter_is_not_added_to_a_signed_value(session):
    session.fields = type(session.fields)(masked=(("orders.total", "money"),))
    analysis = session.describe("select total + ? from orders")
    for sign in (0, 0x80):
        command = b"\0\1\0\0\0" + b"\0\1" + bytes((1, sign, 5))
        assert bool(analysis.bound([b"5"], [command]).leak) == bool(sign)


def test_a_stored_text_stays_not_null(session):
    names = b"".join(map(counted, (b"def", b"", b"", b"", b"name", b"")))
    definition = names + b"\x0c\x2d\0" + b"\xa0\0\0\0" + b"\xfd" + b"\1\0" + b"\0\0\0"
    for item, flags in (("name", 1), ("upper(name)", 0)):
        codec = ResultSetCodec(
            [definition], session.describe(f"select {item} from customers"), session.fields, binary=False
        )
        assert codec.definitions[0][-5] == flags


@pytest.mark.slow
def test_a_flat_case_is_followed(session):
    assert session.describe(f"select case {'when id = 1 then 2 ' * 16_000} end from orders").action.understood
