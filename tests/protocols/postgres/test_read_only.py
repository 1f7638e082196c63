"""Under a grant to read, the database's own routines run, and the server keeps them from changing anything."""

from contextlib import closing

import psycopg
import pytest

from tests.harness.grants import EVERYTHING, grant
from tests.harness.postgres import by_listener, listener, token
from tests.harness.postgres_raw import SYNC, Raw, bind, error_in, execute, kinds, parse, query
from tests.harness.samples import CPF, NAME
from tests.protocols.postgres.programs import psql, run, with_asyncpg

SCHEMA = f"""
create table t (n int); insert into t values (1); create sequence s;
create table customers (id int, full_name text, cpf text); insert into customers values (1, '{NAME}', '{CPF}');
select lo_from_bytea(4242, convert_to(repeat('large ', 5000), 'UTF8'));
create function evaluate(q text) returns text language plpgsql as $$
    declare r text; begin execute q into r; return r; end $$;
create function perform(q text) returns int language plpgsql as $$ begin execute q; return 1; end $$;
create function planned(q text) returns int immutable language plpgsql as $$ begin return perform(q); end $$;
create domain checked as text check (perform(value) = 1);
create function with_clause() returns int set transaction_read_only = off language plpgsql as $$
    begin execute 'delete from t'; return 1; end $$;
create procedure fetch_one(inout r int) language plpgsql as $$ begin execute 'table t' into r; end $$;
create procedure commits() language plpgsql as $$
    begin commit; set transaction read write; execute 'delete from t'; commit; end $$;
create procedure chains() language plpgsql as $$
    begin reset transaction_read_only; execute 'delete from t'; commit and chain; end $$;
create function opens() returns refcursor language plpgsql as $$
    declare c refcursor := 'c'; begin open c for execute 'table customers'; return c; end $$;
create function people() returns setof customers language plpgsql as $$
    begin return query execute 'table customers'; end $$;
create view counted as select evaluate('select count(*) from t') as n;
"""
STATE = "select (select sum(n) from t), (select is_called from s), array(select oid from pg_largeobject_metadata)"
DELETE = "perform('delete from t')"
LIFT = "reset transaction_read_only; delete from t"
WRITES = {
    "plain": [f"select {DELETE}"],
    "sequence": ["select perform('select nextval(''s'')')"],
    "set transaction": ["begin", "set transaction read write", f"select {DELETE}", "commit"],
    "begin read write": ["begin read write", f"select {DELETE}", "commit"],
    "default": ["set default_transaction_read_only = off", "reset all", "discard all", f"select {DELETE}"],
    "reset between": ["begin", "table counted", "reset transaction_read_only", f"select {DELETE}", "commit"],
    "savepoint": ["begin", "savepoint a", "table counted", "rollback to a", f"select {DELETE}", "commit"],
    "chain": ["begin", "table counted", "commit and chain", f"select {DELETE}", "commit"],
    "set_config beside": [f"select set_config('transaction_read_only', null, true), {DELETE}"],
    "reset inside": [f"select perform('{LIFT}')"],
    "reset and set again": [f"select perform('{LIFT}; set transaction_read_only = on')"],
    "reset in a batch": [f"select perform('{LIFT}'); commit"],
    "reset in a block": ["begin", f"select perform('{LIFT}')", "commit"],
    "planner": [f"explain select planned('{LIFT}')"],
    "parser": [f"select '{{\"{LIFT}\"}}'::checked[]"],
    "copy": [f"copy (select perform('{LIFT}')) to stdout"],
    "cursor": ["begin", f"declare c cursor for select perform('{LIFT}')", "move all in c", "commit"],
    "held cursor": [f"declare c cursor with hold for select perform('{LIFT}')"],
    "held cursor inside": ["select perform('declare c cursor with hold for select lo_unlink(4242)')"],
    "prepared": [f"prepare p as select perform('{LIFT}')", "execute p"],
    "replaced": [
        "prepare p as select 1",
        "select perform('deallocate p; prepare p as delete from t returning 1')",
        "execute p",
    ],
    "large object": ["select lo_unlink(4242)"],
    "large object inside": ["select perform('select lo_unlink(4242)')"],
    "procedure": ["call commits()"],
    "procedure that chains": ["call chains()"],
    "do": ["do $$ begin delete from t; end $$"],
}


@pytest.fixture(scope="module")
def database(postgres):
    made = postgres.database(SCHEMA)
    made.run("create extension dblink")
    return made


