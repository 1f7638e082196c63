"""Statements that wait for a person."""

from contextlib import closing

import psycopg
import pytest

from tests.bastion.approvals.support import POLICY
from tests.harness.people import decide, listed, matching, state_of, waiting
from tests.harness.postgres import binary, by_listener, token
from tests.harness.postgres_raw import SYNC, Raw, extended, fields, kinds, message
from tests.harness.samples import CPFS
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.sample(2)

INSERT = "insert into marks values (%s)"


@pytest.fixture
def marks(shop, user):
    return lambda: [mark for [mark] in shop.run("select mark from marks") if mark.split()[0] == user]


def test_psql_is_told_what_is_held_and_goes_on_once_it_is_approved(bastion, client, dsn, dba, user, marks):
    psql = client.terminal(binary("psql"), "-X", dsn())
    psql.type(f"insert into marks values ('{user} {CPFS[0]}');\r")
    psql.expect("is held by rule writes until someone in dba approves request")
    request = waiting(dba, user=user)
    assert request["text"] == f"insert into marks values ('{user} {'*' * 14}')" and not marks()
    assert request["pairs"] == [{"verb": "insert", "object": "public.marks"}]
    dba.verb("approve", request["id"], "--reason", "ticket 7, it's fine --really")
    psql.expect("was approved by dora")
    psql.expect("INSERT 0 1")
    assert len(marks()) == 1 and state_of(dba, request) == "used"
    [approval] = bastion.event("action", user=user, approver=["dora"])["approvals"]
    assert approval.pop("time") >= request["created"]
    assert approval == {
        "request": request["id"],
        "rule": "writes",
        "for": "action",
        "approver": "dora",
        "reason": "ticket 7, it's fine --really",
    }
    assert len(bastion.events("approval", request=request["id"], user="dora", requester=user, rule="writes")) == 1
    assert [path for path, data in bastion.stored().items() if CPFS[0].encode() in data] == []


def test_ctrl_c_withdraws_it_and_the_session_goes_on(client, dsn, dba, user, marks):
    psql = client.terminal(binary("psql"), "-X", dsn())
    psql.type(f"insert into marks values ('{user}');\r")
    request = waiting(dba, user=user)
    psql.type("\x03")
    psql.expect("was withdrawn")
    assert b"no longer waiting" in dba.ssh("bastion", "approve", request["id"], "--reason", "late").stderr
    psql.type("select 40 + 2;\r")
    psql.expect("42")
    assert not marks()


def test_an_approval_covers_one_execution_with_its_arguments(connect, dba, user, marks, background):
    connection = connect()
    for verb in ("approve", "deny"):
        running = background(connection.execute, INSERT, [user], prepare=True)
        assert decide(dba, verb, "not twice", user=user)["arguments"] == [user]
        error = running.exception(DEADLINE)
    assert isinstance(error, psycopg.errors.InsufficientPrivilege) and "dora denied it: not twice" in str(error)
    assert marks() == [user]


def test_no_answer_in_time_is_a_denial_and_deny_beats_approve(connect, dba, user):
    connection = connect()
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="impatient: nobody approved it within 1s"):
        connection.execute("select 'impatient'")
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match="rule never"):
        connection.execute("insert into marks values ('forbidden')")
    assert [request["state"] for request in matching(listed(dba, "requests", "--all"), user=user)] == ["expired"]


def test_each_rule_needs_an_approval_of_its_own(connect, dba, dpo, user, background):
    connection = connect()
    running = background(connection.execute, "insert into patients values (77)")
    decide(dba, user=user)
    second = waiting(dpo, user=user, rule="health-writes")
    assert dba.ssh("bastion", "approve", second["id"], "--reason", "me too").returncode == 1 and not running.done()
    dpo.verb("deny", second["id"], "--reason", "no")
    assert "health-writes" in str(running.exception(DEADLINE))
    assert connection.execute("select count(*) from patients where id = 77").fetchone() == (0,)


def test_who_may_not_decide(bastion, client_of, dba, shop, background):
    dora = client_of("dora")
    psql = dora.start(binary("psql"), "-X", dsn_for(bastion, dora), "-c", "insert into marks values ('dora')")
    request = waiting(client_of("dirk"), user="dora")
    for name, reason in (("dora", "their own"), ("robot", "only a person"), ("adam", "in dba"), ("otto", "can see")):
        done = client_of(name).ssh("bastion", "approve", request["id"], "--reason", "please")
        assert done.returncode == 1 and reason in done.stderr.decode()
    assert listed(client_of("otto"), "requests") == [] and state_of(dba, request) == "waiting"
    bastion.local("deny", request["id"], "--reason", "from", "the", "server")
    assert psql.wait(DEADLINE) == 1 and b"denied it: from the server" in psql.stderr.read()


