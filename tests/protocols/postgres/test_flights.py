"""A repeated statement goes in one flight with its check. When the check fails, the client sees nothing of that."""

import asyncio
import threading
from collections import Counter

import asyncpg
import psycopg
import pytest

from protocols.postgres.analysis.lookups import OUTDATED
from tests.harness.grants import EVERYTHING, grant
from tests.harness.postgres import by_listener, listener, token
from tests.harness.postgres_raw import (
    SYNC,
    bind,
    cells,
    describe,
    error_in,
    execute,
    extended,
    fields,
    kinds,
    message,
    parse,
    query,
)
from tests.harness.samples import NAME
from tests.protocols.postgres.programs import jdbc

# After so many runs, a statement goes in one flight.
RUNS = 7
WAYS = {
    "simple": lambda sql, value: query(sql.replace("$1", value)),
    "unnamed": lambda sql, value: parse(sql) + bind(value.encode()) + describe("P") + execute() + SYNC,
    "prepared": lambda sql, value: bind(value.encode(), statement=sql[:6]) + execute() + SYNC,
}
READ = "select note from customers where id = $1"
WRITE = "insert into visits values ($1) returning n"


def rows(replies):
    return [cells(body) for kind, body in replies if kind == "D"]


@pytest.fixture
def schema(shop, mark):
    shop.run(
        f"""create schema {mark}; set search_path = {mark};
        create table customers (id int, name text, note text); create table visits (n int unique);
        insert into customers values (1, '{NAME}', 'plain'), (2, 'B', 'two'), (2, 'C', 'three');
        create view shown as select id, note from customers""",
        "app",
    )
    return mark


@pytest.fixture
def failures(shop):
    """How many checks the server has failed since the test began."""
    before = shop.server.log.count(f'"{OUTDATED}"')
    return lambda: shop.server.log.count(f'"{OUTDATED}"') - before


@pytest.fixture
def opened(raw, schema):
    def open_one(dsn):
        client = raw(dsn)
        client.ask(query(f"set search_path = {schema}"))
        assert kinds(client.ask(parse(READ, READ[:6]) + parse(WRITE, WRITE[:6]) + SYNC)) == "11Z"
        return client

    return open_one


@pytest.fixture
def client(opened, dsn_of):
    return opened(dsn_of("ana", "shop"))


def repeat(client, way, sql=READ):
    for number in range(RUNS):
        assert "E" not in kinds(client.ask(WAYS[way](sql, str(100 + number))))


