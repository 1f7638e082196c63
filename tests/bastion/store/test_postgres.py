"""What callers rely on in SQLite holds in PostgreSQL, and nobody waits for ever."""

import asyncio
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import func, insert, select

from bastion.audit import event
from bastion.audit.verify import verify
from bastion.base.clock import Clock
from bastion.store import database as opening
from bastion.store import driver, tables
from bastion.store.database import StoreError
from bastion.store.relays import RelayRegistry, leads_here
from tests.harness.postgres import PASSWORD, url
from tests.harness.sockets import Relay
from tests.harness.waiting import DEADLINE, until

COUNT = select(func.count()).select_from(tables.checkpoints)


def add_next(db):
    db.execute(insert(tables.checkpoints).values(size=db.scalar(COUNT), note=""))


def write(store, change=add_next):
    with store.writing() as db:
        change(db)


def test_writers_on_two_nodes_take_turns_and_a_reader_sees_one_moment(store):
    a, b = store("a"), store("b")
    with a.reading() as db:
        assert db.scalar(COUNT) == 0
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(write, [a, b] * 20))
        assert db.scalar(COUNT) == 0
    assert asyncio.run(a.read(lambda db: db.scalar(COUNT))) == 40


def test_a_failed_change_is_undone_and_its_data_is_not_in_the_error(store):
    def twice(db):
        for _ in range(2):
            db.execute(insert(tables.spent_assertions).values(id="private words", expires=0))

    with pytest.raises(StoreError, match="duplicate key") as failure:
        write(a := store(), twice)
    assert "private" not in str(failure.value) and failure.value.__cause__ is None
    assert not asyncio.run(a.read(lambda db: db.execute(select(tables.spent_assertions)).all()))


def test_a_commit_waits_for_the_disk_even_if_the_server_would_not(store):
    with store().writing() as db:
        assert db.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


def test_a_server_that_takes_no_writes_is_not_read_either(store, database):
    with pytest.raises(StoreError, match="read-only"):
        store(url=lambda: database.dsn(options="-c default_transaction_read_only=on"))


def test_another_programs_database_is_not_taken_for_a_later_release(store, postgres):
    theirs = postgres.database("create table alembic_version as select '1975ea83b712' as version_num")
    with pytest.raises(StoreError, match="another program"):
        store(url=theirs.dsn)


def test_no_name_that_a_client_can_send_stops_the_log(node):
    storage, names = node(), ["a\0b", "a\uffff0b", "\uffff\0\uffff1", secrets.token_urlsafe(6000), "\U0001f600" * 900]
    storage.sealer.add([event.encode_unmasked("refusal", 0, {"user": name, "target": name}) for name in names])
    assert verify(storage.store, storage.log, storage.recordings).problems == []
    with storage.store.reading() as db:
        found = [db.scalars(select(tables.events.c.seq).filter_by(user=name)).all() for name in names[:3]]
    assert found == [[1], [2], [3]]


def test_connections_that_the_server_ended_are_replaced_unnoticed(store, database):
    write(a := store())
    database.run("select pg_terminate_backend(pid, 5000) from pg_stat_activity where application_name = 'bastion'")
    write(a)
    assert database.run("select count(*) from checkpoints") == [(2,)]


def test_a_database_that_answers_nothing_is_given_up_and_then_used_again(store, postgres, database, monkeypatch):
    with closing(Relay(postgres.port)) as relay:
        a = store(url=lambda: url(relay.port, "app", PASSWORD, database.name, sslmode="disable"))
        with monkeypatch.context() as patch:
            patch.setattr(driver, "TIMEOUT", 0.2)
            patch.setattr(driver.StoreConnection, "timeout", 0.2)
            with pytest.raises(StoreError, match="did not answer"), a.reading(long=False) as db:
                relay.homeward.clear()
                db.scalar(COUNT)
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="did not answer"):
            patch.setattr(opening, "ANSWER_SECONDS", 0.2)
            asyncio.run(a.read(lambda db: db.scalar(COUNT)))
        relay.resume()
        write(a)


