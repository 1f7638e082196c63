"""Results that hold too much personal data."""

from contextlib import closing

import psycopg
import pytest

from tests.harness.people import decide, listed, matching, waiting
from tests.harness.postgres import backends, binary
from tests.harness.postgres_raw import FLUSH, SYNC, Raw, bind, error_in, execute, extended, kinds, parse, query
from tests.harness.samples import CPFS
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.sample(4)

SOURCES = {
    "column": "select id, cpf from customers where id <= {}",
    "computed": "select upper(cpf) || name from customers where id <= {}",
    "free text": "select body from notes where id <= {}",
    "twice in a row": "select cpf, body from customers join notes using (id) where id <= {}",
    "whole row": "select to_jsonb(c) from customers c where id <= {}",
    "packed": "select string_agg(body, ', ') from notes where id <= {}",
}


@pytest.mark.parametrize("source", SOURCES)
def test_ten_rows_pass_and_eleven_wait(bastion, connect, dpo, user, background, source):
    connection = connect()
    ten = connection.execute(SOURCES[source].format(10)).fetchall()
    assert connection.notices == []
    running = background(lambda: connection.execute(SOURCES[source].format(11)).fetchall())
    request = waiting(dpo, user=user, rule="bulk-cpf")
    assert request["counts"] == {"kinds": ["cpf"], "rows": 11, "more_than": 10} and not running.done()
    dpo.verb("approve", request["id"], "--reason", "audit")
    rows = running.result(DEADLINE)
    assert len(rows) == (1 if source == "packed" else len(ten) + 1) and CPFS[0] not in str(rows)
    assert "more than 10 rows with cpf" in connection.notices[0]
    assert bastion.event("action.end", user=user, approver=["petra"])["approvals"][0]["request"] == request["id"]


def test_rows_without_the_kind_do_not_count(connect):
    connection = connect()
    assert len(connection.execute("select id, name, profile from customers").fetchall()) == 60
    assert (
        len(connection.execute("select cpf, body from customers join notes using (id) where id > 20").fetchall()) == 40
    )
    assert len(connect("paged").execute("select profile from customers").fetchall()) == 60


def test_a_kind_is_counted_where_no_mask_hides_it(bastion, connect, dpo, user, background):
    connection = connect("bare")
    running = background(lambda: connection.execute("select body from notes order by id").fetchall())
    decide(dpo, user=user)
    assert running.result(DEADLINE)[5] == (f"called about {CPFS[5]}",)
    assert [path for path, data in bastion.stored().items() if CPFS[5].encode() in data] == []
    with pytest.raises(psycopg.Error, match="text or csv"), connection.cursor().copy("copy notes to stdout binary"):
        pass


ALL = "select cpf from customers where id <= 30"
FETCHES = {
    "simple": [query(ALL)],
    "extended": [extended(ALL) + SYNC],
    "copy": [query(f"copy ({ALL}) to stdout")],
    "cursor": [query(f"begin; declare c cursor for {ALL}"), *[query("fetch 4 from c")] * 8],
    "held cursor": [query(f"declare c cursor with hold for {ALL}"), *[query("fetch c")] * 30],
    "portal": [query("begin"), parse(ALL) + bind(portal="p") + SYNC, *[execute("p", 4) + SYNC] * 8],
    "portal and fetch": [
        query("begin"),
        parse(ALL) + bind(portal="p") + execute("p", 4) + SYNC,
        *[query("fetch 4 from p"), execute("p", 4) + SYNC] * 4,
    ],
    "prepared": [query(f"prepare s as {ALL}"), query("execute s")],
}


@pytest.mark.parametrize("verb", ["approve", "deny"])
@pytest.mark.parametrize("way", FETCHES)
def test_however_the_rows_are_fetched(dsn, dpo, user, way, verb):
    seen, before = "", None
    with closing(Raw.logged_in(dsn())) as raw:
        for step in FETCHES[way]:
            seen += kinds(raw.ask(step, until="NZ"))
            if seen.endswith("N"):
                assert before is None, "it was held twice"
                before = seen.count("D") + seen.count("d")
                assert "customers" in str(decide(dpo, verb, user=user))
                seen += kinds(raw.ask())
        assert before is not None and before <= 10
        assert seen.count("D") + seen.count("d") == (30 if verb == "approve" else before)
        assert ("E" in seen) == (verb == "deny")
        assert kinds(raw.ask(query("select 1"))) == "TDCZ"


