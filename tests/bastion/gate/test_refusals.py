"""What the gate does when a login lapses, a part fails or a handler errs between two calls."""

import json
from dataclasses import replace

import asyncssh
import pytest

from bastion.approvals import states
from bastion.config.fleet import EnrolledTarget
from bastion.gate.approval_tracker import LONGEST_HELD
from bastion.identity import tokens
from bastion.store.database import StoreError
from protocols.contract import Action, Column, Outcome, Pair, Refused
from tests.harness.inside import CLIENT, Screen, public_key

CPF = "529.982.247-25"


def command(text):
    return Action((Pair("exec"),), text, text, recorded=True)


def events(inside, login, kind):
    found = map(json.loads, inside.verb(f"audit export --user {login.user}")[1].splitlines())
    return [event for event in found if event["type"] == kind]


async def no_database(_work):
    raise StoreError("the database is away")


def test_a_login_that_was_taken_away_gets_no_session_and_no_verb(inside, login):
    login.state.revoked = "it was revoked"
    with pytest.raises(Refused, match="it was revoked"):
        inside.admit(login, "web-1")
    with pytest.raises(Refused, match="it was revoked"):
        inside.run(inside.authenticator.run(login, CLIENT, "ls", Screen()))
    assert [event["code"] for event in events(inside, login, "refusal")] == ["expired"] * 2


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({"leaving": True, "stopping": True}, "the bastion is stopping"),
        ({"database_up": False, "_reached": float("-inf")}, "the database is out of reach"),
    ],
)
def test_no_session_starts_on_a_node_that_is_stopping_or_cut_off(inside, login, monkeypatch, state, said):
    for name, value in (state | {"starting": False}).items():
        monkeypatch.setattr(inside.services.health, name, value)
    with pytest.raises(Refused, match=f"{said}; try again shortly"):
        inside.admit(login, "web-1")


@pytest.mark.parametrize(("target", "protocol"), [("shop", "tcp"), ("shop", "mysql"), ("web-1", "http")])
def test_a_target_is_not_handed_to_another_protocols_handler(inside, login, target, protocol):
    with pytest.raises(Refused, match=f"{target} speaks .*, not {protocol}"):
        inside.admit(login, target, protocol)


def test_a_fault_in_masking_stops_the_action_for_good_and_is_logged(inside, login, monkeypatch):
    session = inside.admit(login, "web-1")
    permit = inside.run(session.begin(command("cat"), Screen()))
    with monkeypatch.context() as patch, pytest.raises(Refused, match="masking failed") as refusal:
        patch.setattr("bastion.gate.masked_output.MaskedOutput.feed", lambda self, data, stderr: int(data))
        inside.run(permit.stream.feed(CPF.encode()))
    assert CPF not in str(refusal.value)
    with pytest.raises(Refused, match="the action is over"):
        inside.run(permit.stream.feed(b"more\n"))
    inside.run(session.log.closing.wait())
    assert [event["outcome"] for event in events(inside, login, "action.end")] == ["failed"]


def test_no_row_passes_once_its_action_has_ended(inside, login):
    session = inside.admit(login, "shop")
    permit = inside.run(session.begin(Action((Pair("select", "public.notes"),), "select", read_only=True), Screen()))
    permit.finish(Outcome("ok"))
    session.lifetime.end("it was killed")
    with pytest.raises(Refused, match="it was killed"):
        inside.run(permit.table.feed([Column("body")], [[b"late"]], 1, 4))


def test_what_is_too_long_for_an_approver_to_read_is_refused(inside, login):
    session = inside.admit(login, "web-1")
    action = replace(command("reboot"), in_full=lambda: ("x " * (LONGEST_HELD // 2),))
    with pytest.raises(Refused, match="rule reboots needs an approval, and over 1 MB cannot be read"):
        inside.run(session.begin(action, Screen()))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda session: session.begin(command("reboot"), Screen()), "needs an approval, and the database is away"),
        (lambda session: session.abandon("handle"), "the database is away"),
        (lambda session: session.secrets.share(b"secret", prefix=b"", size=8), "the database is away"),
        (lambda session: session.secrets.find(b"key"), "the database is away"),
    ],
    ids=["hold", "call_off", "share", "shared"],
)
def test_without_the_database_a_handler_gets_a_refusal(inside, login, monkeypatch, call, said):
    session = inside.admit(login, "web-1")
    for name in ("read", "write"):
        monkeypatch.setattr(inside.services.storage.store, name, no_database)
    with pytest.raises(Refused, match=said) as refusal:
        inside.run(call(session))
    assert refusal.value.code == "unavailable"


def test_a_session_ends_when_its_name_passes_to_another_host(inside, login, monkeypatch):
    targets = inside.services.config.settings.targets

    def enrol(principal):
        host = EnrolledTarget.model_construct(**dict(targets["web-1"]), principal=principal)
        monkeypatch.setitem(targets, "app-1", host)
        inside.gate.hosts_changed({"app-1"})

    enrol("first.fleet.invalid")
    session = inside.admit(login, "app-1")
    enrol("first.fleet.invalid")
    assert not session.ended.done()
    enrol("second.fleet.invalid")
    assert session.ended.result() == "app-1 is now another host"


@pytest.mark.parametrize(
    ("target", "said"),
    [("crm", "a header must be one line of ASCII"), ("far", "which only the running server can use")],
)
def test_a_target_that_cannot_be_dialled_safely_is_not(inside, login, monkeypatch, target, said):
    monkeypatch.setattr(inside.services.tunnels, "listening", False)
    with pytest.raises(Refused, match=said):
        inside.run(inside.admit(login, target).dial())


def test_a_login_whose_password_has_been_taken_out_is_not_dialled(inside, login):
    session = inside.admit(login, "shop")
    session.policy.target = session.policy.target.model_copy(update={"logins": {}})
    with pytest.raises(Refused, match=r"secret for app on shop is unusable: .* has no password for it"):
        inside.run(session.dial())


def test_a_login_that_is_not_fresh_buys_no_certificate(inside, login):
    with pytest.raises(Refused, match="only a fresh sign-in"):
        inside.run(inside.services.logins.certify(login, asyncssh.import_public_key(public_key()), CLIENT))


def test_a_user_holds_only_so_many_tokens(inside, login, monkeypatch):
    monkeypatch.setattr(tokens, "MOST_PER_USER", 2)
    assert [inside.verb("token shop", login)[0] for _ in range(2)] == [0, 0]
    assert "may have 2 tokens at once" in inside.refusal("token shop", login)
    assert inside.verb("token shop", inside.login(f"not-{login.user}"))[0] == 0


def test_a_user_has_only_so_many_requests_open(inside, login, monkeypatch):
    monkeypatch.setattr(states, "MOST_PER_USER", 1)
    for each in (inside.login(f"not-{login.user}"), login):
        assert inside.verb("request root --no-wait --reason x", each)[0] == 0
    with pytest.raises(Refused, match="you have 1 requests open"):
        inside.run(inside.admit(login, "web-1").begin(command("reboot"), Screen()))
