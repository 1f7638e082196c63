"""Faults under load. Afterwards what the targets ran is in the log once, and the log verifies on both nodes."""

from contextlib import closing

import pytest

from tests.cluster.load import Load
from tests.cluster.support import echoed, inbox_count, session_of
from tests.harness.waiting import until

pytestmark = pytest.mark.heavy
HOST = "deploy+web-1@bastion"


@pytest.fixture
def load(cluster, client, user, shop, sshd):
    with closing(Load(cluster, client, user, shop, sshd)) as running:
        running.progress()
        yield running


@pytest.fixture
def cat(cluster, numbers):
    """An open session on node a, with its `session` id."""
    user = f"eng{next(numbers)}"
    process = cluster.a.user(user).start("ssh", HOST, "cat")
    assert echoed(process, "at first") == "at first"
    process.session = session_of(cluster.b, user)
    return process


def test_a_node_is_killed(cluster, load, cat, client, user, inbox):
    assert echoed(cat, "last words") == "last words"
    cluster.a.kill()
    load.progress()
    assert cluster.balancer.up() == {"b"}
    load.running.clear()
    # Node a started first, and so may have been the one that sent notifications.
    assert client.ssh(HOST, "echo watched").returncode == 0
    alert = cluster.b.event("alert", user=user)
    until(lambda: inbox_count(inbox, alert), "the notification")
    cluster.a.start()
    cluster.wait_until_up()
    load.running.set()
    load.progress()
    load.check()
    assert cluster.b.event("action.end", session=cat.session)["outcome"] == "unknown"
    assert inbox_count(inbox, alert) == 1
    assert "last words" in cluster.b.audit("replay", cat.session, "--text")


def test_the_database_crashes_and_starts_again(cluster, load, cat):
    with cluster.database.crashed():
        until(lambda: not cluster.balancer.up(), "both nodes to be unready")
        assert echoed(cat, "meanwhile") == "meanwhile"
        until(lambda: load.failures, "a login to be refused")
    cluster.wait_until_up()
    load.progress()
    assert echoed(cat, "afterwards") == "afterwards"
    cat.stdin.close()
    load.check()
    assert "meanwhile" in cluster.b.audit("replay", cat.session, "--text")


def test_the_bucket_is_away_for_a_while(cluster, load, cat, inbox):
    auditor = cluster.b.auditor
    watching = auditor.terminal("ssh", "bastion", "watch", cat.session)
    watching.expect("at first")
    with cluster.line.cut():
        assert echoed(cat, "meanwhile") == "meanwhile"
        cat.stdin.close()
        watching.expect("out of reach")
        load.progress()
        load.running.clear()
        alert = cluster.b.event("alert", code="bucket")
        assert "piling up" in alert["reason"] and "out of reach" in alert["reason"]
        until(lambda: cluster.metric(cluster.a, "bastion_upload_backlog_bytes"), "the backlog to show")
        for verb in (f"replay {cat.session}", "audit verify", "audit export --format bundle", "sessions --search zzz"):
            done = auditor.ssh("bastion", verb)
            said = done.stderr.decode()
            assert done.returncode == 1 and "out of reach" in said and "missing" not in said, (verb, said)
        assert "meanwhile" in cluster.a.audit("replay", cat.session, "--cast")
        assert cluster.balancer.up() == {"a", "b"}
        load.running.set()
    load.progress()
    load.check()
    assert not load.failures
    assert "meanwhile" in cluster.b.audit("replay", cat.session, "--text")
    assert len(cluster.b.events("alert", code="bucket")) <= len(cluster.nodes)
    until(lambda: inbox_count(inbox, alert), "the notification")
