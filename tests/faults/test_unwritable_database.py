"""The database can be read, and takes no writes."""

import secrets
import sqlite3
from contextlib import closing

import httpx
import pytest

from tests.faults.levers import echoed
from tests.harness.daemon import free_port
from tests.harness.waiting import until

pytestmark = pytest.mark.slow


@pytest.fixture
def start(start_bastion):
    return lambda **config: start_bastion({"listen": {"metrics": f"127.0.0.1:{free_port()}"}, **config})


def database_up(bastion):
    metrics = httpx.get(f"http://{bastion.config['listen']['metrics']}/metrics", trust_env=False).text
    return 'bastion_database_up{worker="0"} 1' in metrics


def wait_until_unwritable(bastion):
    until(lambda: "the database cannot be written" in bastion.http.get("/readyz").text, lambda: bastion.log)
    assert not database_up(bastion)


def wait_until_well(bastion):
    until(bastion.ready, lambda: bastion.log)
    assert database_up(bastion) and bastion.user("bruno").ssh("web-1@bastion", "echo back").stdout == b"back\n"


def test_sqlite_that_another_program_has_locked(start):
    bastion = start()
    cat = bastion.user("ana").start("ssh", "web-1@bastion", "cat")
    assert echoed(cat, "before")
    with closing(sqlite3.connect(bastion.state / "bastion.db", isolation_level=None)) as db:
        db.execute("BEGIN EXCLUSIVE")
        wait_until_unwritable(bastion)
        assert echoed(cat, "meanwhile")
    wait_until_well(bastion)


def test_postgres_that_has_become_read_only(start, postgres):
    database = postgres.database()
    bastion = start(storage={"database": database.dsn(), "key": secrets.token_hex(32)})
    database.run("""
        create function refuse() returns trigger language plpgsql as $$ begin raise read_only_sql_transaction; end $$;
        create trigger refuse before insert or update or delete on relays execute function refuse()
    """)
    wait_until_unwritable(bastion)
    database.run("drop function refuse cascade")
    wait_until_well(bastion)
