"""Same as direct, with PostgreSQL's own programs and with pgJDBC."""

import re
import signal
import subprocess

import pytest

from tests.harness.postgres import binary, sleeping
from tests.harness.waiting import DEADLINE
from tests.protocols.postgres.programs import ENV, jdbc, psql, run

pytestmark = pytest.mark.sample(4)

SCRIPTS = {
    "results": (
        r"""
        select * from samples;
        select from items limit 2;
        select * from cheap where false;
        select 1 as a \; select 2 as b \; select 'ação' as c;
        ;
        /* only a comment */;
        explain (costs off) select * from cheap where id = 3;
        select id, label from items \gdesc
        \set FETCH_COUNT 3
        select * from cheap order by id;
        """,
        "item 7",
    ),
    "errors": (
        r"""
        \set VERBOSITY verbose
        select nothing from items;
        select 'é' \; select * from nowhere;
        select 1 / (3 - id) from items order by id;
        insert into items values (1, 'again', 1);
        select chatter();
        drop table if exists nowhere;
        """,
        "Key (id)=(1) already exists",
    ),
    "transactions": (
        r"""
        begin isolation level repeatable read;
        set transaction read write;
        insert into scratch values (1, 'kept');
        savepoint here;
        insert into scratch values (1, 'twice');
        select 1;
        select * from items;
        rollback to here;
        update scratch set body = upper(body) where id = 1 returning *;
        rollback;
        insert into scratch values (2, 'half') \; select 1 / 0;
        select count(*) from scratch where id = 2;
        commit;
        select 1 \; begin \; insert into scratch values (3, 'open');
        rollback;
        select count(*) from scratch where id = 3;
        vacuum scratch;
        select 1 \; vacuum scratch;
        vacuum scratch \; select 1;
        lock scratch \; set local work_mem = '5MB' \; declare c cursor for select 5 \; fetch c;
        create temp table late (id int unique initially deferred) \; insert into late values (1), (1) \; select;
        select * from late;
        """,
        "current transaction is aborted",
    ),
    "state": (
        r"""
        create temp table mine as select id from items where id < 4;
        alter table mine add column more text default 'x';
        prepare one(int) as select * from mine where id = $1;
        execute one(2);
        deallocate one;
        begin;
        declare walk scroll cursor for select * from mine order by id;
        fetch 2 from walk;
        fetch backward 1 from walk;
        commit;
        set search_path = other, public;
        select * from items;
        set datestyle = 'German';
        select a_date from samples;
        discard all;
        select count(*) from items;
        """,
        "29.02.1984",
    ),
    "copy": (
        "create temp table copied (id int, body text);\n"
        "copy copied from stdin;\n1\tone\\ttab\n2\t\\N\n\\.\n"
        "copy copied from stdin;\nbad\trow\n\\.\n"
        "copy copied to stdout;\n"
        "\\copy (select * from samples) to stdout with csv header\n",
        "one\\ttab",
    ),
    "catalogue": ("\\dt\n\\d items\n\\d+ cheap\n\\df\n\\dn\n\\dT\n", "items_pkey"),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_psql(same, name):
    script, expected = SCRIPTS[name]
    _, out, err = same(lambda dsn: psql(dsn, script))
    assert expected in out + err


def test_psql_through_a_tunnel(plain, tunnel):
    script = "".join(script for script, _ in (SCRIPTS["results"], SCRIPTS["copy"]))
    assert psql(tunnel, script) == psql(plain.dsn(), script)


def test_a_syntax_error_is_an_error_and_the_session_goes_on(dsn):
    _, out, err = psql(dsn, "selec 1;\nselect 'after';", "-At")
    assert out == "after\n" and 'syntax error at or near "selec"' in err


def interrupt(plain, dsn, mark):
    command = [binary("psql"), "-X", "-v", "VERBOSITY=verbose", dsn, "-c", f"select pg_sleep(100) as {mark}"]
    with subprocess.Popen(command, env=ENV, stderr=subprocess.PIPE, text=True) as process:
        try:
            sleeping(plain, mark)
            process.send_signal(signal.SIGINT)
            return process.communicate(timeout=DEADLINE)[1]
        finally:
            process.kill()


def test_ctrl_c_in_psql(plain, dsn, mark):
    assert "57014" in interrupt(plain, dsn, mark)


def test_ctrl_c_through_a_tunnel(plain, tunnel, mark):
    assert "57014" in interrupt(plain, tunnel, mark)


@pytest.mark.slow
def test_pgbench(plain, dsn):
    try:
        status, _, err = run("pgbench", "-i", dsn)
        assert status == 0, err
        assert plain.run("select count(*) from pgbench_accounts") == [(100_000,)]
        for mode in ("simple", "extended", "prepared"):
            status, out, err = run("pgbench", "-n", "-M", mode, "-c", 3, "-t", 10, dsn)
            assert status == 0 and "actually processed: 30/30" in out, err
        [(count, moved)] = plain.run("select count(*), sum(delta) from pgbench_history")
        assert count == 90 and plain.run("select sum(abalance) from pgbench_accounts") == [(moved,)]
    finally:
        plain.run("drop table if exists pgbench_accounts, pgbench_branches, pgbench_history, pgbench_tellers")


@pytest.mark.parametrize("options", [[], ["--inserts"]], ids=["copy", "inserts"])
def test_pg_dump(same, options):
    def dump(dsn):
        status, out, err = run("pg_dump", *options, dsn)
        # These lines hold a key that is random for each dump.
        return status, re.sub(r"(?m)^\\(un)?restrict .*", "", out), err

    status, out, _ = same(dump)
    assert status == 0 and "item 500" in out and "CREATE VIEW public.cheap" in out


@pytest.mark.slow
def test_pgjdbc(plain, dsn_of, tunnel):
    direct, *others = jdbc("tour", plain.dsn(), dsn_of("unlimited", "plain"), dsn_of("limited", "plain"), tunnel)
    assert all(seen in direct for seen in ("other,public|", "77s|", "items_pkey", "batch of 300", "23505"))
    assert others == [direct] * 3
