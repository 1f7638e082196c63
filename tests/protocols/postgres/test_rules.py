"""Grants and rules refuse as the server itself would: with an error, and the transaction failed."""

import psycopg
import pytest
from psycopg.pq import TransactionStatus

from tests.harness.postgres_raw import SYNC, bind, error_in, execute, extended, kinds, parse, query

REFUSED = "delete from ledger where id = 1"


def refusal(connection, sql, *arguments, **options):
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match=r"^bastion: ") as caught:
        connection.execute(sql, *arguments, **options)
    return str(caught.value)


@pytest.fixture
def ana(connect, ruled):
    """No test here may change these tables."""
    everything = "select (select json_agg(o order by id) from orders o), (select json_agg(l) from ledger l)"
    before = ruled.run(everything)
    yield connect("ana", "ruled")
    assert ruled.run(everything) == before


@pytest.fixture
def entries(ruled, mark):
    return lambda: ruled.run(f"select count(*) from entries where word = '{mark}'")[0][0]


@pytest.mark.parametrize(
    ("rule", "sql"),
    [
        ("no-drop", "drop table orders"),
        ("no-drop", "truncate ledger"),
        ("no-salaries", "select amount from public.salaries"),
        ("no-salaries", "select * from pay"),
        ("no-salaries", "select id from orders where exists (select from salaries)"),
        ("keep-ledger", REFUSED),
        ("keep-ledger", f"with gone as ({REFUSED} returning id) select * from gone"),
        ("keep-ledger", f"explain analyze {REFUSED}"),
        ("whole-patients", "select * from patients"),
        ("whole-patients", "select p from patients p"),
        ("no-health", "select upper(diagnosis) from patients"),
        ("no-sleep", "select pg_sleep(0)"),
        ("needs-where", "delete from orders"),
        ("needs-where", "update orders set total = 0"),
    ],
)
def test_a_rule_refuses_by_name(ana, rule, sql):
    assert rule in refusal(ana, sql)
    assert rule in refusal(ana, sql, prepare=True)
    assert ana.execute("select 1").fetchone() == (1,)


@pytest.mark.parametrize(
    "sql",
    [
        "select id, ward from patients",
        "select count(*) from patients",
        "select * from ledger",
        "update orders set total = total where id = 1",
        "update ledger set amount = amount",
        "select 'drop table salaries'",
    ],
)
def test_a_near_miss_is_allowed(ana, sql):
    assert ana.execute(sql).rowcount >= 1


def test_a_refusal_and_an_alert_are_logged(bastion, ana, mark):
    sql = f"delete from ledger as {mark} where id = 1"
    refusal(ana, sql)
    action = bastion.event("action", text=sql)
    assert (action["decision"], action["user"]) == ("deny", "ana") and "keep-ledger" in action["rules"]
    bastion.event("alert", session=action["session"], rules=["watch-ledger"])


def test_a_grant_with_no_verbs_only_reads(connect):
    viewer = connect("viewer", "ruled")
    assert viewer.execute("select total from orders where id = 1").fetchone() == (10,)
    assert "insert" in refusal(viewer, "insert into entries values ('no')")
    assert "create" in refusal(viewer, "select 1 into made")
    assert "opaque" in refusal(viewer, "do $$ begin end $$")


def test_a_grant_s_verbs_and_objects_go_together(connect):
    clerk = connect("clerk", "ruled")
    assert clerk.execute("update orders set total = total where id = %s", (1,)).rowcount == 1
    assert "ledger" in refusal(clerk, "select * from orders join ledger using (id)")
    assert "delete" in refusal(clerk, "delete from orders where id = 0")


def test_a_refusal_fails_the_transaction(ana, entries, mark):
    ana.execute("begin")
    ana.execute("insert into entries values (%s)", (mark,))
    refusal(ana, REFUSED)
    assert ana.info.transaction_status == TransactionStatus.INERROR
    with pytest.raises(psycopg.errors.InFailedSqlTransaction):
        ana.execute("select * from orders")
    assert ana.execute("commit").statusmessage == "ROLLBACK" and entries() == 0


def test_a_savepoint_recovers_from_a_refusal(ana, entries, mark):
    with ana.transaction():
        ana.execute("insert into entries values (%s)", (mark,))
        with pytest.raises(psycopg.errors.InsufficientPrivilege), ana.transaction():
            ana.execute("insert into entries values (%s)", (mark,))
            ana.execute("delete from ledger where id = %s", (1,))
    assert entries() == 1


@pytest.mark.parametrize(
    "batch",
    [
        ["insert", "fail", "insert"],
        ["begin", "insert", "fail", "commit"],
        ["insert", "commit", "insert", "fail"],
        ["fail", "insert"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("protocol", ["simple", "extended"])
def test_a_refusal_in_a_batch_is_like_a_server_s_error(ruled, raw, dsn_of, entries, mark, protocol, batch):
    def outcome(dsn, failing):
        statements = [{"insert": f"insert into entries values ('{mark}')", "fail": failing}.get(s, s) for s in batch]
        data = query("; ".join(statements)) if protocol == "simple" else b"".join(map(extended, statements)) + SYNC
        client, before = raw(dsn), entries()
        replies = client.ask(data)
        client.ask(query("commit"))
        return error_in(replies)["C"], kinds(replies).count("C"), replies[-1], entries() - before

    code, *ours = outcome(dsn_of("ana", "ruled"), REFUSED)
    _, *theirs = outcome(ruled.dsn(), "insert into orders values (1, 1)")
    assert code == "42501" and ours == theirs


def test_a_refused_copy_takes_no_rows(connect, entries, mark):
    viewer = connect("viewer", "ruled")
    with pytest.raises(psycopg.errors.InsufficientPrivilege), viewer.cursor().copy("copy entries from stdin") as into:
        into.write_row((mark,))
    assert viewer.execute("select 1").fetchone() == (1,) and entries() == 0


def test_a_prepared_statement_is_judged_at_each_execution(raw, dsn_of, ana):
    client = raw(dsn_of("ana", "ruled"))
    client.ask(parse("delete from ledger where id = $1", "wipe") + SYNC)
    for data in (bind(b"1", statement="wipe") + execute() + SYNC,) * 2 + (query("execute wipe(1)"),):
        assert "keep-ledger" in error_in(client.ask(data))["M"]
