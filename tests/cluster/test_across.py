"""What begins on one node goes on, or is ended, on the other."""

import json
from contextlib import closing

import httpx
import psycopg
import pymysql
import pytest

from tests.cluster.support import CPF, MASKED, echoed, exported, inbox_count, session_of
from tests.harness import mysql, postgres
from tests.harness.console import Visitor
from tests.harness.people import decide, listed
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.heavy
HOST = "deploy+web-1@bastion"


@pytest.fixture
def dpo(cluster, provider):
    """An approver who always reaches node b."""
    provider.account("dpo", groups=["privacy"])
    return cluster.b.person("dpo")


def test_a_sign_in_whose_browser_lands_on_the_other_node_and_then_on_each_in_turn(cluster, provider):
    provider.account("lia", groups=["engineering"])
    for browser in ("b", None):
        cluster.steer("a", "ssh")
        cluster.steer(browser, "console")
        lia = cluster.front.person("lia")
        cluster.steer("b", "ssh")
        assert lia.ssh(HOST, f"echo {CPF}").stdout.decode().strip() == MASKED


def test_a_console_login_holds_on_both_nodes_and_ends_on_both(cluster, provider):
    provider.account("vera", groups=["engineering"])
    with closing(Visitor(cluster.front.console)) as vera:
        vera.headers["Connection"] = "close"
        cluster.steer("a")
        vera.sign_in("vera").raise_for_status()
        cookies = httpx.Cookies(vera.cookies)
        cluster.steer("b")
        assert vera.signed_in
        vera.submit("/sign-out").raise_for_status()
        cluster.steer("a")
        vera.cookies = cookies
        assert not vera.signed_in


def test_a_certificate_and_a_token_from_one_node_work_on_the_other_until_revoked(cluster, user):
    cluster.steer("a")
    client = cluster.front.user(user)
    dsn = postgres.by_listener(cluster.front, "shop", postgres.token(client, "shop"))
    cluster.steer("b")
    assert client.ssh(HOST, "echo in").stdout == b"in\n"
    with psycopg.connect(dsn, autocommit=True) as connection:
        assert connection.execute("select cpf from customers where id = 1").fetchone() != (CPF,)
        cluster.a.auditor.verb("revoke", listed(client, "tokens")[0]["id"])
        with pytest.raises(psycopg.OperationalError):
            until(lambda: not connection.execute("select 1"))
    with pytest.raises(psycopg.OperationalError, match="revoked"):
        psycopg.connect(dsn)
    # The balancer's own address is another.
    assert {event["client"].partition(":")[0] for event in cluster.a.events("session.start", user=user)} == {
        "127.0.0.1"
    }


def test_a_command_and_a_grant_asked_for_on_one_node_are_approved_on_the_other(cluster, client, user, dpo):
    cluster.steer("a")
    held = client.start("ssh", HOST, "echo restart")
    decide(dpo, user=user)
    assert held.stdout.read() == b"restart\n"
    asking = client.start("ssh", "bastion", "request see-cpf --for 10m --reason a complaint")
    decide(dpo, user=user)
    assert asking.wait(DEADLINE) == 0
    for node in cluster.nodes:
        cluster.steer(node)
        until(lambda: CPF in client.ssh(HOST, f"echo {CPF}").stdout.decode())


def test_kill_and_lock_end_sessions_on_the_other_node(cluster, client, user):
    cluster.steer("a")
    admin, first = cluster.b.auditor, client.start("ssh", HOST, "cat")
    assert echoed(first, "one") == "one"
    session = session_of(cluster.b, user)
    second = client.start("ssh", HOST, "cat")
    assert echoed(second, "two") == "two"
    admin.verb("kill", session)
    assert first.wait(DEADLINE) and echoed(second, "still") == "still"
    admin.verb("lock", user, "--reason", "left")
    assert second.wait(DEADLINE) and client.ssh(HOST, "true").returncode
    admin.verb("unlock", user)
    until(lambda: cluster.front.user(user).ssh(HOST, "true").returncode == 0)


def connections(cluster, connect):
    """One to each node."""
    for node in cluster.nodes:
        cluster.steer(node)
        yield connect()


def test_within_counts_rows_on_both_nodes_at_once(cluster, client, background):
    dsn = postgres.by_listener(cluster.front, "shop", postgres.token(client, "shop"))
    each = [one for _ in range(2) for one in connections(cluster, lambda: psycopg.connect(dsn, autocommit=True))]
    running = [background(one.execute, "select cpf from customers where id <= 3") for one in each]
    (refusal,) = filter(None, (job.exception(DEADLINE) for job in running))
    assert "paging" in str(refusal)
    for one in each:
        one.close()


