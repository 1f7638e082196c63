"""The cheap ways to check the catalogue give what a look-up would: a table's definition, and its metadata lock."""

import asyncio
import socket
from contextlib import closing
from types import SimpleNamespace

import pymysql
import pytest

from protocols.contract import Upstream
from protocols.database.upstream import DatabaseCredential
from protocols.mysql import catalogue_connection
from protocols.mysql.analysis import facts
from protocols.mysql.analysis.facts import FactReader
from protocols.mysql.catalogue_connection import CatalogueConnection
from tests.harness.mysql import PASSWORD
from tests.harness.waiting import until
from tests.protocols.mysql.programs import rows

SCHEMA = """
create table t (id int auto_increment primary key, note int, pay int, `AUTO_INCREMENT=1 x` int);
create table spare (id int, pay int);
create view v as select note from t;
"""
CHANGES = [
    "alter table t change note gone int, change pay note int",
    "alter table t modify note int after pay",
    "alter table t drop note, add note int as (pay) virtual after id",
    "alter table t modify note text",
    "alter table t change `AUTO_INCREMENT=1 x` `AUTO_INCREMENT=2 x` int",
    "alter table t engine = myisam",
    "rename table t to gone, spare to t",
    "drop table t",
    "drop table t; create view t as select pay as note from spare",
    "create or replace view v as select pay as note from t",
    "create function hex(n int) returns int deterministic return 1",
]


class Checker:
    """A reader on a connection of its own. `sent` has its queries."""

    def __init__(self, database, login="reader"):
        async def log_in(logging_in):
            credential = DatabaseCredential(database.name, None, 1 << 24, "test", PASSWORD)
            address = "127.0.0.1", database.server.port
            self.server = await logging_in(Upstream(socket.create_connection(address), *address, login, credential))
            results = self.server.results
            self.server.results = lambda sql: self.sent.append(sql) or results(sql)
            return self.server

        self.sent, self.runner = [], asyncio.Runner()
        self.run, self.database = self.runner.run, database
        self.connection = CatalogueConnection(SimpleNamespace(log_in=log_in))
        is_mariadb = database.server.vendor == "mariadb"
        self.reader = FactReader(self.connection.ask, is_mariadb, self.connection)
        self.plain = FactReader(self.connection.ask, is_mariadb)

    def facts(self, *names):
        return [("relation" if name else "functions", self.database.name, name) for name in names]

    def read(self, *names, times=1):
        """What the last read gave, and `sent` has only its queries."""
        for _ in range(times):
            self.sent.clear()
            found = self.run(self.reader.read(self.facts(*names)))
        return found

    def looked_up(self, *names):
        return self.run(self.plain.read(self.facts(*names)))

    def close(self):
        async def close():
            self.connection.close()

        self.run(close())
        self.runner.close()


@pytest.fixture
def checker(server, monkeypatch):
    monkeypatch.setattr(facts, "BURST_SECONDS", 0)
    with closing(Checker(server.database(SCHEMA), "app")) as made:
        yield made


@pytest.fixture
def locker(checker, monkeypatch):
    """It holds the lock of `t`, however slow the machine is."""
    monkeypatch.setattr(facts, "BURST_SECONDS", 60)
    monkeypatch.setattr(catalogue_connection, "_SURE_SECONDS", 60)
    checker.read("t", times=15)
    return checker


def is_locked(database):
    with database.connect() as other:
        try:
            rows(other, "set lock_wait_timeout = 0")
            rows(other, "alter table t comment 'changed'")
        except pymysql.OperationalError as error:
            return error.args[0] == 1205
    return False


@pytest.mark.sample(4)
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_noticed_by_the_definitions(checker, change):
    names = "t", "v", ""
    before = checker.read(*names, times=5)
    [sent] = checker.sent
    assert "SHOW CREATE TABLE" in sent and "information_schema.columns" not in sent
    checker.database.run(change, "app")
    assert checker.read(*names) == checker.looked_up(*names) != before


def test_new_rows_and_indexes_change_nothing(checker):
    before = checker.read("t", times=5)
    for _ in range(2):
        checker.database.run("insert into t (note) values (1)")
        assert checker.read("t") == before and len(checker.sent) == 1
    checker.database.run("create index i on t (note)")
    assert checker.read("t") == before


