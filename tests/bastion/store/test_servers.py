"""Real servers: one is backed up, moved and restored, and a second joins it and is lost."""

import json
import secrets

import pytest

from tests.harness.waiting import until

pytestmark = pytest.mark.slow


def held_open(bastion):
    client = bastion.user("ana")
    assert client.start("ssh", "deploy+web-1@bastion", "echo open; cat").stdout.readline() == b"open\n"
    return bastion.event("action", text="echo open; cat")["session"]


def nodes(bastion):
    return {row["id"]: row for row in json.loads(bastion.local("nodes", "--json"))}


def test_a_running_server_is_backed_up_and_restored_on_another_machine(start_bastion, tmp_path):
    old = start_bastion()
    session, ana = held_open(old), old.clients[-1]
    assert "verifies" in old.local("backup", tmp_path / "backup")
    old.kill()
    new = start_bastion({"listen": old.config["listen"]}, serve=False)
    assert "verifies" in new.local("restore", tmp_path / "backup")
    new.http = old.http
    new.start()
    assert ana.ssh("deploy+web-1@bastion", "echo again").stdout == b"again\n"
    assert new.event("action.end", session=session)["outcome"] == "unknown"
    assert "open" in new.local("replay", session, "--text")
    new.local("audit", "verify")


def test_one_server_becomes_two_and_the_second_is_lost(start_bastion, postgres, s3, tmp_path):
    a = start_bastion()
    ana = a.user("ana")
    token = ana.ssh("deploy+web-1@bastion", "echo before")
    assert token.stdout == b"before\n"
    first, key = a.event("transcript")["session"], secrets.token_hex(32)
    storage = s3.storage(s3.place()) | {"database": postgres.database().dsn(), "key": key}
    a.configure({"storage": storage})
    assert "stop it first" in a.run("move").stderr
    a.stop()
    assert "verifies" in a.local("move")
    assert not list(a.state.glob("recordings/*/*"))
    a.start()
    assert ana.ssh("deploy+web-1@bastion", "echo after").stdout == b"after\n"

    b = start_bastion({"storage": storage})
    assert "before" in b.local("replay", first, "--text")
    session, name = held_open(b), (b.state / "node").read_text().strip()
    listed = nodes(a)
    assert [row["state"] for row in listed.values()] == ["up", "up"] and listed[name]["sessions"] == 1
    assert sum(row["leads"] for row in listed.values()) == 1
    assert "is running" in a.run("nodes", "forget", name).stderr
    assert b"admin role" in ana.ssh("bastion", "nodes").stderr
    assert "verifies" in a.local("backup", tmp_path / "backup")
    b.kill()
    until(lambda: nodes(a)[name]["state"] == "down")
    a.local("nodes", "forget", name)
    assert name not in nodes(a) and a.event("transcript", session=session)
    assert "open" in a.local("replay", session, "--text")
    b.start()
    b.local("audit", "verify")
    assert [event["outcome"] for event in b.events("action.end", session=session)] == ["unknown"]

    # Everything is lost: the database, the bucket and both disks.
    c = start_bastion(
        {"storage": s3.storage(s3.place()) | {"database": postgres.database().dsn(), "key": key}}, serve=False
    )
    assert "verifies" in c.local("restore", tmp_path / "backup")
    assert "before" in c.local("replay", first, "--text")


def test_a_node_that_was_only_frozen_ends_the_sessions_that_the_log_says_are_over(start_bastion, postgres):
    database = postgres.database()
    storage = {"storage": {"database": database.dsn(), "key": secrets.token_hex(32)}}
    frozen, other = start_bastion(storage), start_bastion(storage, serve=False)
    cat = frozen.user("ana").start("ssh", "deploy+web-1@bastion", "echo open; cat")
    session, name = frozen.event("action")["session"], (frozen.state / "node").read_text().strip()
    frozen.process.suspend()
    try:
        until(lambda: nodes(other)[name]["state"] == "down")
        other.local("nodes", "forget", name)
    finally:
        frozen.process.resume()
    until(lambda: cat.poll() is not None, "the session to end", deadline=20)
    assert "given up" in frozen.event("late", session=session, ends="session")["reason"]