@pytest.mark.sample(2)
@pytest.mark.parametrize("block", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_failed_check_is_not_seen(opened, dsn_of, shop, schema, failures, way, block):
    def talk(dsn):
        client = opened(dsn)
        repeat(client, way, WRITE)
        said = [client.ask(query("begin; insert into visits values (1); savepoint mine"))] if block else []
        said.append(client.ask(WAYS[way](WRITE, "2")))
        # This makes the server read the check again, and changes nothing that the bastion goes by.
        shop.run(f"create schema {schema}_new; drop schema {schema}_new")
        client.ask(query("select from customers"))
        said.append(client.ask(WAYS[way](WRITE, "3") + WAYS[way](WRITE, "4")) + client.ask())
        said += [client.ask(query("release mine; commit"))] if block else []
        assert shop.run(f"select n from {schema}.visits where n < 100 order by ctid") == [(1,)] * block + [
            (2,),
            (3,),
            (4,),
        ]
        shop.run(f"delete from {schema}.visits")
        return said

    direct = talk(shop.dsn())
    assert talk(dsn_of("ana", "shop")) == direct
    assert failures() == 1


def test_a_statement_that_was_sent_again_is_logged_once(bastion, client, shop, schema, failures):
    repeat(client, "simple", WRITE)
    shop.run(f"analyze {schema}.visits")
    assert rows(client.ask(query("insert into visits values (5) returning n"))) == [[b"5"]]
    client.close()
    session = bastion.event("action", text=f"set search_path = {schema}")["session"]
    bastion.event("session.end", session=session)
    events = bastion.events(session=session)
    assert len([event for event in events if event["type"] == "action"]) == 2 + RUNS + 1
    ends = [(event["outcome"], event.get("tag")) for event in events if event["type"] == "action.end"]
    assert ends[1:-1] == [("ok", "INSERT 0 1")] * (RUNS + 1)
    assert failures() == 1


@pytest.mark.sample(3)
@pytest.mark.parametrize("way", WAYS)
def test_errors_come_as_they_would_directly(opened, dsn_of, shop, schema, way):
    def talk(dsn):
        client = opened(dsn)
        repeat(client, way, WRITE)
        batches = [WAYS[way](WRITE, "100"), WAYS[way](WRITE, "99999999999"), WAYS[way](WRITE, "1"), query("begin")]
        batches += [WAYS[way](WRITE, "1"), WAYS[way](WRITE, "2"), query("rollback"), WAYS[way](WRITE, "2")]
        said = [client.ask(batch) for batch in batches]
        shop.run(f"drop table {schema}.visits")
        said.append(client.ask(WAYS[way](WRITE, "3")))
        shop.run(f"create table {schema}.visits (n int unique)", "app")
        return [(error_in(each)["C"] if "E" in kinds(each) else rows(each), each[-1]) for each in said]

    assert talk(dsn_of("ana", "shop")) == talk(shop.dsn())


@pytest.mark.sample(2)
@pytest.mark.parametrize("way", ["simple", "extended"])
def test_transactions_begin_and_end_as_they_would_directly(opened, dsn_of, shop, schema, way):
    shop.run(f"create table {schema}.later (n int unique deferrable initially deferred)", "app")
    steps = ["begin", "begin", "select 1", "insert into later values (1)", "commit", "commit", "begin", "select 1 / 0"]
    steps += ["select 1", "commit", "begin", "insert into later values (2)", "rollback", "select count(*) from later"]

    def talk(dsn):
        client = opened(dsn)
        said = [client.ask(query(sql) if way == "simple" else extended(sql) + SYNC) for sql in steps * 3]
        shop.run(f"delete from {schema}.later")
        return [[(kind, fields(body)["C"] if kind in "EN" else body) for kind, body in each] for each in said]

    assert talk(dsn_of("ana", "shop")) == talk(shop.dsn())


def test_the_database_s_own_types_are_checked_in_the_flight(client, shop, schema, failures):
    shop.run(f"create domain {schema}.word as text", "app")
    sql = "select lower(note::word) from customers where id = $1"
    repeat(client, "unnamed", sql)
    shop.run(
        f"""set search_path = {schema};
        create function unread() returns bool language plpgsql as $$begin execute 'select'; return true; end$$;
        alter domain word add check (unread())""",
        "app",
    )
    assert (error_in(client.ask(WAYS["unnamed"](sql, "1")))["C"], failures()) == ("42501", 1)


def test_a_prepared_fetch_does_not_take_the_plan_of_the_portal_that_it_last_read(client):
    repeat(client, "unnamed")
    client.ask(query("begin"))
    client.ask(parse("fetch all c", "fetch") + SYNC)
    for sql, shown in ((READ, b"plain"), (READ.replace("note", "name as note"), b"***")):
        client.ask(message("C", b"Pc\0") + parse(sql) + bind(b"1", portal="c") + SYNC)
        assert rows(client.ask(bind(statement="fetch") + execute() + SYNC)) == [[shown]]


def test_a_portal_goes_on_in_a_block(client, shop, schema, failures):
    repeat(client, "prepared")
    for outdate in (False, True):
        if outdate:
            shop.run(f"analyze {schema}.customers")
        client.ask(query("begin"))
        first = client.ask(bind(b"2", statement=READ[:6]) + execute(rows=1) + SYNC)
        assert (kinds(first), rows(client.ask(execute() + SYNC)), failures()) == ("2DsZ", [[b"three"]], outdate)
        client.ask(query("commit"))


def test_a_statement_does_not_run_before_its_check_has_passed(client, shop, schema):
    sql = "select note from shown where id = $1"
    repeat(client, "unnamed", sql)
    shop.run(
        f"""set search_path = {schema}; create sequence runs;
        create function unread() returns text language plpgsql
            as $$begin execute 'select nextval(''runs'')'; return ''; end$$;
        create or replace view shown as select id, unread() as note from customers""",
        "app",
    )
    assert error_in(client.ask(WAYS["unnamed"](sql, "1")))["C"] == "42501"
    assert shop.run(f"select is_called from {schema}.runs") == [(False,)]


def test_a_transaction_with_one_snapshot_makes_no_check_fail(client, failures):
    repeat(client, "simple")
    client.ask(query("begin isolation level repeatable read"))
    assert rows(client.ask(WAYS["simple"](READ, "1"))) == [[b"plain"]]
    assert failures() == 0


OWN_CHANGES = {
    "SET": "set search_path = {s}_other",
    "set_config": "select set_config('search_path', '{s}_other', false)",
    "temporary view": "create temp view shown as select id, name as note from customers",
    "role": "set role {s}_other",
}


@pytest.mark.sample(4)
@pytest.mark.parametrize("way", ["simple", "unnamed"])
@pytest.mark.parametrize("change", OWN_CHANGES)
def test_a_plan_does_not_outlast_the_session_s_own_change(client, shop, schema, change, way):
    other, sql = f"{schema}_other", "select note from shown where id = $1"
    shop.run(
        f"""create role {other} in role pg_read_all_data; grant {other} to app; create schema {other} authorization app;
        set role app; create view {other}.shown as select id, name as note from {schema}.customers"""
    )
    client.ask(query(f'set search_path = "$user", {schema}'))
    repeat(client, way, sql)
    assert rows(client.ask(WAYS[way](sql, "1"))) == [[b"plain"]]
    assert "E" not in kinds(client.ask(query(OWN_CHANGES[change].format(s=schema))))
    assert rows(client.ask(WAYS[way](sql, "1"))) == [[b"***"]]


@pytest.mark.sample(2)
@pytest.mark.parametrize("way", ["simple", "unnamed"])
def test_nothing_is_refused_for_a_definition_that_has_gone(client, shop, schema, way):
    sql, view = "select id from shown where note > $1", f"create or replace view {schema}.shown as select id, "
    shop.run(f"{view} name as note from {schema}.customers", "app")
    assert rows(client.ask(query("select note from shown where id = 1"))) == [[b"***"]]
    shop.run(f"{view} note from {schema}.customers", "app")
    assert rows(client.ask(WAYS[way](sql, "'tiny'" if way == "simple" else "tiny"))) == [[b"2"]]


def test_nothing_is_denied_for_a_definition_that_was_rolled_back(connect):
    ana = connect("ana", "ruled")
    with ana.transaction(force_rollback=True):
        ana.execute("create temp view entries as select id as word from ledger")
        ana.execute("select word from entries")
    assert ana.execute("delete from entries where word = %s", ["none"]).rowcount == 0


def test_a_plan_does_not_outlast_its_policy(start_bastion, shop, schema):
    def policy(fields, denied=(), reveal=()):
        mask = {"id": "personal", "targets": ["shop"], "fields": fields}
        rules = [{"id": "no", "targets": ["shop"], "when": {"objects": [name]}, "then": "deny"} for name in denied]
        reveals = [{"id": kind, "users": ["ana"], "targets": ["shop"], "reveal": [kind]} for kind in reveal]
        return {"grant": [grant("ana", ["shop"]), *reveals], "mask": [mask], "rule": rules}

    name, both = {"customers.name": "name"}, {"customers.name": "name", "customers.note": "note"}
    bastion = start_bastion(listener() | {"targets": {"shop": shop.target()}}, policy(name))
    sql = f"select name, note from {schema}.customers where id = %s"
    with psycopg.connect(by_listener(bastion, "shop", token(bastion.user("ana"), "shop")), autocommit=True) as ana:

        def answers():
            ways = [(sql % 1, None, False), (sql, [1], False), (sql, [1], True)] * RUNS
            return {ana.execute(text, values, prepare=prepare).fetchone() for text, values, prepare in ways}

        assert answers() == {("***", "plain")}
        bastion.reload(policy=policy(both, reveal=["name"]))
        assert answers() == {(NAME, "***")}
        bastion.reload(policy=policy(both))
        assert answers() == {("***", "***")}
        bastion.reload(policy=policy(both, ["customers"]))
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            ana.execute(sql, [1], prepare=True)


def test_a_masked_key_does_not_take_the_plan_of_a_plain_one(connect):
    ana, sql = connect("ana", "shop"), "update customers set (note, seen) = (profile ->> '{}', null) returning note"
    with ana.transaction(force_rollback=True):
        assert sorted(ana.execute(sql.format("plan"))) == [("free",), ("gold",)]
        with pytest.raises(psycopg.errors.InsufficientPrivilege, match="masked as name"):
            ana.execute(sql.format("mother"))


@pytest.fixture
def outdating(shop, schema, background):
    """Checks keep failing for as long as the test runs."""
    done = threading.Event()

    def outdate():
        with shop.connect() as connection:
            while not done.wait(0.05):
                connection.execute(f"analyze {schema}.customers; create schema {schema}_new; drop schema {schema}_new")

    running = background(outdate)
    yield
    done.set()
    running.result()


@pytest.mark.slow
def test_pgjdbc_loses_and_repeats_nothing_while_checks_keep_failing(dsn_of, shop, schema, failures, outdating):
    [said] = jdbc("repeat", dsn_of("ana", "shop", options=f"-csearch_path={schema}"))
    assert Counter(said.split()) == {"***|": 200, "23505": 20}
    assert shop.run(f"select n from {schema}.visits order by n") == [(number,) for number in range(200)]
    assert failures() > 0


@pytest.mark.slow
def test_drivers_lose_and_repeat_nothing_while_checks_keep_failing(dsn_of, shop, schema, failures, outdating):
    dsn, insert = dsn_of("ana", "shop"), f"insert into {schema}.visits values"

    def by_psycopg(first, **options):
        with psycopg.connect(dsn, **options) as connection:
            for number in range(first, first + 200):
                connection.execute(f"{insert} (%s)", [number])
                assert connection.execute(f"select name from {schema}.customers where id = 1").fetchall() == [("***",)]
                if number % 3 == 0:
                    connection.commit()

    async def by_asyncpg(first):
        connection = await asyncpg.connect(dsn)
        for number in range(first, first + 200):
            assert await connection.fetchval(f"{insert} ($1) returning n", number) == number
            async with connection.transaction():
                assert await connection.fetchval(f"select name from {schema}.customers where id = $1", 2) == "***"
        await connection.close()

    by_psycopg(0)
    by_psycopg(200, autocommit=True)
    asyncio.run(by_asyncpg(400))
    assert shop.run(f"select n from {schema}.visits order by n") == [(number,) for number in range(600)]
    assert failures() > 0


@pytest.mark.sample(2)
@pytest.mark.parametrize(
    "sql", ["select name from {} where id = %s", "update {} set note = 'x' where id = %s returning name"]
)
def test_a_result_is_withheld_from_a_repeated_statement(start_bastion, shop, schema, sql):
    """The rule applies only to one constant, so the plan was made and used without it."""
    mask = {"id": "personal", "targets": ["shop"], "fields": {"customers.name": "name"}}
    when = {"matches": "id = 2", "returns": ["name"], "more_than": 1}
    rule = {"id": "few", "targets": ["shop"], "when": when, "then": "deny"}
    policy = {"grant": [grant("ana", ["shop"], verbs=EVERYTHING)], "mask": [mask], "rule": [rule]}
    bastion, sql = (
        start_bastion(listener() | {"targets": {"shop": shop.target()}}, policy),
        sql.format(f"{schema}.customers"),
    )
    with psycopg.connect(by_listener(bastion, "shop", token(bastion.user("ana"), "shop")), autocommit=True) as ana:
        for _ in range(2):
            assert [ana.execute(sql % 1).fetchall() for _ in range(RUNS)] == [[("***",)]] * RUNS
            with pytest.raises(psycopg.errors.InsufficientPrivilege, match="few"):
                ana.execute(sql % 2)
    assert shop.run(f"select note from {schema}.customers where id = 2 order by 1") == [("three",), ("two",)]
