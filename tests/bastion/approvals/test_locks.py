"""Taking access away."""

import json

import psycopg
import pytest

from tests.harness.people import decide, listed, matching, state_of, waiting
from tests.harness.postgres import backends, binary, by_listener, sleeping, token
from tests.harness.sshd import PROMPT
from tests.harness.waiting import DEADLINE, until


def bearer(bastion, name):
    return {"Authorization": f"Bearer {bastion.issuer.token(name)}"}


def test_the_offboarded_contractor(bastion, client, dsn, shop, user):
    address = dsn()
    job = client.start(
        *(binary("psql"), "-X", address),
        *("-c", "select id, cpf from customers where id <= 3", "-c", "select body from notes where id = 40"),
        *("-c", f"select pg_sleep(600) as {user}_export"),
    )
    sleeping(shop, f"{user}_export")

    answer = bastion.http.post(
        "/v1/locks", json={"user": user.upper(), "reason": "left"}, headers=bearer(bastion, "hr")
    )
    assert answer.status_code == 201 and answer.json()["known"]

    assert job.wait(DEADLINE) != 0 and b"your access has been locked" in job.stderr.read()
    until(lambda: not backends(shop, f"{user}_export"), "the query to die")
    for password in (address, by_listener(bastion, "shop", bastion.issuer.token(user))):
        with pytest.raises(psycopg.OperationalError, match="locked"):
            psycopg.connect(password)
    assert b"locked" in client.ssh("web-1@bastion", "true").stderr
    assert bastion.post_cert(bastion.issuer.token(user), client.public_key).status_code == 403

    session = bastion.event("session.end", user=user)["session"]
    texts = {event["step"]: event["text"] for event in bastion.events("action", session=session)}
    ends = {
        texts[e["step"]]: (e["outcome"], e.get("rows"), e.get("masked"))
        for e in bastion.events("action.end", session=session)
    }
    assert ends["select id, cpf from customers where id <= 3"] == ("ok", 3, {"cpf": 3})
    assert ends["select body from notes where id = 40"] == ("ok", 1, None)
    assert ends[f"select pg_sleep(600) as {user}_export"][0] == "interrupted"
    assert "nothing personal" in bastion.audit("replay", session)
    assert bastion.event("lock", of={"user": user.upper()})["user"] == "hr"
    assert len(bastion.events("refusal", user=user, code="locked")) == 4


def test_unlock_brings_back_nothing_that_the_lock_ended(bastion, client, dsn, admin, dba, user):
    address = dsn()
    client.verb("request", "break-glass", "--reason", "x")
    held = client.start("ssh", "web-1@bastion", f"touch {user}")
    request, idle = waiting(dba, user=user), client.terminal("ssh", "bastion")
    idle.expect("Type to filter")
    admin.verb("lock", user, "--reason", "a secret suspicion")
    assert matching(listed(admin, "locks"), user=user, reason="a secret suspicion", by="adam")
    admin.verb("unlock", user)
    assert held.wait(DEADLINE) != 0 and b"suspicion" not in held.stderr.read() and idle.wait() == 255
    assert state_of(dba, request) == "revoked" and b"revoked" in client.ssh("bastion", "whoami").stderr
    with pytest.raises(psycopg.OperationalError, match="revoked"):
        psycopg.connect(address)
    again = bastion.user(user)
    assert again.ssh("web-1@bastion", "true").returncode == 0 and again.ssh("web-2@bastion", "true").returncode == 255


def test_revoke_ends_one_credential_and_what_it_bought(bastion, client, dsn, admin, user):
    other, first, second = bastion.user(user), psycopg.connect(dsn()), psycopg.connect(dsn())
    session = bastion.event("session.start", user=user)
    admin.verb("revoke", session["credential"].split()[1])
    bastion.event("session.end", session=session["session"], reason="your token was revoked")
    assert first.execute("select 1").fetchone() == (1,)
    serial = json.loads(client.verb("whoami", "--json"))["credential"].split()[1]
    assert matching(listed(other, "certificates"), id=serial)
    other.verb("revoke", serial)
    until(lambda: len(bastion.events("session.end", user=user)) == 2)
    assert client.ssh("bastion", "whoami").returncode == 255 and listed(other, "tokens") == []
    first.close(), second.close()


