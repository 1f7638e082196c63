"""Access that is asked for."""

import psycopg
import pytest

from tests.harness.people import decide, listed, matching, state_of, waiting
from tests.harness.postgres import sleeping
from tests.harness.samples import CPFS
from tests.harness.sshd import PROMPT
from tests.harness.waiting import DEADLINE

PAYROLL = "select count(*) from payroll"


def test_a_grant_sleeps_until_it_is_approved_and_ends_when_revoked(bastion, client, connect, dba, user):
    connection = connect()
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="request payroll --reason"):
        connection.execute(PAYROLL)
    asking = client.start(
        "ssh", "bastion", f"request payroll --for 1h --basis legitimate-interest --reason it's {CPFS[0]}"
    )
    request = decide(dba, user=user, grant="payroll")
    assert (request["reason"], request["length"]) == ("it's " + "*" * 14, "1h")
    assert asking.wait(DEADLINE) == 0 and asking.stdout.read().decode().strip() == request["id"]
    assert connection.execute(PAYROLL).fetchone() == (0,)
    action = bastion.event("action", user=user, grants=["payroll"])
    assert (action["basis"], action["approver"]) == (["legitimate-interest"], ["dora"])
    unused = connect()
    connection.execute(f"begin; {PAYROLL}")
    dba.verb("revoke", request["id"])
    with pytest.raises(psycopg.OperationalError):
        connection.execute("commit")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        unused.execute(PAYROLL)


def test_a_grant_is_only_for_whoever_asked(bastion, client, spare, dba, user):
    client.verb("request", "break-glass", "--reason", "mine")
    assert b"request break-glass" in bastion.user(next(spare)).ssh("web-2@bastion", "true").stderr


def test_reveal_on_request_lifts_the_mask_in_an_open_session(bastion, client, connect, dpo, user):
    connection, sql = connect(), "select cpf from customers where id = 3"
    assert connection.execute(sql).fetchone() == ("***",)
    name = client.verb("request", "see-cpf", "--no-wait", "--reason", "a complaint").strip()
    dpo.verb("approve", name, "--reason", "ok")
    assert connection.execute(sql).fetchone() == (CPFS[2],)
    assert bastion.event("action", user=user, grants=["data", "see-cpf"])["approver"] == ["petra"]
    assert [path for path, data in bastion.stored().items() if CPFS[2].encode() in data] == []
    client.verb("revoke", name)
    assert connection.execute(sql).fetchone() == ("***",)


def test_losing_a_reveal_ends_a_statement_that_is_running(client, connect, shop, dpo, user, background):
    name = client.verb("request", "see-cpf", "--no-wait", "--reason", "x").strip()
    dpo.verb("approve", name, "--reason", "ok")
    running = background(connect().execute, f"select cpf, pg_sleep(600) as {user}_slow from customers where id = 1")
    sleeping(shop, f"{user}_slow")
    dpo.verb("revoke", name)
    assert isinstance(running.exception(DEADLINE), psycopg.errors.AdminShutdown)


def test_revealed_values_count_even_when_packed_into_one_row(client, connect, dpo, user, background):
    dpo.verb("approve", client.verb("request", "see-cpf", "--no-wait", "--reason", "x").strip(), "--reason", "ok")
    running = background(connect().execute, "select array_agg(cpf) from customers")
    assert decide(dpo, "deny", user=user, rule="bulk-cpf")["counts"]["rows"] == 30 and running.exception(DEADLINE)


def test_expiry_ends_the_session_with_a_warning_first(client, user):
    client.verb("request", "break-glass", "--for", "4s", "--reason", "brief")
    terminal = client.terminal("ssh", "web-2@bastion")
    terminal.expect("when your grant break-glass expires")
    terminal.expect("your grant break-glass has ended")
    assert terminal.wait() == 255 and client.ssh("web-2@bastion", "true").returncode == 255


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_emergency_access_is_immediate_and_stays_listed_until_reviewed(bastion, client, dba, user, verb):
    name = client.verb("request", "break-glass", "--reason", "the site is down").strip()
    terminal = client.terminal("ssh", "web-2@bastion")
    terminal.expect(PROMPT)
    bastion.event("alert", code="emergency", request=name)
    if verb == "approve":
        client.verb("revoke", name)
    assert matching(listed(dba, "requests"), id=name, state="unreviewed")
    dba.verb(verb, name, "--reason", "reviewed")
    assert terminal.wait() == 255 and not matching(listed(dba, "requests"), id=name)
    assert bastion.event("approval", request=name, review=True)["decision"] == verb
    [again] = listed(client, "requests", client.verb("request", "break-glass", "--no-wait", "--reason", "more").strip())
    assert again["state"] == ("waiting" if verb == "deny" else "unreviewed")


def test_denial_and_ctrl_c(client, dba, user):
    asking = client.start("ssh", "bastion", "request payroll --reason curious")
    decide(dba, "deny", "no need", user=user)
    assert asking.wait(DEADLINE) == 1 and b"dora denied it: no need" in asking.stderr.read()
    terminal = client.terminal("ssh", "-t", "bastion", "request payroll --reason again")
    request = waiting(dba, user=user)
    terminal.type("\x03")
    assert terminal.wait() == 1 and state_of(dba, request) == "withdrawn"


def test_bad_requests_are_explained(client, client_of):
    assert {grant["id"] for grant in listed(client, "request")} == {"payroll", "see-cpf", "break-glass"}
    for line, message in {
        "payrol --reason x": "did you mean 'payroll'",
        "data --reason x": "cannot ask",
        "payroll --for 3h --reason x": "1s to 2h",
        "payroll --for soon --reason x": "not a length of time",
        "payroll": "--reason",
        "payroll --reason x --for 5m": "put --for before it",
        "payroll --reason ''": "give a reason",
        f"payroll --reason {'x' * 1001}": "at most 1000",
    }.items():
        done = client.ssh("bastion", f"request {line}")
        assert done.returncode and message in done.stderr.decode(), line
    assert b"cannot ask" in client_of("otto").ssh("bastion", "request break-glass --reason x").stderr
    assert listed(client, "requests") == []


def test_revealing_one_kind_does_not_reveal_another_inside_an_array(bastion, client, connect, dpo):
    dpo.verb("approve", client.verb("request", "see-cpf", "--no-wait", "--reason", "x").strip(), "--reason", "ok")
    sql = "select array[cpf, 'ana@example.com'] from customers where id = 1"
    assert connect().execute(sql).fetchone() == ([CPFS[0], "*" * 15],)
