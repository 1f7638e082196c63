"""A statement that has been run many times gets a quicker check of the catalogue, which must miss nothing."""

import psycopg
import pytest

from tests.harness.samples import NAME

pytestmark = pytest.mark.sample(4)

SETUP = """
create schema {s}; set search_path = {s};
create table customers (id int, name text, note varchar); insert into customers values (1, '{name}', 'plain');
create table other (id int, note varchar); insert into other values (1, 'plain');
create view top as select id, note::text from customers;
create view over as table top;
create function peek(varchar) returns text return (select name from customers);
create function peek(varchar, varchar) returns bool return (select name > 'A' from customers);
"""
CHANGES = {
    "view": (
        "select note from over where id = 1",
        "create or replace view top as select id, name as note from customers",
    ),
    "column": (
        "select note from customers where id = 1",
        "alter table customers drop note cascade, add note varchar generated always as (name) stored",
    ),
    "name": (
        "select note from other where id = 1",
        "create view {s}_first.other as select id, name::varchar as note from customers",
    ),
    "function": (
        "select lower(note) from other where id = 1",
        "create function lower(varchar) returns text return peek($1)",
    ),
    "operator": (
        "select note from other where note = note",
        "create operator = (leftarg = varchar, rightarg = varchar, function = peek)",
    ),
}


def answer(connection, sql, prepare):
    try:
        return connection.execute(sql, prepare=prepare).fetchone()[0]
    except psycopg.errors.InsufficientPrivilege:
        return "refused"


@pytest.fixture
def ana(connect, shop, mark):
    shop.run(f"create schema {mark}_first; {SETUP.format(s=mark, name=NAME)}", "app")
    connection = connect("ana", "shop")
    connection.execute(f"set search_path = {mark}_first, {mark}")
    return connection


@pytest.mark.parametrize("way", ["simple", "prepared", "in a transaction"])
@pytest.mark.parametrize("change", CHANGES)
def test_another_session_s_change_is_seen_at_once(ana, shop, mark, change, way):
    sql, ddl = CHANGES[change]
    assert {answer(ana, sql, way == "prepared") for _ in range(8)} == {"plain"}
    if way == "in a transaction":
        ana.execute("begin")
    shop.run(f"set search_path = {mark}; {ddl.format(s=mark)}", "app")
    assert answer(ana, sql, way == "prepared") == ("refused" if change == "operator" else "***")


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_nothing_is_trusted_that_was_learnt_in_the_transaction_of_the_change(ana, shop, mark, isolation):
    sql, ddl = CHANGES["operator"]
    for _ in range(8 * (isolation == "repeatable read")):
        answer(ana, sql, False)
    ana.execute(f"begin isolation level {isolation}")
    assert {answer(ana, sql, False) for _ in range(8)} == {"plain"}
    shop.run(f"set search_path = {mark}; {ddl}", "app")
    if isolation == "repeatable read":
        # The snapshot hides the operator, until the transaction ends. The first new one has not met it either.
        answer(ana, sql, False)
        ana.execute("commit; begin isolation level repeatable read; select 1")
    else:
        # A new lock makes the server catch up.
        ana.execute("select 1 from over")
    assert answer(ana, sql, False) == "refused"


def test_nothing_is_trusted_that_was_learnt_under_a_borrowed_snapshot(ana, shop, mark):
    sql, ddl = CHANGES["operator"]
    assert {answer(ana, sql, False) for _ in range(8)} == {"plain"}
    with shop.connect() as lender:
        lender.execute("begin isolation level repeatable read")
        [(snapshot,)] = lender.execute("select pg_export_snapshot()")
        shop.run(f"set search_path = {mark}; {ddl}", "app")
        for _ in range(2):
            ana.execute("begin isolation level repeatable read")
            ana.execute(f"set transaction snapshot '{snapshot}'")
            answer(ana, sql, False)
            ana.execute("commit")
    assert answer(ana, sql, False) == "refused"


def test_the_quick_check_is_the_one_that_runs(ana):
    for _ in range(20):
        answer(ana, CHANGES["view"][0], False)
    counts = ana.execute(
        "select statement ~ 'since', generic_plans + custom_plans from pg_prepared_statements"
    ).fetchall()
    assert max(runs for quick, runs in counts if quick) > 15 > max(runs for quick, runs in counts if not quick)