def test_kill_ends_one_session_and_revoke_a_running_approval(bastion, client, admin, dba, user):
    killed = client.terminal("ssh", "web-1@bastion")
    killed.expect(PROMPT)
    [session] = listed(admin, "sessions", "--user", user)
    approved = client.start("ssh", "web-1@bastion", f"touch {user}; echo running; cat")
    request = decide(dba, user=user)
    assert approved.stdout.readline() == b"running\n"
    admin.verb("kill", session["id"][:8])
    killed.expect("the session was ended by adam")
    assert approved.poll() is None
    dba.verb("revoke", request["id"])
    assert approved.wait(DEADLINE) == 255 and b"the approval was revoked by dora" in approved.stderr.read()


def test_only_administrators_take_away_what_is_not_theirs(bastion, client, client_of, user):
    token(client, "shop")
    client.start("ssh", "web-1@bastion", "cat")
    session = bastion.event("session.start", user=user)["session"]
    ids = [listed(client, verb)[0]["id"] for verb in ("tokens", "certificates")]
    ids.append(client.verb("request", "payroll", "--no-wait", "--reason", "x").strip())
    for line in (
        f"lock {user} --reason x",
        f"unlock {user}",
        "locks",
        f"kill {session}",
        *(f"revoke {i}" for i in ids),
    ):
        assert client_of("rita").ssh("bastion", line).returncode == 1, line
    assert client.ssh("bastion", "whoami").returncode == 0


def test_the_api(bastion, user):
    http, hr = bastion.http, bearer(bastion, "hr")
    assert http.post("/v1/locks", data={"user": user, "reason": "x"}).status_code == 401
    assert (
        http.post("/v1/locks", data={"user": user, "reason": "x"}, headers=bearer(bastion, "rita")).status_code == 403
    )
    for body in (b"{", b'{"user": ["x"], "reason": "x"}', b"user=%0A&reason=x", b"user=x&reason=+"):
        assert http.post("/v1/locks", content=body, headers=hr).status_code == 400
    made = [http.post("/v1/locks", data={"user": "no/body@example.com", "reason": "x"}, headers=hr) for _ in range(2)]
    assert [(answer.status_code, answer.json()["known"]) for answer in made] == [(201, False), (200, False)]
    assert matching(http.get("/v1/locks", headers=hr).json(), user="no/body@example.com", by="hr")
    assert [http.delete("/v1/locks/no/body@example.com", headers=hr).status_code for _ in range(2)] == [204, 404]


def test_a_restart_keeps_grants_locks_and_counts_and_no_request_waits(
    bastion, client, connect, spare, admin, dba, dpo, user, background
):
    locked = next(spare)
    bastion.local("lock", locked, "--reason", "gone")
    client.verb("request", "break-glass", "--reason", "x")
    connect("paged").execute("select cpf from customers where id <= 8")
    client.start("ssh", "web-1@bastion", f"touch {user}")
    request = waiting(dba, user=user)
    bastion.kill()
    bastion.start()
    assert state_of(dba, request) == "abandoned" and not matching(listed(dba, "requests"), id=request["id"])
    assert client.ssh("web-2@bastion", "true").returncode == 0
    assert bastion.post_cert(bastion.issuer.token(locked), client.public_key).status_code == 403
    running = background(connect("paged").execute, "select cpf from customers where id <= 3")
    assert decide(dpo, "deny", user=user)["counts"]["rows"] == 11 and running.exception(DEADLINE)
    assert bastion.run("audit", "verify").returncode == 0
