"""Each way in which a statement can end, as the log has it."""

import asyncio
import json
import os
import socket
from contextlib import closing, suppress

import asyncpg
import psycopg
import pymysql
import pytest

from protocols.contract import FieldMasks
from protocols.postgres import statement_analysis
from protocols.postgres.analysis.parsing import split
from protocols.sql.messages import for_the_log
from tests.account.support import CPFS
from tests.harness import mysql
from tests.harness import postgres as pg
from tests.harness.waiting import until

ORPHAN = "insert into marks values ('orphan', -1)"


@pytest.fixture(params=["pg", "bare"])
def dsn(request, bastion, client):
    return pg.by_listener(bastion, request.param, pg.token(client, request.param))


@pytest.fixture
def connection(dsn):
    with closing(psycopg.connect(dsn, autocommit=True)) as made:
        yield made


@pytest.fixture
def ends(bastion, user):
    """Of the user's statements in the order in which they began, once there are so many."""

    def wait(count):
        def found():
            began = [each for each in bastion.events("action", user=user) if "recording" not in each]
            ended = {(each["session"], each["step"]): each for each in bastion.events("action.end", user=user)}
            steps = [ended.get((each["session"], each["step"])) for each in began]
            return len(steps) >= count and all(steps) and steps

        return until(found)

    return wait


def outcomes(ends):
    return [(end["outcome"], end.get("sqlstate")) for end in ends]


def by_asyncpg(dsn, work):
    async def run():
        connection = await asyncpg.connect(dsn)
        try:
            with suppress(asyncpg.PostgresError):
                await work(connection)
        finally:
            await connection.close()

    asyncio.run(run())


def test_a_write_that_fails_at_commit_has_failed(connection, dsn, ends):
    for sql, parameters in ((ORPHAN, None), ("insert into marks values (%s, -1)", ["orphan"])):
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            connection.execute(sql, parameters)
    by_asyncpg(dsn, lambda it: it.fetchrow(f"{ORPHAN} returning mark"))
    by_asyncpg(dsn, lambda it: it.executemany("insert into marks values ('many', $1)", [[1], [-1]]))
    found = ends(5)
    assert outcomes(found) == [("failed", "23503")] * 5
    assert all("violates foreign key" in end["message"] and "tag" not in end for end in found)


def test_a_write_is_undone_by_a_failure_that_was_sent_with_it(connection, ends, databases):
    with pytest.raises(psycopg.errors.DivisionByZero):
        connection.execute("insert into marks values ('undone', 1); select 1 / 0; select 2")
    first, second = ends(2)[:2]
    assert outcomes([first, second]) == [("failed", None), ("failed", "22012")] and "rolled back" in first["reason"]
    assert databases["pg"].run("select from marks where mark = 'undone'") == []


def test_in_a_transaction_it_is_the_commit_that_fails(connection, ends):
    for sql in ("begin", ORPHAN, "commit", "begin", "select 1 / 0", "select count(*) from guarded", "commit"):
        with suppress(psycopg.Error):
            connection.execute(sql)
    found = ends(7)
    assert outcomes(found)[:3] == [("ok", None), ("ok", None), ("failed", "23503")]
    assert outcomes(found)[4:] == [("failed", "22012"), ("failed", "25P02"), ("failed", None)]
    assert found[-1]["tag"] == "ROLLBACK"


def test_a_statement_that_cannot_be_prepared_has_the_servers_error(connection, dsn, ends):
    for sql, parameters in (("select * from marks m where nosuch = 1", None), ("select nosuch, %s from marks", [1])):
        with pytest.raises(psycopg.errors.UndefinedColumn):
            connection.execute(sql, parameters)
    by_asyncpg(dsn, lambda it: it.fetch("select nosuch from marks"))
    found = ends(3)
    assert outcomes(found) == [("failed", "42703")] * 3
    assert {end["message"] for end in found} == {'column "nosuch" does not exist'}


def test_a_portal_ends_when_it_is_bound_again(bastion, dsn, user):
    async def work(connection):
        async with connection.transaction():
            for number in range(20):
                await connection.fetchrow("select id from customers where id >= $1", number)
            await asyncio.to_thread(until, lambda: len(bastion.events("action.end", user=user, rows=1)) == 19)

    by_asyncpg(dsn, work)


