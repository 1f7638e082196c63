"""Same as direct, with psycopg and asyncpg."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness.postgres import sleeping
from tests.harness.waiting import DEADLINE
from tests.protocols.postgres.programs import with_asyncpg

pytestmark = pytest.mark.sample(3)


@pytest.fixture
def same_psycopg(same):
    def compare(work):
        def session(dsn):
            with psycopg.connect(dsn, autocommit=True) as connection:
                return work(connection)

        return same(session)

    return compare


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_every_type_comes_back_and_goes_in(same_psycopg, binary):
    def work(connection):
        cursor = connection.execute("select * from samples", binary=binary)
        rows, columns = cursor.fetchall(), [tuple(column) for column in cursor.description]
        values = [value for value in rows[0] if not isinstance(value, dict)]
        sql = "select " + ", ".join(["%b" if binary else "%t"] * len(values))
        return rows, columns, [connection.execute(sql, values, binary=binary).fetchall() for _ in range(7)]

    rows, _, _ = same_psycopg(work)
    assert "ação" in rows[0] and set(rows[1]) == {None}


def test_a_pipeline_too_long_for_any_buffer(same_psycopg):
    def work(connection):
        with connection.pipeline():
            cursors = [connection.execute("select %s::int, %s::text", (n, "x" * 20_000)) for n in range(400)]
        return [(n, len(text)) for cursor in cursors for n, text in cursor]

    assert same_psycopg(work) == [(n, 20_000) for n in range(400)]


def test_an_error_in_a_pipeline_undoes_and_skips_the_rest(same_psycopg):
    def work(connection):
        connection.execute("create temp table piped (id int primary key)")
        with pytest.raises(psycopg.errors.UniqueViolation), connection.pipeline():
            connection.cursor().executemany("insert into piped values (%s)", [(1,), (2,), (2,), (3,)])
        with connection.pipeline():
            connection.execute("insert into piped values (4)")
            connection.execute("alter table piped add column more int default 5")
            cursor = connection.execute("select * from piped")
        return cursor.fetchall()

    assert same_psycopg(work) == [(4, 5)]


@pytest.mark.parametrize("format", ["text", "csv", "binary"])
def test_copy_both_ways(same_psycopg, format):
    def work(connection):
        with connection.cursor().copy(f"copy samples to stdout (format {format})") as out:
            data = b"".join(out)
        connection.execute("create temp table copied (like samples)")
        cursor = connection.cursor()
        with cursor.copy(f"copy copied from stdin (format {format})") as into:
            for at in range(0, len(data), 11):
                into.write(data[at : at + 11])
        return data, cursor.rowcount, connection.execute("select * from copied").fetchall()

    assert same_psycopg(work)[1] == 2


def test_a_copy_that_the_client_gives_up(same_psycopg):
    def work(connection):
        with pytest.raises(ZeroDivisionError), connection.cursor().copy("copy scratch from stdin") as into:
            into.write_row((10, "given up"))
            raise ZeroDivisionError
        return connection.execute("select count(*) from scratch where id = 10").fetchone()

    assert same_psycopg(work) == (0,)


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_server_side_cursors(same_psycopg, binary):
    def work(connection):
        held = connection.cursor("held", binary=binary, withhold=True)
        with held, connection.transaction(), connection.cursor("inner", binary=binary, scrollable=True) as inner:
            held.execute("select label from items where id > %s order by id", (490,))
            inner.execute("select id, price from items order by id")
            inner.scroll(100)
            return held.fetchmany(2), inner.fetchmany(3), held.fetchall(), len(list(inner))

    assert same_psycopg(work)[3] == 397


def test_cancel_stops_that_query_alone(plain, connect, user, mark):
    first, second = connect(user, "plain"), connect(user, "plain")
    with ThreadPoolExecutor() as pool:
        one = pool.submit(first.execute, f"select pg_sleep(%s) as {mark}_one", (DEADLINE,))
        other = pool.submit(second.execute, f"select pg_sleep(%s) as {mark}_other", (DEADLINE,))
        sleeping(plain, f"{mark}_one")
        pid = sleeping(plain, f"{mark}_other")
        first.cancel_safe()
        assert one.exception().sqlstate == "57014"
        assert sleeping(plain, f"{mark}_other") == pid
        second.cancel()
        assert other.exception().sqlstate == "57014"
    assert first.execute("select 1").fetchone() == (1,)


def test_a_notification_reaches_an_idle_listener(plain, connect, user, mark):
    connection = connect(user, "plain")
    connection.execute(f"listen {mark}")
    plain.run(f"notify {mark}, 'from outside'")
    [first] = connection.notifies(timeout=DEADLINE, stop_after=1)
    connect(user, "plain").execute(f"notify {mark}, 'from inside'")
    [second] = connection.notifies(timeout=DEADLINE, stop_after=1)
    assert (first.channel, first.payload, second.payload) == (mark, "from outside", "from inside")


def test_notices(same_psycopg):
    def work(connection):
        seen = []
        connection.add_notice_handler(lambda n: seen.append((n.severity, n.message_primary, n.message_hint)))
        return connection.execute("select chatter() + %s", (1,)).fetchone(), seen

    assert same_psycopg(work) == ((4,), [("NOTICE", "one", "a hint"), ("WARNING", "two", None)])


def test_start_up_settings(same):
    def work(dsn):
        options = r"-c search_path=other,\ public -c extra_float_digits=2 --timezone=Asia/Tokyo"
        with psycopg.connect(dsn, options=options) as connection:
            names = ("search_path", "extra_float_digits", "timezone")
            shown = [connection.execute(f"show {name}").fetchone()[0] for name in names]
            told = [connection.info.parameter_status(name) for name in ("TimeZone", "server_version", "DateStyle")]
            return shown, told, connection.execute("select count(*) from items").fetchone()

    shown, _, count = same(work)
    assert (shown, count) == (["other, public", "2", "Asia/Tokyo"], (0,))


def test_a_bad_start_up_setting_gets_the_server_s_error(dsn):
    with pytest.raises(psycopg.OperationalError, match='invalid value for parameter "statement_timeout"'):
        psycopg.connect(dsn, options="-c statement_timeout=soon")


def test_another_encoding_where_nothing_is_limited(dsn_of):
    with psycopg.connect(dsn_of("unlimited", "plain"), client_encoding="latin1") as connection:
        assert connection.execute("select a_text, 'é' from samples where a_bool").fetchone() == ("ação", "é")


def test_asyncpg_prepares_and_fetches(same):
    async def work(connection):
        statement = await connection.prepare("select label, price from items where id = $1")
        rows = [await statement.fetchrow(n) for n in (1, 2)] + await connection.fetch("select * from samples")
        async with connection.transaction():
            rows += [row async for row in connection.cursor("select * from cheap order by id", prefetch=2)]
        return [tuple(row) for row in rows], [column.name for column in statement.get_attributes()]

    rows, names = same(lambda dsn: with_asyncpg(dsn, work))
    assert (rows[-1], names) == ((7, "item 7"), ["label", "price"])


def test_asyncpg_writes_in_bulk(same):
    async def work(connection):
        await connection.execute("create temp table bulk (id int, body text)")
        await connection.executemany("insert into bulk values ($1, $2)", [(n, "many") for n in range(200)])
        await connection.copy_records_to_table("bulk", records=[(n, None) for n in range(2000)])
        await connection.copy_from_query("select count(*), count(body) from bulk", output=(out := io.BytesIO()))
        return out.getvalue()

    assert same(lambda dsn: with_asyncpg(dsn, work)) == b"2200\t200\n"


def test_asyncpg_cancels(plain, dsn, mark):
    async def work(connection):
        task = asyncio.create_task(connection.fetch(f"select pg_sleep(100) as {mark}"))
        await asyncio.to_thread(sleeping, plain, mark)
        task.cancel()
        await asyncio.wait([task])
        return await connection.fetchval("select 'after'")

    assert with_asyncpg(dsn, work) == "after"
