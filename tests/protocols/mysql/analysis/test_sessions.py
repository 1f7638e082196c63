"""What one statement changes for those after it."""

import pytest

from tests.protocols.mysql.analysis.support import FIELDS


def test_modes_change_how_it_reads(session):
    assert session.masks('select "name" from customers') == "-"
    prepared = session.describer.first("select 1")[0], session.describer.context()
    session.run("set sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'")
    again = session.describer.describe(prepared[0], FIELDS, requires_analysis=True, masked=True, context=prepared[1])
    assert "sql_mode has changed" in session.runner.run(again).action.doubt
    assert session.masks("select \"name\", '\\', email -- '\nfrom customers") == "name - email"


@pytest.mark.parametrize("last", ["do 1", "set names binary"])
def test_only_ascii_names_are_read_in_latin1(session, last):
    """The server takes the bytes of these two for one name."""
    sql = "select (select Ú from (select name Ê from customers) a) from (select 1 Ú) b"
    key = """select json_extract(profile, '$."mãe"') from customers"""
    assert session.masks(sql) == session.masks(key) == "-"
    session.run("set names latin1")
    session.run(last)
    assert "not ASCII" in session.describe(sql).action.doubt
    assert session.describe(key).action.leak or session.describe(key).columns[0].kinds


def test_warnings_are_closed_until_they_are_replaced(session):
    session.run("show warnings")
    session.run("select name + 0 from customers")
    session.run("with unused as (select id from orders) select 1")
    assert session.describe("show warnings").action.leak and session.describe("select @@warning_count").action.leak
    session.run("select id from orders")
    session.run("show warnings")
    assert session.cursor.rowcount == 0


def test_the_count_of_warnings_is_not_among_the_variables(session):
    session.run("select name + 0 from customers")
    shown = "show variables like 'warning_count'"
    assert session.describe(shown).action.leak or session.rows(shown) == (("warning_count", "0"),)


def test_a_changed_view_is_noticed(session):
    session.run("create view changing as select city from customers")
    analysis = session.describe("select * from changing")
    assert session.runner.run(analysis.catalogue.unchanged())
    session.run("alter view changing as select name as city from customers")
    assert not session.runner.run(analysis.catalogue.unchanged())