def test_a_table_that_the_login_sees_only_in_part_is_always_looked_up(server):
    database = server.database(SCHEMA)
    login = database.name
    database.run(f"create user {login} identified by '{PASSWORD}'; grant delete, select (note) on t to {login}")
    with closing(Checker(database, login)) as checker:
        before = checker.read("t", times=5)
        database.run(f"grant select (pay) on t to {login}")
        assert checker.read("t") == checker.looked_up("t") != before


@pytest.mark.slow
def test_a_table_is_read_while_a_session_has_it_to_itself_or_a_flush_waits(checker, background, monkeypatch):
    before = checker.read("t", times=5)
    monkeypatch.setattr(facts, "BURST_SECONDS", 60)
    with checker.database.connect() as holder:
        rows(holder, "lock tables t write")
        assert checker.read("t", times=12) == before and not checker.connection.transaction
        rows(holder, "lock tables t read")
        flushed = background(checker.database.run, "flush tables t")
        waits = "select 1 from information_schema.processlist where info = 'flush tables t' and state like 'Waiting%'"
        until(lambda: checker.database.run(waits), "the flush to wait")
        assert checker.read("t") == before
    flushed.result()


def test_in_a_burst_nothing_is_asked_because_nothing_can_change(locker):
    assert locker.sent == [] and is_locked(locker.database)
    locker.run(locker.connection.unlock())
    assert not is_locked(locker.database)
    locker.database.run(CHANGES[0])
    assert locker.read("t") == locker.looked_up("t")


def test_a_lock_is_freed_for_a_change_that_waits(locker, background):
    before, changed = locker.read("t"), background(locker.database.run, CHANGES[0])

    async def expire():
        expiring = asyncio.create_task(locker.connection.expire())
        await asyncio.wrap_future(changed)
        await locker.connection.ask("DO 0")
        expiring.cancel()

    locker.run(expire())
    assert locker.read("t") == locker.looked_up("t") != before


def test_unlocking_waits_for_a_release_that_is_under_way(locker):
    async def unlock_twice():
        first = asyncio.create_task(locker.connection.unlock())
        await asyncio.sleep(0)
        await locker.connection.unlock()
        return first.done()

    assert locker.run(unlock_twice())


def test_a_lock_that_went_with_its_connection_is_not_relied_on(locker):
    before = locker.read("t")
    locker.database.run(f"kill {locker.server.id}; {CHANGES[0]}")
    locker.run(locker.server.stream.wait_eof())
    assert locker.read("t") == locker.looked_up("t") != before


@pytest.mark.slow
def test_the_server_frees_the_lock_of_a_relay_that_is_frozen(locker):
    until(lambda: not is_locked(locker.database), "the server to end the connection")


@pytest.mark.parametrize(
    "traits",
    [
        {"wsrep_on": "ON"},
        {"innodb_read_only": "ON"},
        {"aurora_version": "3.08.0"},
        {"version": "8.0.11-TiDB-v8.5.0"},
    ],
)
def test_a_server_that_may_not_wait_for_locks_is_asked_every_time(checker, monkeypatch, traits):
    variables = {"version": "8.4.0", "innodb_read_only": "OFF"} | traits
    query = " UNION ".join(f"SELECT '{name}', '{value}'" for name, value in variables.items())
    monkeypatch.setattr(catalogue_connection, "_TRAITS", query)
    monkeypatch.setattr(facts, "BURST_SECONDS", 60)
    checker.read("t", times=15)
    assert len(checker.sent) == 1 and not is_locked(checker.database)


def test_a_burst_goes_on_under_a_new_lock_in_one_flight(locker):
    first, locker.connection._sure_until = locker.connection.transaction, 0
    locker.read("t")
    assert len(locker.sent) == 1 and locker.connection.transaction == first + 1 and is_locked(locker.database)


def test_a_lost_connection_is_not_opened_again_to_free_its_locks(locker):
    lost = locker.server
    locker.database.run(f"kill {lost.id}")
    locker.run(lost.stream.wait_eof())
    locker.run(locker.connection.unlock())
    assert locker.server is lost and locker.connection.losses == 1


def test_a_table_that_the_catalogue_leaves_out_may_have_a_change_waiting():
    found = {"left out": (), "t": (("table", "BASE TABLE", "InnoDB"),), "v": (("table", "VIEW", ""),)}
    assert facts.lockable({("relation", "d", name): each for name, each in found.items()}) == [
        "`d`.`left out`",
        "`d`.`t`",
    ]
