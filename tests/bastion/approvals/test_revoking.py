"""Ending access that is held more than once, and what people are told of it."""

import pytest

from bastion.approvals.wording import exposure, release
from tests.harness.people import listed, matching
from tests.harness.sshd import PROMPT


def take(client, grant, *options):
    return client.verb("request", grant, "--no-wait", *options, "--reason", "needed").strip()


@pytest.mark.parametrize("verb", ["revoke", "deny"])
def test_emergency_access_that_is_held_twice_ends_whole(bastion, client, dba, user, spare, verb):
    bystander = bastion.user(next(spare))
    first, second, _ = take(client, "break-glass"), take(client, "break-glass"), take(bystander, "break-glass")
    terminal = client.terminal("ssh", "web-2@bastion")
    terminal.expect(PROMPT)
    dba.verb(verb, first, "--reason", "enough")
    assert terminal.wait() == 255 and client.ssh("web-2@bastion", "true").returncode == 255
    assert bystander.ssh("web-2@bastion", "true").returncode == 0
    [other] = listed(dba, "requests", second)
    assert (other["state"], other["ended"]["by"], other["ended"]["reason"]) == ("unreviewed", "dora", "enough")
    bastion.event("revoke", of={"request": second, "user": user})


def test_a_grant_that_is_held_twice_ends_whole_and_a_waiting_request_goes_alone(client, connect, dpo, user):
    connection, sql = connect(), "select cpf from customers where id = 3"
    for _ in range(2):
        dpo.verb("approve", name := take(client, "see-cpf"), "--reason", "ok")
    client.verb("revoke", waiting := take(client, "see-cpf"))
    assert len(matching(listed(dpo, "requests", "--active"), user=user)) == 2
    assert connection.execute(sql).fetchone() != ("***",)
    assert f"still hold see-cpf by request {name}" in dpo.ssh("bastion", f"revoke {waiting}").stderr.decode()
    assert b"for the same grant" in dpo.ssh("bastion", f"revoke {name}").stderr
    assert connection.execute(sql).fetchone() == ("***",)
    assert listed(client, "requests", "--active") == []


def test_an_administrator_is_asked_before_locking_themself(bastion, admin):
    hr = bastion.user("hr")
    for answer in (b"", b"n\n"):
        assert b"nobody was locked" in hr.ssh("bastion", "lock HR --reason a slip", input=answer).stderr
    assert not matching(listed(admin, "locks"), id="hr")


def test_only_what_a_result_holds_is_promised():
    result = {"kind": "result", "found": {"cpf": 12, "name": 12}, "revealed": ["cpf"], "may_reveal": ["email"]}
    assert exposure(result) == [
        "They will see this unmasked: cpf.",
        "This stays masked: name.",
        "No email has been seen so far; any in later rows would be unmasked.",
    ]
    assert exposure({"kind": "result", "revealed": ["email"]}) == [
        "If the result holds any email, that is not masked for them."
    ]
    counts = {"rows": 1200, "kinds": ["cpf"], "within": "1h"}
    assert "1,200 rows with cpf, counting their earlier results of the last 1h" in release({"counts": counts})


def test_a_grant_that_a_lock_ended_says_who_and_why_but_not_the_locks_reason(client, admin, dba, user):
    name = take(client, "break-glass")
    admin.verb("lock", user, "--reason", "under investigation")
    [facts] = listed(dba, "requests", name)
    assert (facts["active"], facts["ended"]["by"], facts["ended"]["reason"]) == (False, "adam", "its user was locked")
    assert "investigation" not in str(facts)