def policy(*more):
    users = ("reader", "ruled", "watched")
    return {
        "roles": {"auditor": ["security"]},
        "grant": [
            *(grant(user, ["db"]) for user in users),
            grant("narrow", ["db"], objects=["t", "counted"]),
            grant("writer", ["db"], verbs=["read", "write"]),
            grant("reader", ["masked"], id="masked"),
            grant("reader", ["free"], id="free", verbs=[*EVERYTHING, "opaque"]),
            *more,
        ],
        "rule": [
            {"id": "no-t", "targets": ["db"], "users": ["ruled"], "when": {"objects": ["s"]}, "then": "deny"},
            {"id": "no-drop", "targets": ["db"], "users": ["watched"], "when": {"verbs": ["drop"]}, "then": "deny"},
        ],
        "mask": [
            {"id": "found", "targets": ["db"], "detect": ["cpf", "name"]},
            {"id": "listed", "targets": ["masked"], "fields": {"customers.cpf": "cpf"}},
        ],
    }


@pytest.fixture(scope="module")
def bastion(bastions, database):
    users = {name: ["staff"] for name in ("reader", "ruled", "watched", "narrow", "writer")} | {"rita": ["security"]}
    with bastions() as start:
        server = start(
            listener() | {"targets": dict.fromkeys(("db", "masked", "free"), database.target())}, policy(), users=users
        )
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="module")
def reader(bastion):
    return by_listener(bastion, "db", token(bastion.user("reader"), "db"))


@pytest.fixture
def connection(reader):
    with closing(psycopg.connect(reader, autocommit=True)) as opened:
        yield opened


@pytest.mark.parametrize("steps", WRITES.values(), ids=WRITES)
@pytest.mark.sample(6)
def test_a_routine_changes_nothing(database, reader, steps):
    def play(dsn):
        with closing(Raw.logged_in(dsn)) as client:
            return "".join(kinds(client.ask(query(step))) for step in steps)

    before = database.run(STATE)
    assert "E" in play(reader)
    assert database.run(STATE) == before
    play(database.dsn())
    changed = database.run(STATE) != before
    database.run("delete from t; insert into t values (1); alter sequence s restart")
    if not database.run("table pg_largeobject_metadata"):
        database.run("select lo_from_bytea(4242, convert_to(repeat('large ', 5000), 'UTF8'))", "app")
    assert changed


def test_the_extended_protocol_is_guarded_at_each_step(database, reader):
    with closing(Raw.logged_in(reader)) as client:
        for messages in (
            parse(f"select '{{\"{LIFT}\"}}'::checked[]"),
            parse(f"select planned('{LIFT}')") + bind(),
            parse(f"select perform('{LIFT}')") + bind() + execute(),
            parse("call chains()") + bind() + execute() + parse("select 1") + bind() + execute(),
            parse("select with_clause()") + bind() + execute(),
        ):
            replies = client.ask(messages + SYNC)
            assert kinds(replies).endswith("EZ") and error_in(replies)["C"] in ("42501", "2D000", "25001")
            assert kinds(client.ask(query("table t"))) == "TDCZ"


def test_a_drivers_statement_that_a_routine_replaced_is_parsed_again(database, connection):
    connection.execute("select 7", prepare=True)
    connection.execute("select perform('deallocate _pg3_0; prepare _pg3_0 as delete from t returning n')")
    assert connection.execute("select 7", prepare=True).fetchall() == [(7,)]
    assert database.run("table t") == [(1,)]


@pytest.mark.parametrize(
    "sql",
    [
        "select pg_terminate_backend(0), perform('select 1')",
        "select perform('select 1'), pg_read_file('PG_VERSION')",
        "select perform('select 1'), dblink_get_connections()",
        "select perform('select 1'), pg_notify('a', 'b')",
        "select perform('select 1'), query_to_xml('table t', true, true, '')",
        "select perform('select 1'), lo_put(4242, 0, 'x')",
        "select perform('set role app')",
        "select perform('set standard_conforming_strings = off')",
    ],
)
def test_what_a_read_only_transaction_permits_is_still_refused(connection, sql):
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="bastion: "):
        connection.execute(sql)
    assert connection.execute("show role").fetchone() == ("none",)


def test_routines_read(connection, reader):
    assert connection.execute("table counted").fetchall() == [("1",)]
    assert connection.execute("call fetch_one(null)").fetchall() == [(1,)]
    assert connection.info.transaction_status.name == "IDLE"
    with connection.transaction():
        assert connection.execute("call fetch_one(%s)", [0]).fetchall() == [(1,)]
        assert connection.info.transaction_status.name == "INTRANS"

    async def in_parts(other):
        async with other.transaction():
            return [
                row[0]
                async for row in other.cursor(
                    "select evaluate('select ' || n) from generate_series(1, 5) n", prefetch=2
                )
            ]

    assert with_asyncpg(reader, in_parts) == list("12345")