def test_a_message_is_masked_and_keeps_no_secret(bastion, connection, ends):
    for sql in (
        f"select '{CPFS[0]}'::int",
        "select * from marks where customer = 'Tr0ub4dor' /* password */",
        "select cpf::int from customers where id = 5",
    ):
        with pytest.raises(psycopg.errors.InvalidTextRepresentation):
            connection.execute(sql)
    assert all(end["message"] and CPFS[0] not in end["message"] and CPFS[5] not in end["message"] for end in ends(3))
    assert [
        path for path, data in bastion.stored().items() if CPFS[0].encode() in data or CPFS[5].encode() in data
    ] == []


def test_mysql_has_the_servers_code_and_message(bastion, client, ends):
    way = mysql.by_listener(bastion, "my", pg.token(client, "my"))
    with closing(way.connect()) as connection, pytest.raises(pymysql.Error):
        connection.cursor().execute("select nosuch from marks")
    with way.connector() as connection, pytest.raises(Exception, match="nosuch"):
        connection.cursor(prepared=True).execute("select nosuch, ? from marks", [1])
    failed = [end for end in ends(2) if end["outcome"] == "failed"]
    assert [(end["status"], end["sqlstate"], "'nosuch'" in end["message"]) for end in failed] == [
        (1054, "42S22", True)
    ] * 2


def test_a_masked_key_is_counted_where_it_is(bastion, client, databases, ends):
    profiles = [{"mother": ["a", "b", "c"]}, {"plan": "free"}, {"note": CPFS[9]}]
    for number, profile in enumerate(profiles, 1190):
        databases["pg"].run(f"update customers set profile = '{json.dumps(profile)}' where id = {number}")
    with psycopg.connect(pg.by_listener(bastion, "pg", pg.token(client, "pg")), autocommit=True) as connection:
        connection.execute("select profile from customers where id between 1190 and 1192")
    assert ends(1)[0]["masked"] == {"name": 3, "cpf": 1}


def test_one_step_is_replayed_with_its_rows(bastion, connection, ends):
    for number in (1111, 1122):
        connection.execute(f"select {number} + 1")
    end = ends(2)[1]
    text = bastion.audit("replay", f"{end['session']}.{end['step']}")
    assert " 1123\n" in text and "1111" not in text


@pytest.mark.parametrize("quoted", ['"a.silva"', '"Ana "Nina" Prado"', '"_hunter2"', '"lec"', "'Ana Pra"])
def test_a_message_keeps_no_part_of_a_starred_literal(quoted):
    said, text = 'column "a" of "customers_pkey": bad value ', "select from customers where a = '***'"
    assert for_the_log(said + quoted, text) == said + '"***"'


def test_a_long_message_is_kept_as_its_size():
    assert for_the_log(" 'a" * 1000, "select") == "(a message of 3000 characters)"


def test_what_is_revealed_is_counted_as_the_client_saw_it(bastion, client, dpo, ends):
    dpo.verb("approve", client.verb("request", "see", "--no-wait", "--reason", "x").strip(), "--reason", "y")
    with psycopg.connect(pg.by_listener(bastion, "pg", pg.token(client, "pg")), autocommit=True) as connection:
        columns = "string_agg(cpf, ',')", "json_agg(cpf)", "array_agg(cpf)", "cpf", "row_to_json(customers)"
        answers = [str(connection.execute(f"select {each} from customers where id < 3").fetchall()) for each in columns]
    seen = [sum(cpf in answer for cpf in CPFS[:3]) for answer in answers]
    assert [end.get("revealed", {}).get("cpf", 0) for end in ends(5)] == seen == [3, 3, 3, 3, 0]


def test_a_held_statement_whose_client_is_lost_is_a_step(bastion, client, user):
    with closing(psycopg.connect(pg.by_listener(bastion, "pg", pg.token(client, "pg")))) as connection:
        connection.pgconn.send_query(b"insert into guarded values ('lost', 1)")
        request = bastion.event("request", user=user)
        with socket.socket(fileno=os.dup(connection.fileno())) as wire:
            wire.shutdown(socket.SHUT_RDWR)
    step = bastion.event("action", user=user, decision="deny")
    client.verb("revoke", request["request"])
    assert (step["step"], step["code"], step["text"]) == (request["step"], "cancelled", request["text"])


def test_a_statement_that_cannot_be_prepared_keeps_no_connection_string():
    [statement] = split("create subscription s connection 'postgres://u:Tr0ub4dor@h' publication p")
    assert (
        statement_analysis.unfollowed_text(statement, FieldMasks())
        == "create subscription s connection '***' publication p"
    )
