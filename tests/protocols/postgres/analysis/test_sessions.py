"""What is remembered between statements, and when it stops being true."""

from dataclasses import replace

import psycopg
import pytest

from protocols.postgres.describe import Describer
from protocols.sql.stored import ANYTHING


@pytest.fixture
def view(shop):
    """Shows `city` as `x` until it is called, and `name` afterwards."""
    shop.run("create view shifty as select city as x from customers; create view over as table shifty", "app")
    yield lambda: shop.run("set lock_timeout = 50; create or replace view shifty as select name as x from customers")
    shop.run("drop view shifty cascade")


def test_other_constants_cost_only_the_check(session):
    session.describe("select label from people where id = 1")
    session.asked.clear()
    session.describe("select label from people where id = 2")
    assert len(session.asked) == 1


def test_a_view_that_is_replaced_is_read_again(session, view):
    assert session.masks("select x from over") == "-"
    session.run("prepare p as select x from over")
    view()
    assert session.masks("execute p") == "name"
    assert session.masks("select x from over") == "name"


@pytest.mark.parametrize("known", [True, False])
def test_an_old_snapshot_does_not_hide_a_replaced_view(session, view, known):
    if known:
        session.describe("select x from over")
    with session.connection.transaction():
        session.connection.execute("set transaction isolation level repeatable read; select 1")
        view()
        assert "changed by another session" in session.describe("select x from over").action.doubt
    assert session.masks("select x from over") == "name"


def test_an_old_snapshot_does_not_hide_a_new_function(session, shop):
    with session.connection.transaction():
        session.connection.execute("set transaction isolation level repeatable read; select 1")
        assert session.masks("select md5('a')") == "-"
        shop.run("create function md5(int) returns text return peek($1)")
        doubt = session.describe("select md5(1)").action.doubt
    shop.run("drop function md5(int)")
    assert "changed by another session" in doubt


def test_a_change_that_was_rolled_back_is_no_change(session, view, shop):
    shop.run("begin; create or replace view shifty as select name as x from customers; rollback")
    assert session.masks("select x from over") == "-"


def test_views_are_held_from_the_check_until_copy_runs(session, view):
    with session.connection.transaction():
        session.describe("copy (table over) to stdout")
        session.describe("copy (table over) to stdout")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            view()


def test_names_follow_the_search_path(session):
    assert session.masks("select note from orders") == "-"
    assert session.masks("select lower(email) from leads") == "~email"
    session.connection.execute("set search_path = other, public")
    assert session.masks("select note from orders") == "memo"
    assert "other.lower" in session.describe("select lower(email) from leads").action.doubt
    assert session.masks("select memo, id from notes") == "memo -"


def test_a_view_calls_only_what_it_was_bound_to(session):
    session.run("create temp view small as select lower(email) from leads")
    session.connection.execute("set search_path = other, public")
    session.connection.execute("create temp view shady as select lower(city::varchar) from customers")
    assert session.masks("table small") == "~email"
    assert "other.lower" in session.describe("table shady").action.doubt


def test_a_type_named_text_cannot_disguise_a_key(session):
    sql = "select profile ->> 'ssn!'::text from customers"
    assert session.masks(sql) == "-"
    session.run("create domain pg_temp.text as varchar(3)")
    assert session.masks(sql) == "~address+id"


def test_a_temporary_view_is_followed(session):
    session.run("create temp view mine (a, b) as select id, upper(name) from customers")
    assert session.masks("table mine") == "- ~name"


def test_a_prepared_statement_does_not_keep_a_table_that_is_hidden_later(session):
    session.run("create temp table first ()")
    session.run("prepare p as select count(name) from customers")
    session.run("execute p")
    session.run("create temp view customers as select 'x' as name from generate_series(1, 7)")
    session.describe("execute p")
    assert session.connection.execute("execute p").fetchall() == [(7,)]


def test_nor_one_that_was_in_view_only_until_a_rollback(session):
    session.run("create temp view customers as select 'x' as name from generate_series(1, 7)")
    session.describe("select count(name) from customers")
    with session.connection.transaction(force_rollback=True):
        session.run("discard temp")
        session.run("prepare p as select count(name) from customers")
    session.describe("execute p")
    assert session.connection.execute("execute p").fetchall() == [(7,)]


def test_look_ups_ignore_the_users_own_operators(session):
    with session.connection.transaction(force_rollback=True):
        session.connection.execute("""
            create function never(oid, oid) returns bool language plpgsql
                as $$begin execute 'select'; return false; end$$;
            create operator = (leftarg = oid, rightarg = oid, function = never);
            create function to_regclass(text) returns regclass return null::regclass;
            create temp table pg_attribute ();
            set local search_path = public, pg_catalog""")
        assert session.masks("select * from leads") == "email -"
        assert not session.describe("select * from nested").action.understood
        assert "public.never" in session.describe("select 1 from orders where id = 1").action.doubt


def test_an_operator_for_an_own_type_does_not_spoil_catalogue_queries(session):
    with session.connection.transaction(force_rollback=True):
        session.connection.execute("""
            create function same(orders, text) returns bool language plpgsql
                as $$begin execute 'select'; return true; end$$;
            create operator = (leftarg = orders, rightarg = text, function = same)""")
        assert session.masks("select relname from pg_class where relkind = 'r'") == "-"
        assert "public.same" in session.describe("select o = 'x'::text from orders o").action.doubt


def test_cursors_and_prepared_statements_keep_their_masks(session):
    session.run("declare c cursor with hold for select id, name from customers")
    assert session.masks("fetch 2 from c") == "- name"
    session.run("prepare p (text, int) as select name from customers where email = $1 and id = $2 and city <> 'x'")
    assert session.masks("execute p ('a', 1)") == "name"
    assert session.describe("execute p ('a', 1)").action.text == "execute p ('***', 1)"
    assert session.describe("create table t as execute p ('a', 1)").action.leak
    assert "public.peek" in session.describe("execute p (peek(1), 1)").action.doubt
    planned = session.describe("explain execute p ('a', nextval('customers_id_seq'))").action
    assert {pair.verb for pair in planned.pairs} == {"select", "update"}
    session.run("discard all")
    assert not session.describe("fetch c").action.understood
    assert not session.describe("execute p ('a', 1)").action.understood


def test_a_cursor_does_not_outlive_its_masks(session):
    session.run("declare c cursor with hold for select city from customers")
    session.fields = replace(session.fields, masked=(("customers.city", "address"),))
    assert "policy has changed" in session.describe("fetch c").action.doubt


def test_a_missing_table_is_left_to_the_server_until_it_exists(session):
    assert session.describe("select * from later").action.understood
    session.connection.execute("create temp view later as select name from customers")
    assert session.masks("select * from later") == "name"


def test_a_catalogue_that_never_settles_is_not_trusted(session):
    async def ask(sql):
        return [["relation", "1", stamp, None] for stamp in ("before", "after")]

    session.describer = Describer(ask)
    analysis = session.guess("select name from customers")
    assert (analysis.action.doubt, analysis.columns, analysis.sensitive) == ("the catalogue keeps changing", None, True)
    assert ANYTHING in analysis.stored


def test_a_cursor_on_a_table_that_did_not_exist_yet_has_unknown_columns(session):
    session.describer.ran(session.guess("declare early cursor for select name from not_there_yet"))
    fetched = session.guess("fetch early")
    assert (fetched.columns, fetched.sensitive) == (None, True)