def test_a_postgres_cancel_that_lands_on_the_other_node(cluster, client, shop, background):
    cluster.steer("a")
    dsn = postgres.by_listener(cluster.front, "shop", postgres.token(client, "shop"))
    with psycopg.connect(dsn, autocommit=True) as connection:
        running = background(connection.execute, "select pg_sleep(100)")
        until(lambda: shop.run("select 1 from pg_stat_activity where wait_event = 'PgSleep' and usename = 'app'"))
        cluster.steer("b")
        connection.cancel_safe()
        assert isinstance(running.exception(DEADLINE), psycopg.errors.QueryCanceled)
        assert connection.execute("select 1").fetchone() == (1,)


def test_a_mysql_kill_that_lands_on_the_other_node(cluster, client, maria, background):
    way = mysql.by_listener(cluster.front, "maria", mysql.token(client, "maria"))
    owner, killer = connections(cluster, way.connect)
    stranger = mysql.by_listener(cluster.front, "maria", mysql.token(cluster.front.user("eng39"), "maria")).connect()
    with owner, killer, stranger:
        running = background(owner.query, "select sleep(100)")
        until(lambda: maria.run("select 1 from information_schema.processlist where state = 'User sleep'"))
        with pytest.raises(pymysql.MySQLError, match="bastion: "):
            stranger.query(f"kill query {owner.thread_id()}")
        killer.query(f"kill query {owner.thread_id()}")
        running.exception(DEADLINE)
        assert owner.query("select 1") == 1


def test_a_ca_is_rotated_in_steps_taken_on_either_node(cluster, client, user):
    def reaches(client):
        return {node: cluster.steer(node) or client.ssh(HOST, "true").returncode == 0 for node in cluster.nodes}

    def take(node, step, phase):
        node.auditor.verb("ca", "rotate", "users", *step.split())
        for each in cluster.nodes.values():
            until(lambda each=each: json.loads(each.local("ca", "status", "users", "--json"))[0]["phase"] == phase)

    take(cluster.a, "prepare", "prepared")
    take(cluster.b, "switch", "switched")
    until(lambda: signer(client) not in {signer(node.user(user)) for node in cluster.nodes.values()})
    for node in cluster.nodes.values():
        node.auditor = node.user("rita")
    newer = cluster.a.user(user)
    newer.config.write_text(client.config.read_text().replace(str(client.home), str(newer.home)))
    assert reaches(client) == reaches(newer) == {"a": True, "b": True}
    take(cluster.a, "finish --force", "steady")
    until(lambda: reaches(client) == {"a": False, "b": False})
    assert reaches(newer) == {"a": True, "b": True}


def signer(client):
    shown = client.run("ssh-keygen", "-L", "-f", client.certificate).stdout.decode()
    return next(line for line in shown.splitlines() if "Signing CA" in line)


def test_each_notification_is_delivered_once_and_both_nodes_show_one_log(cluster, client, user, inbox):
    for node in "abab":
        cluster.steer(node)
        assert client.ssh(HOST, "echo watched").returncode == 0
    until(lambda: len(cluster.a.events("session.end", user=user)) == 4)
    alerts = cluster.b.events("alert", user=user)
    until(lambda: all(inbox_count(inbox, alert) for alert in alerts), "the notifications")
    cluster.wait_until_spools_are_empty()
    logs = [exported(node) for node in cluster.nodes.values()]
    assert logs[0] == logs[1][: len(logs[0])]
    assert [event["seq"] for event in logs[1]] == list(range(logs[1][0]["seq"], logs[1][-1]["seq"] + 1))
    cluster.verify()
    assert [inbox_count(inbox, alert) for alert in alerts] == [1] * 4


def test_a_mask_that_one_node_showed_is_not_written_back_through_the_other(cluster, user):
    cluster.steer("a")
    client = cluster.front.user(user)
    shown = client.ssh(HOST, f"echo owner {CPF} | tee {user}.conf").stdout
    cluster.steer("b")
    done = client.ssh(HOST, f"cat > {user}.conf", input=shown)
    assert done.returncode and b"line 1 of standard input holds a mask" in done.stderr
    assert client.ssh(HOST, f"grep -c 247 {user}.conf").stdout == b"1\n"
