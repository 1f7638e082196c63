"""Which columns are masked, and the ways round a mask."""

from tests.protocols.mysql.analysis.statements import LEAKS, MASKS


def test_columns_are_followed(session):
    assert {sql: session.masks(sql) for sql in MASKS} == MASKS


def test_ways_round_a_mask_are_refused(session):
    assert [sql for sql in LEAKS.strip().splitlines() if not session.describe(sql).action.leak] == []


def test_a_view_s_name_with_a_database_may_pass_over_a_derived_table(session):
    inner = f"select {session.name}.customers.name from (select 'x' name) customers"
    session.rows(f"create view passing as select ({inner}) v from customers")
    [(value,)] = session.rows("select v from passing")
    assert value == "x" or "name" in session.masks("select v from passing")


def test_a_table_s_checksum_is_masked(session):
    columns = session.run("show table status like 'customers'").columns
    assert [named[0] for named, each in zip(session.cursor.description, columns, strict=True) if each.kinds] == [
        "Checksum"
    ]
    assert "checksum is computed" in session.describe("show table status where Checksum > 5").action.leak


def test_a_database_s_name_does_not_skip_an_alias(session):
    """MariaDB would take it for the outer table's column."""
    column = f"{session.name}.customers.name"
    assert session.masks(f"select {column} from customers") == "name"
    assert session.describe(f"select (select {column} from (select 1 name) customers) from customers").action.doubt
