"""What a permit hands out, and what the end of its action says."""

import threading

import pytest

from bastion.gate import session_policy
from protocols.contract import Action, Pair
from tests.bastion.gate.support import CPF, SHELL, ending
from tests.harness.inside import Screen
from tests.harness.waiting import DEADLINE


def change_grants(inside, login):
    inside.run(inside.services.approvals.refresh())
    inside.gate.grants_changed(login.user)


def reveal(inside, login, approver, grant="see-cpf"):
    """Returns the id of the request."""
    status, said = inside.verb(f"request {grant} --no-wait --reason audit", login)
    assert status == 0, said
    request = said.split()[-1]
    status, said = inside.verb(f"approve {request} --reason agreed", inside.login(approver, ("dba",)))
    assert status == 0, said
    change_grants(inside, login)
    return request


def revoke(inside, login, request):
    status, said = inside.verb(f"revoke {request} --reason done")
    assert status == 0, said
    change_grants(inside, login)


@pytest.mark.parametrize(("first", "second"), [("stream", "table"), ("table", "body"), ("body", "stream")])
def test_a_permit_hands_out_only_one_kind_of_result(inside, login, first, second):
    permit = inside.run(inside.admit(login, "web-1").begin(SHELL, Screen()))
    assert getattr(permit, first) is getattr(permit, first)
    with pytest.raises(TypeError, match="only one of"):
        getattr(permit, second)


@pytest.mark.parametrize("spoke_before", [True, False])
def test_a_shell_names_the_approver_of_a_reveal_that_began_while_it_was_open(inside, login, spoke_before):
    session = inside.admit(login, "web-1")
    permit = inside.run(session.begin(SHELL, Screen()))
    if spoke_before:
        assert CPF not in inside.run(permit.stream.feed(CPF + b"\r\n"))
    reveal(inside, login, "dora")
    assert CPF in inside.run(permit.stream.feed(CPF + b"\r\n"))
    end = ending(inside, session, permit)
    assert (end["revealed"], end["grants"], end["approver"]) == ({"cpf": 1}, ["see-cpf"], ["dora"])


def test_a_shell_names_both_approvers_of_a_reveal_that_was_granted_twice(inside, login):
    session = inside.admit(login, "web-1")
    permit = inside.run(session.begin(SHELL, Screen()))
    for approver in ("dora", "edu"):
        request = reveal(inside, login, approver)
        assert CPF in inside.run(permit.stream.feed(CPF + b"\r\n"))
        revoke(inside, login, request)
    end = ending(inside, session, permit)
    assert (end["revealed"], end["grants"], end["approver"]) == ({"cpf": 2}, ["see-cpf"], ["dora", "edu"])


def test_a_shell_names_a_reveal_that_took_over_from_another_of_the_same_kind(inside, login):
    first = reveal(inside, login, "dora")
    session = inside.admit(login, "web-1")
    permit = inside.run(session.begin(SHELL, Screen()))
    reveal(inside, login, "edu", "audit-cpf")
    revoke(inside, login, first)
    assert CPF in inside.run(permit.stream.feed(CPF + b"\r\n"))
    end = ending(inside, session, permit)
    assert (end["grants"], end["approver"]) == (["see-cpf", "audit-cpf"], ["dora", "edu"])


def test_a_stream_on_a_structured_target_names_a_reveal_that_began_before_its_first_output(inside, login):
    """`kubectl exec` asks for its stream only once the cluster has upgraded the connection."""
    session = inside.admit(login, "crm")
    permit = inside.run(session.begin(Action((Pair("get", "/"),), "GET /", recorded=True), Screen()))
    reveal(inside, login, "dora", "audit-cpf")
    assert CPF in inside.run(permit.stream.feed(CPF + b"\n")) + inside.run(permit.stream.release(last=True))[0]
    end = ending(inside, session, permit)
    assert (end["revealed"], end["grants"], end["approver"]) == ({"cpf": 1}, ["audit-cpf"], ["dora"])


def test_a_view_that_a_thread_was_building_does_not_outlast_a_change_of_policy(inside, login, monkeypatch):
    session = inside.admit(login, "web-1")
    session.lifetime.check_config()
    building, changed, build = threading.Event(), threading.Event(), session_policy.SessionView

    def slowly(**fields):
        if threading.current_thread() is reader:
            building.set()
            changed.wait(DEADLINE)
        return build(**fields)

    reader = threading.Thread(target=lambda: (session.view, building.set()))
    monkeypatch.setattr(session_policy, "SessionView", slowly)
    monkeypatch.setattr(inside, "policy", inside.policy | {"rule": []})
    reader.start()
    assert building.wait(DEADLINE)
    monkeypatch.setattr(inside.services.config, "snapshot", inside.files())
    session.lifetime.check_config()
    changed.set()
    reader.join()
    assert not session.view.has_rules


def test_a_handler_gets_a_new_view_when_the_policy_changes(inside, login, monkeypatch):
    session = inside.admit(login, "web-1")
    before = session.view
    monkeypatch.setattr(inside, "policy", inside.policy | {"mask": [], "grant": inside.policy["grant"][:1]})
    monkeypatch.setattr(inside.services.config, "snapshot", inside.files())
    session.lifetime.check_config()
    assert (before.has_masks, before.guards_writes) == (True, True)
    assert (session.view.has_masks, session.view.guards_writes) == (False, False)
