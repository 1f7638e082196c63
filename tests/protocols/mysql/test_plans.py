"""A statement that is sent many times is still judged by the policy, the catalogue and the session as they are."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest

from tests.harness.grants import EVERYTHING, grant
from tests.harness.mysql import by_listener, listener, token
from tests.harness.samples import EMAIL, NAME
from tests.harness.waiting import DEADLINE, until
from tests.protocols.mysql.programs import failure, prepared, rows

# After so many runs, a statement has its plan, and its table is locked if they came quickly.
RUNS = 10


@pytest.fixture
def table(shop, mark):
    shop.run(
        f"""create table {mark} (id int, word text, email text);
        insert into {mark} values (1, 'plain', 'hidden'), (2, 'other', 'hidden');
        create table {mark}_copies (word text); create view {mark}_view as select id, word from {mark}""",
        "app",
    )
    return mark


@pytest.fixture(params=["text", "binary"])
def ask(request, way_of):
    """Runs a statement with one value, as text or as a statement that was prepared once."""
    way, cursors = way_of("ana", "shop"), {}
    with way.connect() if request.param == "text" else way.connector() as connection:

        def run(sql, *values):
            if sql not in cursors:
                cursors[sql] = connection.cursor() if request.param == "text" else connection.cursor(prepared=True)
            cursors[sql].execute(sql, values)
            return list(cursors[sql].fetchall()) if cursors[sql].description else None

        yield run


def repeat(ask, sql):
    return [ask(sql, 1 + run % 2) for run in range(RUNS)][-2:]


@pytest.mark.sample(3)
@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("{0}", "alter table {0} drop word, add word text as (email) virtual after id"),
        ("{0}", "rename table {0} to {0}_old; create view {0} as select id, email as word from {0}_old"),
        ("{0}_view", "create or replace view {0}_view as select id, email as word from {0}"),
    ],
)
def test_another_session_s_change_holds_for_the_next_statement(ask, shop, table, source, change):
    read, copy = (f"{verb} word from {source} where id = %s" for verb in ("select", "insert into {0}_copies select"))
    read, copy = read.format(table), copy.format(table)
    repeat(ask, copy)
    assert repeat(ask, read) == [[("plain",)], [("other",)]]
    shop.run(change.format(table), "app")
    assert ask(read, 1) == [("***",)]
    with pytest.raises(Exception, match="masked"):
        ask(copy, 1)
    assert not shop.run(f"select 1 from {table}_copies where word = 'hidden'")


def test_a_temporary_table_and_another_database_take_the_name(connect, table, plain):
    connection, sql = connect("ana", "shop"), f"select word from {table} where id = 1"
    assert [rows(connection, sql) for _ in range(RUNS)][-1] == [("plain",)]
    rows(connection, f"create temporary table {table} (id int, word text)")
    assert "temporary table may hide" in failure(connection, sql)[1]
    connection = connect("ana", "shop")
    assert [rows(connection, sql) for _ in range(RUNS)][-1] == [("plain",)]
    plain.run(f"create table {table} (id int, email text, word text as (email) virtual)")
    plain.run(f"insert into {table} (id, email) values (1, 'hidden')")
    connection.select_db(plain.name)
    assert rows(connection, sql) == [("***",)]


def test_each_repeat_is_logged_with_its_own_values(bastion, connect, mark):
    connection, sql = connect("ana", "shop"), "select id, '{}' as {} from customers where email = '{}'"
    found = [rows(connection, sql.format(n, mark, email)) for n, email in enumerate(["x@example.com", EMAIL])]
    assert found == [[], [(1, "1")]]
    for n in range(2):
        bastion.event("action", text=sql.format(n, mark, "***"))


def test_counts_and_warnings_stay_the_user_s(same, mark):
    def work(way):
        with way.connect() as connection:
            said = []
            for n in range(RUNS):
                rows(connection, f"select sql_calc_found_rows label + 0 from items where id <= {n + 2} limit 1")
                said += [rows(connection, "show warnings"), rows(connection, "select found_rows(), row_count()")]
                rows(connection, f"insert into scratch (body) values ('{mark}'), ('{n}')")
                said += [rows(connection, "select row_count(), last_insert_id() = max(id) - 1 from scratch")]
            return said

    assert same(work)[-2:] == [[(RUNS + 1, -1)], [(2, 1)]]


def test_a_session_does_not_wait_for_its_own_locks(connect, shop, mark):
    # InnoDB's own threads take a table's lock now and then.
    shop.run(f"create table {mark} (n int) engine = myisam")
    connection = connect("ana", "shop")
    rows(connection, "set lock_wait_timeout = 0")
    for change in (f"alter table {mark} add extra int", f"truncate {mark}", f"lock tables {mark} write"):
        assert {rows(connection, f"select count(*) from {mark}")[0] for _ in range(RUNS)} == {(0,)}
        rows(connection, change)


def test_a_burst_leaves_no_lock_behind(connect, shop, table):
    connection = connect("ana", "shop")
    for _ in range(RUNS):
        rows(connection, f"select word from {table}")
    rows(connect("ana", "shop"), f"drop table {table}")
    assert failure(connection, f"select word from {table}")[0] == 1146


@pytest.mark.slow
@pytest.mark.parametrize(
    "writes", [None, "insert into {0}_copies select word from {0}", "select word into @w from {0}"]
)
def test_a_change_that_waited_for_a_burst_s_lock_holds_for_the_statement_behind_it(ask, shop, table, writes):
    shop.run(f"create table {table}_next (id int, word text as (email) virtual, email text)", "app")
    shop.run(f"insert into {table}_next (id, email) values (1, 'hidden')")
    read, seen = f"select word from {table} where id = %s", []
    swap = f"rename table {table} to {table}_old, {table}_next to {table}, {table}_old to {table}_next"
    waiting = f"select 1 from information_schema.processlist where info = '{swap}' and state like 'Waiting%'"
    with shop.connect() as changer, shop.connect() as watcher, ThreadPoolExecutor(1) as pool:
        for turn in range(6):
            repeat(ask, read)
            changed = pool.submit(rows, changer, swap)
            while not (changed.done() or rows(watcher, waiting)):
                pass
            if not writes:
                seen += ask(read, 1)
            elif turn % 2 == 0:
                with pytest.raises(Exception, match=r"masked|redefined"):
                    ask(f"{writes.format(table)} where id = %s", 1)
            changed.result(DEADLINE)
    assert writes or seen == [("***",), ("plain",)] * 3


@pytest.mark.slow
def test_no_row_passes_under_the_wrong_meaning_while_a_table_keeps_changing(connect, shop, table, background):
    forms = itertools.cycle(["text as (email) virtual", "text default ('plain')"])
    done, seen = threading.Event(), set()

    def read(connection):
        while not done.is_set():
            try:
                seen.update(rows(connection, f"select word from {table} where id = 1"))
            except pymysql.Error as error:
                assert "redefined" in str(error) or "Table definition has changed" in str(error)

    readers = [background(read, connect("ana", "shop")) for _ in range(2)]
    try:
        for form in itertools.islice(forms, 10):
            shop.run(f"alter table {table} drop word, add word {form} after id, algorithm = copy")
            due = ("***",) if "virtual" in form else ("plain",)
            seen.discard(due)
            until(lambda due=due: due in seen, "a read of the new form")
    finally:
        done.set()
    assert [each.result(DEADLINE) for each in readers] and seen == {("***",), ("plain",)}


@pytest.mark.slow
def test_a_change_of_policy_holds_for_the_next_statement(start_bastion, shop):
    def policy(fields, *others):
        masks = [{"id": "m", "targets": ["shop"], "fields": fields}]
        return {"grant": [grant("ana", ["shop"], verbs=EVERYTHING), *others], "mask": masks}

    [(version,)] = shop.run("select version()")
    config = listener() | {"targets": {"shop": shop.target(server_version=version)}}
    bastion = start_bastion(config, policy({"customers.email": "email"}))
    way, sql = by_listener(bastion, "shop", token(bastion.user(), "shop")), "select name from customers where id = 1"
    with way.connect() as text, way.connector() as binary:
        for changed, shown in [
            (None, NAME),
            (policy({"customers.name": "name"}), "***"),
            (
                policy(
                    {"customers.name": "name"}, {"id": "see", "users": ["ana"], "targets": ["shop"], "reveal": ["name"]}
                ),
                NAME,
            ),
            (policy({"customers.name": "name"}), "***"),
        ]:
            if changed:
                bastion.reload(config, changed)
            assert {row for _ in range(RUNS) for row in rows(text, sql) + prepared(binary, sql)} == {(shown,)}
        rule = {"id": "no", "targets": ["shop"], "when": {"objects": ["customers"]}, "then": "deny"}
        bastion.reload(config, changed | {"rule": [rule]})
        assert failure(text, sql)[0] == 1227