def dsn_for(bastion, client):
    return by_listener(bastion, "shop", token(client, "shop"))


def test_two_approvers_at_once_give_one_decision(bastion, connect, client_of, dba, user, marks, background):
    running = background(connect().execute, INSERT, [user])
    request = waiting(dba, user=user)
    racing = [
        client_of(name).start("ssh", "bastion", verb, request["id"], "--reason", "first")
        for name, verb in (("dora", "approve"), ("dirk", "deny"), ("dirk", "approve"), ("dora", "deny"))
    ]
    assert sorted(process.wait(DEADLINE) for process in racing) == [0, 1, 1, 1]
    failed = running.exception(DEADLINE)
    [decision] = bastion.events("approval", request=request["id"])
    assert (decision["decision"], marks()) == (("deny", []) if failed else ("approve", [user]))


@pytest.mark.parametrize("goodbye", [b"", message("X")], ids=["vanishes", "terminates"])
def test_an_approval_for_a_client_that_left_serves_the_next_identical_action_once(
    connect, dsn, dba, user, marks, background, goodbye
):
    sql = "insert into marks select $1 from customers where cpf = $2"
    with closing(Raw.logged_in(dsn())) as left:
        left.ask(extended(sql, user.encode(), CPFS[0].encode()) + SYNC, until="N")
        request = waiting(dba, user=user)
        left.send(goodbye)
    until(lambda: state_of(dba, request) == "abandoned")
    assert b"nothing runs" in dba.ssh("bastion", "approve", request["id"], "--reason", "ok").stderr
    assert state_of(dba, request) == "abandoned" and not marks()
    # The approver cannot tell these apart, since the second argument is masked.
    for value, runs in ((CPFS[1], False), (CPFS[0], True), (CPFS[0], False)):
        with closing(Raw.logged_in(dsn())) as again:
            replies = again.ask(extended(sql, user.encode(), value.encode()) + SYNC, until="N")
            assert ("was approved" in fields(replies[-1][1])["M"]) == runs
            if runs:
                assert "C" in kinds(again.ask())
            else:
                decide(dba, "deny", user=user)
    assert marks() == [user]


def test_a_cursor_is_approved_once_for_all_its_fetches(connect, dpo, user, background):
    connection = connect()

    def read():
        with connection.transaction(), connection.cursor("pages") as cursor:
            cursor.execute("select * from patients where id <= 5")
            return [cursor.fetchone() for _ in range(5)]

    for _ in range(2):
        running = background(read)
        assert "patients" in decide(dpo, user=user)["text"]
        assert len(running.result(DEADLINE)) == 5


def test_the_approver_sees_what_a_prepared_name_stands_for(connect, dba, user, background):
    connection = connect()
    connection.execute("prepare innocent as delete from marks where mark = 'absent'")
    running = background(connection.execute, "execute innocent")
    assert "delete from marks" in decide(dba, "deny", user=user)["arguments"][0]
    assert running.exception(DEADLINE)


def test_the_grant_is_checked_again_after_the_approval(bastion, connect, dba, user, marks, background):
    running = background(connect().execute, INSERT, [user])
    request = waiting(dba, user=user)
    late = {"id": "late", "targets": ["shop"], "users": [user], "when": {"verbs": ["insert"]}, "then": "deny"}
    bastion.reload(policy=POLICY | {"rule": [*POLICY["rule"], late]})
    try:
        dba.verb("approve", request["id"], "--reason", "ok")
        assert "refused by rule late" in str(running.exception(DEADLINE)) and not marks()
    finally:
        bastion.reload(policy=POLICY)


def test_a_mask_that_is_added_during_the_wait_ends_the_session(bastion, connect, dpo, user, background):
    running = background(connect().execute, "select * from patients")
    waiting(dpo, user=user)
    added = {"id": "ids", "targets": ["shop"], "fields": {"patients.id": "record"}}
    bastion.reload(policy=POLICY | {"mask": [*POLICY["mask"], added]})
    try:
        assert "the policy changed" in str(running.exception(DEADLINE))
    finally:
        bastion.reload(policy=POLICY)


def test_the_approver_sees_long_and_binary_arguments_and_line_breaks(connect, dba, user, background):
    sql = "delete from marks where mark = %s -- one row\nor 1 = any(%b)"
    running = background(connect().execute, sql, ["x" * 5000, [7, 8]])
    request = waiting(dba, user=user)
    assert request["arguments"] == ["x" * 5000, "{7,8}"] and r"one row \n or" in dba.verb("requests")
    dba.verb("deny", request["id"], "--reason", "no")
    assert running.exception(DEADLINE)
