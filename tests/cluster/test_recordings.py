"""A recording made on one node is watched, played, searched, exported and erased from the other."""

import json
import shutil
from contextlib import closing

import psycopg
import pytest

from tests.cluster.support import CPF, MASKED, echoed, node_name, session_of
from tests.harness import postgres, s3
from tests.harness.console import Visitor
from tests.harness.sshd import PROMPT
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.heavy
HOST = "deploy+web-1@bastion"


def keys_of(bucket, session):
    return sorted(key.partition(f"/{session}.")[2] for key in bucket.sizes("") if session in key)


def test_a_terminal_is_watched_and_then_read_from_the_other_node(cluster, client, user, provider, tmp_path):
    cluster.steer("a")
    shell, auditor = client.terminal("ssh", HOST), cluster.b.auditor
    shell.expect(PROMPT)
    session = session_of(cluster.b, user)
    watching = auditor.terminal("ssh", "bastion", "watch", session)
    watching.expect(PROMPT)
    shell.type(f"seq 30000; echo early-$((1+1)) {CPF}\n")
    shell.expect("early-2")
    watching.expect(f"early-2 {MASKED}")
    assert "early-2" in auditor.verb("replay", session, "--cast")

    provider.account("ivo", groups=["security"])
    cluster.steer("b")
    with closing(Visitor(cluster.front.console)) as ivo:
        ivo.sign_in("ivo").raise_for_status()
        with ivo.stream("GET", f"/live/{session}/stream") as live:
            lines = live.iter_lines()
            assert any("early-2" in line for line in lines)
            shell.resize(133, 41)
            assert any('"r",{"cols":133,"rows":41}' in line for line in lines)
            shell.type("echo last-$((2+2)); exit\n")
            rest = "".join(lines)
        assert "last-4" in rest and "the session has ended" in rest
        watching.expect("last-4")
        assert watching.wait() == 0
        assert "last-4" in ivo.get(f"/sessions/{session}").raise_for_status().text

    cluster.wait_until_spools_are_empty()
    assert keys_of(cluster.bucket, session) == ["1.cast", "1.transcript.json"]
    for node in cluster.nodes.values():
        assert f"early-2 {MASKED}" in node.audit("replay", session, "--text")
        assert [row["id"] for row in node.sessions("--search", "last-4")] == [session]
    (tmp_path / "bundle").write_bytes(auditor.ssh("bastion", "audit export --format bundle").stdout)
    key = cluster.a.audit("audit", "key").strip()
    assert cluster.b.local("audit", "verify", tmp_path / "bundle", "--key", key).startswith("ok")


def test_what_has_just_ended_is_replayed_on_the_other_node_and_a_change_in_the_bucket_is_found(cluster, client, user):
    cluster.steer("a")
    with psycopg.connect(postgres.by_listener(cluster.front, "shop", postgres.token(client, "shop"))) as connection:
        connection.execute("select upper('answered')")
    session = cluster.b.event("session.end", user=user)["session"]
    assert "ANSWERED" in cluster.b.audit("replay", session)
    cluster.wait_until_spools_are_empty()
    (name,) = (key for key in cluster.bucket.sizes("") if session in key and key.endswith(".jsonl"))
    stored = cluster.bucket.get(name, 0, 1 << 20).data
    try:
        for change, finding in (
            (lambda: cluster.bucket.put(name, [stored[:-1]]), "changed"),
            (lambda: cluster.bucket.delete(name), "missing"),
        ):
            change()
            verified = cluster.b.auditor.ssh("bastion", "audit verify")
            assert verified.returncode and finding in (verified.stdout + verified.stderr).decode()
            assert b"missing or was changed" in cluster.b.auditor.ssh("bastion", "replay", session).stderr
    finally:
        cluster.bucket.put(name, [stored])


def test_a_node_that_loses_its_disk_loses_only_the_last_of_a_recording(cluster, client, user):
    cluster.steer("a")
    cat, lost = client.start("ssh", HOST, "cat"), node_name(cluster.a)
    assert echoed(cat, "before the loss") == "before the loss"
    session = session_of(cluster.b, user)
    until(lambda: b"before the loss" in cluster.b.auditor.ssh("bastion", "replay", session, "--cast").stdout)
    cluster.a.kill()
    shutil.rmtree(cluster.a.state)
    cluster.a.start()
    until(lambda: cluster.b.run("nodes", "forget", lost).returncode == 0, "the node to count as gone")
    assert cluster.b.event("action.end", session=session)["outcome"] == "unknown"
    cluster.b.event("transcript", session=session)
    cluster.wait_until_spools_are_empty()
    assert "before the loss" in cluster.a.audit("replay", session, "--text")
    assert keys_of(cluster.bucket, session) == ["1.cast", "1.transcript.json"]
    cluster.verify()


def test_a_node_that_was_given_up_returns_with_more_than_the_bucket_had(cluster, client, user):
    cluster.steer("a")
    cat = client.start("ssh", HOST, "cat")
    assert echoed(cat, "was sent") == "was sent"
    session = session_of(cluster.b, user)
    until(lambda: b"was sent" in cluster.b.auditor.ssh("bastion", "replay", session, "--cast").stdout)
    with cluster.line.cut():
        assert echoed(cat, "never sent") == "never sent"
        cluster.a.kill()
    until(lambda: cluster.b.run("nodes", "forget", node_name(cluster.a)).returncode == 0, "the node to count as gone")
    cluster.b.event("transcript", session=session)
    cluster.a.start()
    cluster.wait_until_spools_are_empty()
    assert keys_of(cluster.bucket, session) == ["1.cast", "1.cast~other", "1.transcript.json"]
    cluster.verify()


def test_one_server_moves_its_recordings_to_a_bucket_flushes_as_it_stops_and_erases_there(start_bastion, request):
    store, bastion = request.getfixturevalue("s3"), start_bastion({"limits": {"drain": "0s"}})
    bastion.env |= s3.ENV
    bastion.auditor, ana, bucket = bastion.user("rita"), bastion.user("ana"), store.bucket()
    ana.ssh(HOST, "echo from-$((1+1))")
    old = bastion.event("transcript")["session"]
    bastion.configure({"storage": store.storage(bucket.url)})
    bastion.restart()
    until(lambda: not list(bastion.state.glob("recordings/*/*")), lambda: bastion.log)
    assert "from-2" in bastion.audit("replay", old)

    cat = ana.start("ssh", HOST, "cat")
    assert echoed(cat, "last words") == "last words"
    bastion.stop()
    cat.wait(DEADLINE)
    shutil.rmtree(bastion.state / "recordings")
    new = json.loads(bastion.local("sessions", "--json"))[-1]["id"]
    assert "last words" in bastion.local("replay", new, "--cast")

    bastion.configure({"retention": {"recordings": "1s"}})
    bastion.start()
    until(lambda: not bucket.sizes(""), lambda: f"{bucket.sizes('')} to go:\n{bastion.log}")
    assert bastion.audit("audit", "verify").startswith("ok")