@pytest.mark.slow
def test_a_writer_that_freezes_in_the_middle_of_a_batch_is_cut_off(store, database):
    a, b = store("a"), store("b")
    with pytest.raises(StoreError), a.writing() as db:
        add_next(db)
        link = db.connection.driver_connection.pgconn
        # With no Sync after it, none of the server's own limits runs.
        link.enter_pipeline_mode()
        link.send_query_params(b"select 1", [])
        link.send_flush_request()
        link.flush()
        write(b, lambda db: db.execute(insert(tables.checkpoints).values(size=7, note="")))
    assert database.run("select size from checkpoints") == [(7,)]


def test_erasing_on_one_node_waits_for_what_another_preserves_and_notices_a_lost_lock(store, database):
    a, b, inside = store("a"), store("b"), threading.Event()
    asking = "select count(*) from pg_stat_activity where query like 'SELECT pg_try_advisory_xact_lock(%'"

    def erase():
        with b.erasing() as still_alone:
            inside.set()
            database.run("select pg_terminate_backend(pid, 5000) from pg_locks where classid = x'42415354'::int")
            still_alone()
            inside.clear()

    with ThreadPoolExecutor(1) as thread:
        with a.preserved():
            erasing = thread.submit(erase)
            until(lambda: database.run(asking) == [(1,)] or inside.is_set())
            with a.preserved():
                assert not inside.is_set()
        assert isinstance(erasing.exception(DEADLINE), StoreError) and inside.is_set()


def test_one_turn_holds_across_nodes(store):
    async def both(a, b):
        async with a.exclusive("users"), b.exclusive("hosts"):
            with pytest.raises(BlockingIOError):
                async with b.exclusive("users"):
                    pass
        async with b.exclusive("users"):
            return True

    assert asyncio.run(both(store("a"), store("b")))


class Later(Clock):
    ahead = 0

    def monotonic(self):
        return super().monotonic() + self.ahead


def test_one_relay_leads_and_stops_before_another_takes_over(store, database):
    a, b, clock = store("a"), store("b"), Later()
    relays = worker, first, second = RelayRegistry(a, clock, 1), RelayRegistry(a, clock), RelayRegistry(b, clock)

    async def story():
        for relay in relays * 2:
            await relay.heartbeat()
        assert [relay.leads for relay in relays] == [False, True, False]
        assert worker.live == {f"{a.node}/0", f"{a.node}/1", f"{b.node}/0"}
        assert (leads_here(a), leads_here(b)) == (True, False)
        clock.ahead = 8
        assert not first.leads
        database.run("update relays set seen = seen - 11000000")
        await second.heartbeat()
        assert second.leads and second.live == {second.name}
        await first.heartbeat()
        assert not first.leads
        await second.aclose()
        await first.heartbeat()
        assert first.leads and first.live == {first.name}

    asyncio.run(story())


def test_on_sqlite_relays_see_each_other_without_the_database(tmp_path):
    async def story(store):
        first, second = RelayRegistry(store, Clock()), RelayRegistry(store, Clock(), 1)
        for relay in (second, first):
            await relay.heartbeat()
        assert first.live == {first.name, second.name} and first.leads and not second.leads
        await second.aclose()
        assert await first.poll() == {first.name}
        await first.aclose()

    with closing(opening.Store(tmp_path)) as store:
        asyncio.run(story(store))


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:hunter@two@127.0.0.1/db",
        "postgresql://app:hunter/two@127.0.0.1/db",
        "postgresql://app:hunter%zz@127.0.0.1/db",
        "postgresql://app:hunter@127.0.0.1/db?colour=red",
        "mysql://app:hunter@127.0.0.1/db",
        "hunter",
    ],
)
def test_a_bad_url_is_explained_without_its_password(text):
    with pytest.raises(StoreError, match="write it like postgresql://") as failure:
        driver.parse(text)
    assert "hunter" not in str(failure.value)
