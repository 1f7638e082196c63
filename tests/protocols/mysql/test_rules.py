"""Grants, rules and holds."""

import pymysql
import pytest
from mysql.connector import Error as ConnectorError
from pymysql.constants import CLIENT

from tests.harness.people import decide, state_of, waiting
from tests.harness.waiting import DEADLINE, until
from tests.protocols.mysql import raw
from tests.protocols.mysql.programs import failure, in_binary, in_text, prepared, rows
from tests.protocols.mysql.raw import Raw

REFUSED = "delete from ledger where id = 1"


@pytest.fixture(scope="module")
def ana(way_of):
    with way_of("ana", "ruled").connect() as text, way_of("ana", "ruled").connector() as binary:
        yield text, binary


@pytest.fixture
def count(ruled, mark):
    return lambda table: ruled.run(f"select count(*) from {table} where word like '{mark}%'")[0][0]


@pytest.mark.parametrize(
    ("rule", "sql"),
    [
        ("no-drop", "drop table orders"),
        ("no-drop", "truncate ledger"),
        ("no-salaries", "select * from pay"),
        ("no-salaries", "select id from orders where exists (select 1 from `salaries`)"),
        ("keep-ledger", REFUSED),
        ("keep-ledger", "delete l from ledger l join orders using (id) where orders.id = 1"),
        ("whole-patients", "select * from patients"),
        ("no-health", "select upper(diagnosis) from patients"),
        ("no-sleep", "select sleep(0)"),
        ("needs-where", "update orders set total = 0"),
    ],
)
def test_a_rule_refuses_by_name(ana, rule, sql):
    text, binary = ana
    code, message = failure(text, sql)
    assert code == 1227 and rule in message
    with pytest.raises(ConnectorError, match=rule):
        prepared(binary, sql)
    assert rows(text, "select amount from ledger") == prepared(binary, "select amount from ledger") == [(5,)]


@pytest.mark.parametrize(
    "sql", ["select id, ward from patients", "select count(*) from patients", "select 'drop table pay'"]
)
def test_a_near_miss_is_allowed(ana, sql):
    assert len(rows(ana[0], sql)) == 1


def test_grants_limit_verbs_and_objects(connect):
    viewer, clerk = connect("viewer", "ruled"), connect("clerk", "ruled")
    assert rows(viewer, "select total from orders where id = 1") == [(10,)]
    assert "insert" in failure(viewer, "insert into entries values ('no')")[1]
    assert "opaque" in failure(viewer, "call anything()")[1]
    assert rows(clerk, "update orders set total = total where id = 1") == []
    assert "ledger" in failure(clerk, "select * from orders join ledger using (id)")[1]


def test_a_refusal_ends_the_batch_and_not_the_transaction(connect, count, mark):
    connection, insert = (
        connect("ana", "ruled", client_flag=CLIENT.MULTI_STATEMENTS),
        f"insert into entries values ('{mark}')",
    )
    with pytest.raises(pymysql.Error, match="keep-ledger"), connection.cursor() as cursor:
        cursor.execute(f"begin; {insert}; {REFUSED}; {insert}")
        while cursor.nextset():
            pass
    assert count("entries") == 0
    connection.commit()
    assert count("entries") == 1


def test_each_execution_is_held_with_its_values(way_of, dba, count, mark):
    with Raw.logged_in(way_of("ana", "ruled")) as client:
        statement = client.prepare("insert into guarded values (?)")
        client.send(raw.LONG_DATA + statement + b"\0\0" + f"{mark}long".encode())
        client.send(raw.execute(statement, None))
        assert f"{mark}long" in str(decide(dba, "deny", rule="guarded"))
        assert raw.error_in(client.read())[0] == 1227 and count("guarded") == 0
        client.send(raw.execute(statement, mark.encode()))
        assert f"{mark}long" not in str(decide(dba, rule="guarded"))
        assert client.read()[:1] == b"\0" and (count("guarded"), count("entries")) == (1, 0)


def test_ctrl_c_withdraws_a_held_statement(connect, dba, client_of, background, count, mark):
    connection = connect("ana", "ruled")
    running = background(failure, connection, f"insert into guarded values ('{mark}')")
    request = waiting(dba, rule="guarded")
    rows(connect("ana", "ruled"), f"kill query {connection.thread_id()}")
    assert running.result(DEADLINE)[0] == 1317 and state_of(client_of("ana"), request) == "withdrawn"
    assert rows(connection, "select 1") == [(1,)] and count("guarded") == 0


def test_a_client_that_leaves_abandons_its_request(way_of, dba, client_of, count, mark):
    with Raw.logged_in(way_of("ana", "ruled")) as client:
        client.send(raw.QUERY + f"insert into guarded values ('{mark}')".encode())
        request = waiting(dba, rule="guarded")
    until(lambda: state_of(client_of("ana"), request) == "abandoned")
    assert count("guarded") == 0


@pytest.mark.parametrize("fetch", [in_text, in_binary])
def test_ten_rows_pass_and_eleven_wait(way_of, dba, background, fetch):
    way = way_of("ana", "ruled")
    assert len(fetch(way, "select cpf from people where id <= 10")) == 10
    running = background(fetch, way, "select cpf from people where id <= 11")
    waiting(dba, rule="bulk")
    assert not running.done()
    decide(dba, rule="bulk")
    assert running.result(DEADLINE) == [("***",)] * 11


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_a_cursor_s_fetches_count_as_one_result(way_of, dba, background, verb):
    with Raw.logged_in(way_of("ana", "ruled")) as client:
        statement = client.prepare("select cpf from people")
        client.results(raw.execute(statement, cursor=True))
        assert [len(client.fetch(statement, 4)) for _ in range(2)] == [5, 5]
        third = background(client.fetch, statement, 4)
        decide(dba, verb, rule="bulk")
        *passed, last = third.result(DEADLINE)
        rest = client.fetch(statement, 100)
        if verb == "approve":
            assert len(passed) + len(rest[:-1]) == 22
        else:
            assert len(passed) <= 2 and "withheld" in raw.error_in(last)[1] and raw.error_in(rest[0])
        assert client.results(raw.QUERY + b"select 7")[0][0] == b"\x017"
