"""Bulk statements, through a real relay: they pass, and the gate misses nothing in them."""

import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.harness.grants import grant
from tests.harness.people import listed
from tests.harness.postgres import SUPERUSER, by_listener, listener
from tests.harness.samples import CPF
from tests.harness.waiting import until

# As many as have more tokens than the parser may be given.
ROWS = 30_000


def insert(last="'Last Person'", count=ROWS):
    rows = ",".join(f"({n + 100}, 'Person {n}', 'u{n}@x.test', {'NULL' if n % 3 else n})" for n in range(count))
    return f"insert into customers (id, name, email, note) values {rows}, (99, {last}, NULL, 'cpf {CPF}')"


@pytest.fixture
def ana(connect):
    """Its transaction is never committed."""
    return connect("ana", "shop", autocommit=False).cursor()


@pytest.mark.slow
def test_a_bulk_insert_passes_and_is_logged_and_recorded_without_its_masked_values(bastion, ana, mark):
    ana.execute(f"{insert()} /* {mark} */")
    assert ana.rowcount == ROWS + 1
    ana.connection.close()
    event = until(lambda: next((e for e in bastion.events(type="action") if mark in e.get("text", "")), None), "it")
    assert event["text"].count("'***'") == 2 * ROWS + 1
    assert f"({ROWS + 99}, '***', '***', NULL), (99, '***', NULL, 'cpf ***" in event["text"]
    bastion.event("session.end", session=event["session"])
    stored = list(bastion.stored().values())
    assert not any(value in data for data in stored for value in (b"Person 29", b"u29999@", CPF.encode()))
    assert any(json.dumps(event["text"]).encode() + b',"arguments"' in data for data in stored)


@pytest.mark.parametrize("place", ["first", "last"])
def test_one_mask_among_the_rows_is_refused(ana, place):
    sql = insert(count=1000).replace("'Person 1'" if place == "first" else "'Person 998'", "'***'")
    with pytest.raises(psycopg.Error, match="name holds a mask"):
        ana.execute(sql)


def test_one_subquery_among_the_rows_is_judged(ana):
    sql = insert(count=1000).replace("test', 900)", "test', (select max(name) from customers))")
    with pytest.raises(psycopg.Error, match=r"bastion: .*name"):
        ana.execute(sql)


def test_a_rule_reads_all_of_a_long_statement(connect):
    keys = ", ".join(map(str, range(10_000)))
    cursor = connect("ana", "ruled").cursor()
    cursor.execute(f"select count(*) from orders where id in ({keys})")
    assert cursor.fetchone() == (2,)
    with pytest.raises(psycopg.Error, match="refused by rule"):
        cursor.execute(f"select count(*) from orders where id in ({keys}) and 'a' <> 'pg_sleep(0)'")


def test_everyone_in_a_long_list_is_a_subject(bastion, ana, mark):
    emails = ",".join(f"'{mark}{n}@example.com'" for n in range(1000))
    ana.execute(f"select id from customers where email in ({emails})")
    until(lambda: listed(bastion.auditor, "audit", "subject", f"{mark}998@example.com"), "the subject")


def test_a_query_of_many_statements_is_one_transaction(ana, shop):
    ana.connection.autocommit = True
    sql = "".join(f"insert into notes values ({n + 7000}, 'é; {n}');" for n in range(250))
    with pytest.raises(psycopg.errors.UniqueViolation):
        ana.execute(f"{sql} insert into notes values (7000, 'again')")
    assert shop.run("select count(*) from notes where id >= 7000") == [(0,)]
    ana.execute(f"{sql} delete from notes where id >= 7000")
    counts = [ana.rowcount for _ in ana.results()]
    assert counts == [1] * 250 + [250]


def test_a_long_statement_that_the_server_cannot_parse_is_logged_starred(bastion, ana, mark):
    with pytest.raises(psycopg.errors.SyntaxError):
        ana.execute(f"{insert(count=1000)} {mark}")
    event = until(lambda: next((e for e in bastion.events(type="action") if mark in e.get("text", "")), None), "it")
    assert "Person" not in event["text"]


def test_a_statement_is_not_run_under_masks_that_changed_while_it_was_analysed(start_bastion, postgres, issuer):
    database = postgres.database("create table t (name text, city text); insert into t values ('Ana', 'Natal')")
    mask, grants = {"id": "m", "targets": ["shop"], "fields": {"t.name": "name"}}, [grant("ana", ["shop"])]
    server = start_bastion(listener() | {"targets": {"shop": database.target()}}, {"grant": grants, "mask": [mask]})
    dsn, waiting = by_listener(server, "shop", issuer.token("ana")), "select 1 from pg_locks where not granted"
    with psycopg.connect(dsn, autocommit=True) as ana, database.connect(SUPERUSER) as own, ThreadPoolExecutor() as pool:
        with own.transaction():
            # The analysis waits for this.
            own.execute("lock table pg_inherits")
            answer = pool.submit(ana.execute, "select city from t")
            until(lambda: own.execute(waiting).fetchall(), "the look-up")
            server.reload(policy={"grant": grants, "mask": [mask | {"fields": {"t.name": "name", "t.city": "city"}}]})
        with pytest.raises(psycopg.Error, match="the policy changed"):
            answer.result()