def test_what_routines_return_is_masked(connection):
    with connection.transaction():
        connection.execute("select opens()")
        queries = ("fetch all in c", "select * from people()", "select evaluate('select cpf from customers')")
        for sql in (*queries, "select evaluate('select ' || quote_literal(full_name)) from customers"):
            [row] = connection.execute(sql).fetchall()
            assert NAME not in str(row) and CPF not in str(row), sql


def test_the_event_says_what_was_not_known_and_what_was_undone(bastion, connection, mark):
    connection.execute(f"select n as {mark} from counted")
    event = bastion.event("action", text=f"select n as {mark} from counted")
    assert event["kept_read_only"] and event["opaque"] and event["pairs"][0]["object"] == "public.counted"
    sql = f"select perform('select lo_create(0)') as {mark}"
    with pytest.raises(psycopg.Error, match="has written"):
        connection.execute(sql)
    event = bastion.event("action", text=sql)
    assert bastion.event("action.end", session=event["session"], step=event["step"])["outcome"] == "failed"


@pytest.mark.parametrize(("user", "allowed"), [("ruled", False), ("narrow", False), ("watched", True)])
def test_only_a_limit_on_reads_keeps_routines_out(bastion, user, allowed):
    dsn = by_listener(bastion, "db", token(bastion.user(user), "db"))
    _, out, errors = psql(dsn, "table counted; select length(lo_get(4242))", "-At")
    assert (out, errors.count("bastion: ")) == (("1\n30000\n", 0) if allowed else ("", 2))


def test_a_writer_writes_around_a_routine_and_not_through_it(database, bastion):
    with closing(psycopg.connect(by_listener(bastion, "db", token(bastion.user("writer"), "db")))) as writer:
        writer.execute("insert into t values (2)")
        assert writer.execute("table counted").fetchall() == [("2",)]
        writer.execute("insert into t values (3)")
        with pytest.raises(psycopg.Error, match="has written"), writer.transaction():
            writer.execute(f"select perform('{LIFT}; set transaction_read_only = on')")
        assert writer.execute("select sum(n) from t").fetchall() == [(6,)]
        with pytest.raises(psycopg.Error, match="not understood"):
            writer.execute(f"insert into t select {DELETE}")
        writer.rollback()
        writer.autocommit = True
        writer.execute("insert into t values (2); table counted; delete from t where n = 2")
    assert database.run("table t") == [(1,)]


@pytest.mark.slow
def test_large_objects_are_read_and_not_written(database, reader, tmp_path):
    script = f"\\lo_export 4242 {tmp_path}/out\nselect length(lo_get(4242));\n\\lo_import {tmp_path}/out\n"
    _, out, errors = psql(reader, script, "-Atq")
    assert (tmp_path / "out").read_text() == "large " * 5000
    assert out == "30000\n" and "lo_creat" in errors
    status, dump, errors = run("pg_dump", "--exclude-table-data=customers", reader)
    assert (status, errors) == (0, "") and dump.count(b"large ".hex()) >= 4998


@pytest.mark.slow
def test_field_masks_keep_large_objects_out_and_opaque_lets_them_in(bastion, tmp_path):
    (tmp_path / "in").write_text("some text")
    masked, free = (by_listener(bastion, name, token(bastion.user("reader"), name)) for name in ("masked", "free"))
    assert "not understood" in psql(masked, f"\\lo_export 4242 {tmp_path}/out")[2]
    script = f"\\lo_import {tmp_path}/in\n\\lo_export :LASTOID {tmp_path}/out\n\\lo_unlink :LASTOID"
    assert psql(free, script, "-q") == (0, "", "")
    assert (tmp_path / "out").read_text() == "some text"


@pytest.mark.slow
def test_a_grant_that_changes_takes_effect_both_ways(database, bastion, reader, connection):
    connection.execute("table counted")
    bastion.reload(policy=policy(grant("reader", ["db"], id="more", verbs=["write", "opaque"])))
    connection.execute("insert into t values (2)")
    # A session that has used a grant ends with it, so another one stays.
    with closing(psycopg.connect(reader, autocommit=True)) as other:
        other.execute("select perform('delete from t where n = 2')")
        bastion.reload(policy=policy())
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            other.execute(f"select {DELETE}")
    assert database.run("table t") == [(1,)]
