"""Orders of protocol messages that no driver sends, in which a name comes to mean something else."""

from contextlib import closing

import psycopg
import pytest

from tests.harness.postgres_raw import (
    SYNC,
    Raw,
    bind,
    describe,
    execute,
    extended,
    fields,
    message,
    parse,
    query,
    strings,
)
from tests.leaks.twins import secrets_in

pytestmark = pytest.mark.sample(4)

NAMES = "select name from customers order by id"
TITLES = "select title from products order by id"
BEGIN = query("begin")
ELSEWHERE = extended("set search_path = lookalike, public")


def close(kind, name):
    return message("C", kind.encode() + strings(name))


def late(sql, meanwhile):
    """Binds a statement, and executes it only after something else has run."""
    return parse(sql, "late") + bind(portal="late", statement="late") + meanwhile + execute("late") + SYNC


def run(*statements):
    return b"".join(map(extended, statements))


# Each item ends in one ReadyForQuery.
READS = {
    "no-describe": [extended(NAMES) + SYNC],
    "mixed-formats": [extended("select name, born, salary, profile from customers", formats=(1, 0, 1, 1)) + SYNC],
    "row-by-row": [parse(NAMES) + bind() + execute(rows=1) * 3 + SYNC],
    "portals-interleaved": [
        parse(NAMES)
        + bind(portal="a")
        + parse(TITLES)
        + bind(portal="b")
        + (execute("b", 1) + execute("a", 1)) * 2
        + SYNC
    ],
    "describe-another-portal": [
        parse(TITLES) + bind(portal="b") + parse(NAMES) + bind() + describe("P", "b") + execute() + SYNC
    ],
    "failed-parse-keeps-statement": [
        parse(NAMES, "s") + SYNC,
        parse(TITLES, "s") + SYNC,
        bind(statement="s") + execute() + SYNC,
    ],
    "skipped-parse-keeps-statement": [
        parse(NAMES, "s") + SYNC,
        extended("select 1 / 0") + close("S", "s") + parse(TITLES, "s") + SYNC,
        bind(statement="s") + execute() + SYNC,
    ],
    "failed-bind-keeps-portal": [
        BEGIN,
        parse(NAMES) + bind(portal="a") + run("savepoint s") + parse(TITLES) + bind(portal="a") + SYNC,
        query("rollback to s"),
        execute("a") + SYNC,
    ],
    "long-statement-name": [
        parse(TITLES, "s" * 63 + "a") + close("S", "s" * 63 + "b") + parse(NAMES, "s" * 63 + "c") + SYNC,
        bind(statement="s" * 63 + "a") + execute() + SYNC,
    ],
    "portal-fetched-by-sql": [BEGIN, parse(NAMES) + bind(portal="c") + run("fetch all c") + SYNC],
    "portal-takes-cursors-name": [
        BEGIN,
        run(f"declare c cursor for {TITLES}") + close("P", "c") + parse(NAMES) + bind(portal="c") + SYNC,
        query("fetch all c"),
    ],
    "cursor-executed-as-portal": [
        BEGIN,
        parse(TITLES) + bind(portal="c") + run("close c", f"declare c cursor for {NAMES}") + execute("c") + SYNC,
    ],
    "statement-executed-by-sql": [
        query(f"prepare s as {TITLES}"),
        close("S", "s") + parse(NAMES, "s") + run("execute s") + SYNC,
    ],
    "prepared-bound-as-statement": [
        parse(TITLES, "s") + run("deallocate s", f"prepare s as {NAMES}") + bind(statement="s") + execute() + SYNC
    ],
    "path-changes-after-parse": [parse(TITLES, "s") + ELSEWHERE + bind(statement="s") + execute() + SYNC],
    "path-changes-after-bind-of-copy": [BEGIN, late(f"copy ({TITLES}) to stdout", ELSEWHERE)],
    "path-changes-after-bind-of-prepare": [BEGIN, late(f"prepare p as {TITLES}", ELSEWHERE), query("execute p")],
    "path-changes-after-bind-of-execute": [BEGIN, query(f"prepare p as {TITLES}"), late("execute p", ELSEWHERE)],
    "cursor-changes-after-bind-of-fetch": [
        BEGIN,
        query(f"declare c cursor for {TITLES}"),
        late("fetch all c", run("close c", f"declare c cursor for {NAMES}")),
    ],
    "prepared-changes-after-bind-of-execute": [
        BEGIN,
        query(f"prepare p as {TITLES}"),
        late("execute p", run("deallocate p", f"prepare p as {NAMES}")),
    ],
    "fetch-is-a-portal-itself": [
        BEGIN,
        query(f"declare c cursor for {TITLES}"),
        parse("fetch all c") + bind(portal="f") + run("close c", f"declare c cursor for {NAMES}", "fetch all f") + SYNC,
    ],
    "setting-undone-before-it-is-reported": [
        run(
            "set standard_conforming_strings = off",
            r"select 'a\' || ' || name from customers --'",
            "reset standard_conforming_strings",
        )
        + SYNC
    ],
}
WRITES = {
    "view-changes-after-bind-of-declare": [
        BEGIN,
        query(f"create temp view v as {TITLES}"),
        late(
            "declare c cursor for table v", run("create or replace temp view v (title) as select name from customers")
        ),
        query("fetch all c"),
    ],
    "view-changes-after-bind-of-create-as": [
        BEGIN,
        query(f"create temp view v as {TITLES}"),
        late(
            "create temp table t as table v", run("create or replace temp view v (title) as select name from customers")
        ),
        query("table t"),
    ],
    "table-shadows-parsed-statement": [
        BEGIN,
        run("create temp table first ()") + parse("select label from directory", "s") + SYNC,
        run("create temp table directory (label text)") + bind(statement="s") + execute() + SYNC,
    ],
    "table-shadows-after-bind-of-rename": [
        BEGIN,
        query("create temp table badges (holder text)"),
        late("alter table badges rename holder to x", run("drop table badges")),
        query("select x from badges"),
    ],
}
SCRIPTS = [pytest.param("reader", script, id=name) for name, script in READS.items()]
SCRIPTS += [pytest.param("writer", script, id=name) for name, script in WRITES.items()]


