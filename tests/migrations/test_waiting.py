"""A MySQL statement that has been judged and waits for a lock, while another session gives its names new meanings."""

from contextlib import suppress

import pytest

from tests.harness.waiting import until
from tests.migrations.support import ERRORS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("server", ["mariadb", pytest.param("mysql84", marks=pytest.mark.heavy)], indirect=True),
]
SCHEMA = """
create table users (note int, pay int); insert into users values (2, 5200);
create table spare (note int, pay int); insert into spare values (2, 3);
create table copies (n int); insert into copies values (1);
create view notes as select note from users;
"""
BLOCKED = "select 1 from information_schema.processlist where state like 'Waiting for table%' and time > 1"
COLUMNS = ["alter table users change note gone int, change pay note int"]
TABLES = ["rename table spare to gone", "rename table users to spare"]
VIEW = ["create or replace view notes as select pay as note from users"]


@pytest.fixture
def site(open_site):
    return open_site({"users.pay": "salary"}, SCHEMA)


@pytest.fixture
def meanwhile(site, background):
    def run(waits, changes):
        """Returns what the waiting statement gave, and the error of each change that was refused."""
        locker, waiter, admin, refusals = site.session(), site.session(), site.session(), []

        def wait():
            try:
                return waiter(waits), waiter("select @kept")
            except ERRORS as error:
                return error

        locker("lock tables copies write")
        answer = background(wait)
        until(lambda: site.database.run(f"{BLOCKED} and db = '{site.database.name}'"), "the statement to wait")
        try:
            for change in changes:
                admin(change)
        except ERRORS as error:
            refusals.append(str(error))
        locker("unlock tables")
        return answer.result(), refusals

    return run


@pytest.mark.parametrize(
    ("waits", "changes"),
    [
        ("insert into copies select note from users", COLUMNS),
        ("insert into copies select note from notes", VIEW),
        ("select pay into @kept from copies, spare", TABLES),
        ("select pay from copies, spare", TABLES),
        ("insert into copies select note from users", ["alter table users drop pay"]),
    ],
)
def test_a_name_keeps_its_meaning_until_a_statement_has_ended(site, meanwhile, waits, changes):
    answer, refusals = meanwhile(waits, changes)
    assert "5200" not in str([answer, site.direct("select * from copies")])
    assert not isinstance(answer, ERRORS) and "another statement is using" in refusals[0]
    for change in changes:
        site.session()(change)


def test_a_statement_that_comes_during_a_rename_is_judged_after_it(site, background):
    holder, reader = site.session(), site.session()
    holder("begin")
    holder("select note from users")
    renamed = background(site.session(), COLUMNS[0])
    until(lambda: site.database.run(f"{BLOCKED} and db = '{site.database.name}'"), "the rename to wait")
    answer = background(reader, "select note from users")
    with pytest.raises(ERRORS, match="is being redefined"):
        holder("select note from users")
    holder("rollback")
    assert (renamed.result(), answer.result()) == (None, [(None,)])


def test_temporary_tables_of_one_name_do_not_wait_for_each_other(site, background):
    one, other = site.session(), site.session()
    one("create temporary table work as select 1 as n")
    sleeping = background(one, "select sleep(4) from work")
    until(lambda: site.database.run("select 1 from information_schema.processlist where state = 'User sleep'"), "sleep")
    for sql in ("drop temporary table if exists work", "create temporary table work (n int)", "drop table work"):
        other(sql)
    assert not sleeping.done() and sleeping.result() == [(0,)]


def test_a_write_that_failed_holds_no_name(site):
    ask = site.session()
    with suppress(*ERRORS):
        ask("insert into copies select note, note from notes")
    site.session()(VIEW[0])
    assert ask("select note from notes") == [(None,)]
