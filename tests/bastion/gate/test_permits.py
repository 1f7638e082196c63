"""What a permit hands out, and what the end of its action says."""

import json

import pytest

from protocols.contract import Action, Outcome, Pair, Terminal
from tests.harness.inside import Screen

CPF = b"529.982.247-25"
SHELL = Action((Pair("shell"),), "shell", recorded=True, terminal=Terminal("xterm", 80, 24))


def ending(inside, session, permit):
    async def finish():
        permit.finish(Outcome("ok"))
        await session.log.closing.wait()

    inside.run(finish())
    found = map(json.loads, inside.verb(f"audit export --user {session.policy.login.user}")[1].splitlines())
    (end,) = (event for event in found if event["type"] == "action.end")
    return end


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
    status, said = inside.verb("request see-cpf --no-wait --reason audit", login)
    assert status == 0, said
    request = said.split()[-1]
    status, said = inside.verb(f"approve {request} --reason agreed", inside.login("dora", ("dba",)))
    assert status == 0, said
    inside.run(inside.services.approvals.refresh())
    inside.gate.grants_changed(login.user)
    assert CPF in inside.run(permit.stream.feed(CPF + b"\r\n"))
    end = ending(inside, session, permit)
    assert (end["revealed"], end["grants"], end["approver"]) == ({"cpf": 1}, ["see-cpf"], ["dora"])


def test_a_handler_gets_a_new_view_when_the_policy_changes(inside, login, monkeypatch):
    session = inside.admit(login, "web-1")
    before = session.view
    monkeypatch.setattr(inside, "policy", inside.policy | {"mask": [], "grant": inside.policy["grant"][:1]})
    monkeypatch.setattr(inside.services.config, "snapshot", inside.files())
    session.lifetime.check_config()
    assert (before.has_masks, before.guards_writes) == (True, True)
    assert (session.view.has_masks, session.view.guards_writes) == (False, False)