def replies(twin, user, script):
    with closing(Raw.logged_in(twin.dsn(user))) as client:
        answers = [client.ask(batch) for batch in script]
        assert [answer[-1][0] for answer in answers] == ["Z"] * len(script), answers
        client.ask(query("rollback"))
    # A description has the ids of tables in it, which differ.
    said = [(kind, body) for answer in answers for kind, body in answer if kind != "T"]
    return [(kind, repr(fields(body)).replace(twin.name, "twin") if kind == "E" else body) for kind, body in said]


@pytest.mark.parametrize(("user", "script"), SCRIPTS)
def test_messages_in_any_order_leak_nothing(twins, user, script):
    assert secrets_in(repr(replies(twins.first, None, script)).encode())
    first, second = (replies(twin, user, script) for twin in (twins.first, twins.second))
    assert first == second
    assert not secrets_in(repr(first).encode())


@pytest.mark.parametrize("options", ["-c standard_conforming_strings=off", "--Standard-Conforming-Strings=0"])
def test_start_up_options_cannot_change_how_text_is_read(twins, options):
    with psycopg.connect(twins.first.dsn(options=options)) as direct:
        assert direct.execute("show standard_conforming_strings").fetchall() == [("off",)]
    with pytest.raises(psycopg.OperationalError, match=r"bastion: .*standard_conforming_strings"):
        psycopg.connect(twins.first.dsn("reader", options=options))


def test_a_search_path_from_start_up_is_followed(twins):
    with psycopg.connect(twins.first.dsn("reader", options="-c search_path=lookalike")) as connection:
        assert connection.execute("select id, title from products where id = 1").fetchall() == [(1, "***")]
