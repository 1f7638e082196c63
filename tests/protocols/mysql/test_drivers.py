"""Drivers, in text and in binary: the same as direct."""

import datetime
import decimal
import io
import subprocess
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import CLIENT

from tests.harness.mysql import sleepers, sleeping
from tests.harness.waiting import DEADLINE
from tests.protocols.mysql import raw
from tests.protocols.mysql.databases import SAMPLES
from tests.protocols.mysql.programs import failure, in_binary, in_text, prepared, rows
from tests.protocols.mysql.raw import Raw

pytestmark = pytest.mark.sample(2)


@pytest.mark.parametrize("fetch", [in_text, in_binary])
def test_every_type(same, fetch):
    full, empty = same(lambda way: fetch(way, "select * from samples"))
    assert None not in full and empty == (None,) * len(SAMPLES)


def test_parameters_and_resets(same):
    values = (None, -1, 2**40, 0.5, "ação", b"\0\1", decimal.Decimal("1.25"), datetime.date(2001, 2, 3))

    def work(way):
        with way.connector() as connection:
            seen = [prepared(connection, "select " + ", ".join("?" * len(values)), values)]
            cursor = connection.cursor(prepared=True)
            for number in (1, None, "3"):
                cursor.execute("select label from items where id = ?", (number,))
                seen.append(cursor.fetchall())
            cursor.close()
            rows(connection, "set @kept = 1")
            seen.append(rows(connection, "select @kept"))
            connection.cmd_reset_connection()
            connection.ping()
            return [*seen, rows(connection, "select @kept")]

    assert same(work)[1:] == [[("item 1",)], [], [("item 3",)], [(1,)], [(None,)]]


def test_long_data(same):
    def work(way):
        with way.connector() as connection:
            return prepared(connection, "select length(?), ?", (io.BytesIO(b"x" * 300_000), 7))

    assert same(work) == [(300_000, 7)]


def test_a_cursor(same):
    def work(way):
        with Raw.logged_in(way) as client:
            statement = client.prepare("select label from items where id <= ? order by id")
            client.results(raw.execute(statement, b"5", cursor=True))
            first = client.fetch(statement, 3)
            between = client.results(raw.QUERY + b"select 1")
            return first, between, client.fetch(statement, 3), raw.error_in(client.fetch(statement, 1)[0])[0]

    first, _, second, _ = same(work)
    assert (len(first), len(second)) == (4, 3) and raw.status_of(second[-1]) & raw.LAST_ROW_SENT


def test_several_statements_stop_at_the_first_error(same):
    def work(way):
        with way.connect(client_flag=CLIENT.MULTI_STATEMENTS) as connection, connection.cursor() as cursor:
            cursor.execute("select 1; set @a = ';'; select @a; select nothing; set @a = 2")
            seen = [cursor.fetchall()]
            with pytest.raises(pymysql.Error) as caught:
                while cursor.nextset():
                    seen.append(cursor.fetchall())
            return seen, caught.value.args, rows(connection, "select @a")

    assert same(work)[2] == [(";",)]


def test_several_statements_need_asking_for(same):
    def work(way):
        with way.connect() as connection:
            return failure(connection, "set @a = 1; select 2")[0], rows(connection, "select @a")

    assert same(work) == (1064, [(None,)])


def test_a_procedure_s_results(plain, way_of):
    def work(way):
        with Raw.logged_in(way) as client:
            call = raw.execute(client.prepare("call pair(?)"), b"2")
            return [client.results(command) for command in (raw.QUERY + b"call pair(2)", call, raw.QUERY + b"select 1")]

    direct = work(plain.direct())
    assert work(way_of("unlimited", "plain")) == direct and list(map(len, direct)) == [3, 3, 1]


def test_transactions_counts_and_new_ids(same):
    def work(way):
        with way.connect(autocommit=False) as connection, connection.cursor() as cursor:
            counts = [cursor.executemany("insert into scratch (body) values (%s)", ["a", "b"])]
            assert [(cursor.lastrowid,)] == rows(connection, "select last_insert_id()")
            counts.append(cursor.execute("update items set label = label where id < 4"))
            open_ = connection.server_status & 1
            connection.rollback()
            return (
                counts,
                open_,
                connection.server_status & 1,
                rows(connection, "select 1 from scratch where body = 'a'"),
            )

    assert same(work) == ([2, 0], 1, 0, [])


def test_use(same, shop):
    def work(way):
        with way.connect() as connection:
            connection.select_db(shop.name)
            return failure(connection, "use nowhere")[0], rows(connection, "select database(), count(*) from calls")

    assert same(work) == (1044, [(shop.name, 1)])


def test_only_one_s_own_query_can_be_killed(connect, plain, background, mark):
    owner, other = connect("unlimited", "plain"), connect("limited", "plain")
    running = background(rows, owner, f"select sleep(600) as {mark}")
    threads = sleeping(plain, mark), owner.thread_id()
    for thread in threads:
        for sql in (f"kill query {thread}", f"kill {thread}", f"kill query {thread} + 0", f"/*!kill {thread} */"):
            assert failure(other, sql)[1].startswith("bastion: ")
    assert sleepers(plain, mark)
    rows(connect("unlimited", "plain"), f"kill query {threads[0]}")
    running.exception(DEADLINE)
    assert rows(owner, "select 1") == [(1,)]


def test_opaque_does_not_let_another_kill_through(connect):
    victim, killer = connect("limited", "plain"), connect("unlimited", "plain")
    [(thread,)] = rows(victim, "select connection_id()")
    for sql in (f"kill {thread} + 0", f"{'/*! */' * 9} kill ({thread})"):
        assert "plain number" in failure(killer, sql)[1]
    assert rows(victim, "select 1") == [(1,)]


def test_the_loss_of_the_target_is_told(connect, plain, bastion, mark):
    connection = connect("unlimited", "plain")
    [(thread,)] = rows(connection, sql := f"select connection_id() as {mark}")
    plain.run(f"kill {thread}")
    session = bastion.event("action", text=sql)["session"]
    assert "was lost" in bastion.event("session.end", session=session)["reason"]
    failure(connection, "select 1")


@pytest.mark.slow
@pytest.mark.parametrize("on_server", ["false", "true"])
def test_jdbc(same, plain, on_server):
    def work(way):
        tls = f"&useSsl=true&serverSslCert={way.ca_file}" if way.ca_file else "&allowPublicKeyRetrieval=true"
        url = f"jdbc:mariadb://127.0.0.1:{way.port}/{plain.name}?useServerPrepStmts={on_server}{tls}"
        java = ["java", "-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/mariadb-java-client.jar"]
        command = [*java, Path(__file__).with_name("Jdbc.java"), url, way.user, way.password]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=2 * DEADLINE)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "batch of 300" in same(work)