def test_a_denial_is_an_error_at_once_for_a_client_that_only_flushes(dsn, dpo, user):
    with closing(Raw.logged_in(dsn())) as raw:
        raw.ask(extended(ALL) + FLUSH, until="N")
        decide(dpo, "deny", user=user)
        assert error_in(raw.ask(until="E"))["C"] == "42501"
        assert kinds(raw.ask(extended("select 1") + SYNC)) == "Z"


@pytest.mark.parametrize("after", ["", "; select 1"])
def test_a_write_is_committed_only_once_its_result_is_approved(bastion, connect, shop, dpo, user, background, after):
    connection = connect()
    sql, changed = (
        f"update customers set name = '{user}' returning cpf{after}",
        f"select id from customers where name = '{user}'",
    )
    running = background(connection.execute, sql)
    decide(dpo, "deny", user=user)
    assert "nothing that it wrote is kept" in str(running.exception(DEADLINE)) and not shop.run(changed)
    ended = bastion.event("action.end", user=user, withheld=True)
    assert (ended["outcome"], ended["rows"]) == ("failed", 0) and not {"tag", "masked"} & ended.keys()
    running = background(connection.execute, sql)
    waiting(dpo, user=user)
    assert not shop.run(changed)
    decide(dpo, user=user)
    assert running.result(DEADLINE).rowcount == 60 == len(shop.run(changed))


def test_the_rest_waits_upstream_and_a_denial_cancels_it(bastion, client, dsn, shop, dpo, user):
    endless = f"copy (select cpf, generate_series(1, 1e12::int8) as {user}_rows from customers) to stdout"
    before = bastion.process.memory_info().rss
    psql = client.start(binary("psql"), "-X", dsn(), "-c", endless)
    request = waiting(dpo, user=user)
    until(lambda: backends(shop, f"{user}_rows", "wait_event = 'ClientWrite'"), "the server to be held up")
    assert bastion.process.memory_info().rss - before < 16 << 20
    dpo.verb("deny", request["id"], "--reason", "too much")
    assert psql.wait(DEADLINE) == 1 and psql.stdout.read() == b"" and b"petra denied it" in psql.stderr.read()
    assert not backends(shop, f"{user}_rows")


def test_ctrl_c_withdraws_a_held_result(connect, dpo, user, background):
    connection = connect()
    running = background(connection.execute, ALL)
    waiting(dpo, user=user)
    connection.cancel()
    assert isinstance(running.exception(DEADLINE), psycopg.errors.QueryCanceled)
    assert not matching(listed(dpo, "requests"), user=user) and connection.execute("select 1").fetchone() == (1,)


def test_within_counts_across_queries_and_sessions_at_once(connect, dpo, user, background):
    page = "select cpf from customers where id <= 4"
    running = [background(connection.execute, page) for connection in [connect("paged") for _ in range(3)]]
    request = waiting(dpo, user=user, rule="paging")
    assert request["counts"] == {"kinds": ["cpf"], "rows": 12, "more_than": 10, "within": "1h"}
    dpo.verb("deny", request["id"], "--reason", "paging")
    assert sum(each.exception(DEADLINE) is None for each in running) == 2
    # What was withheld did not count.
    assert connect("paged").execute("select cpf from customers where id <= 2").rowcount == 2
    last = background(connect("paged").execute, "select body from notes where id = 1")
    assert decide(dpo, user=user)["counts"]["rows"] == 11 and last.result(DEADLINE).rowcount == 1


def test_a_rule_can_deny_a_result_outright(connect):
    connection = connect("paged")
    assert connection.execute("select diagnosis from patients where id <= 2").rowcount == 2
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="no-bulk-health: more than 2 rows with health"):
        connection.execute("select diagnosis from patients")


def test_errors_and_settings_do_not_carry_what_would_be_held(connect):
    connection = connect("bare")
    with pytest.raises(psycopg.errors.InvalidTextRepresentation, match=r"\*{14}") as error:
        connection.execute("select string_agg(cpf, ', ')::int from customers")
    connection.execute(f"set application_name = '{CPFS[0]}'")
    assert CPFS[0] not in str(error.value) + connection.info.parameter_status("application_name")


def test_a_number_column_that_is_named_for_cpfs_is_searched(connect):
    sql = "select translate(substr(body, 14), '.-', '')::int8 as cpf, 7::int8 as cpf_count from notes where id = 1"
    assert connect().execute(sql).fetchone() == (None, 7)
