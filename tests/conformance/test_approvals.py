"""What every handler must do when an action has to wait, or its user is locked."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.conformance.subjects import as_parameters
from tests.harness.people import People, waiting
from tests.harness.waiting import DEADLINE, until

USERS = {"held": ["staff"], "leaver": ["staff"], "rita": ["security"]}


@pytest.fixture(scope="module", params=as_parameters())
def subject(request, starts_server):
    with closing(request.param(request.getfixturevalue)) as made:
        yield made


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    return People(tmp_path_factory.mktemp("people"), {"dora": ["dba"]})


@pytest.fixture(scope="module")
def bastion(bastions, subject, people):
    on = {"targets": list(subject.targets)}
    rule = {"id": "review", "users": ["held"], **on, "when": {"verbs": [subject.verb]}}
    policy = {
        "roles": {"auditor": ["security"], "admin": ["dba"]},
        "grant": [{"id": "all", "groups": ["staff"], **on, **subject.grant}],
        "rule": [rule | {"then": "approve", "approvers": ["dba"]}],
    }
    with bastions() as start:
        server = start({"targets": subject.targets} | people.config, policy, users=USERS)
        server.auditor = server.user("rita")
        yield server


@pytest.mark.sample(2)
def test_a_held_action_reaches_the_target_only_once_it_is_approved(bastion, subject, people):
    approver, client = people.client(bastion, "dora"), bastion.user("held")
    for verb in ("deny", "approve"):
        mark = "mark-" + secrets.token_hex(6)
        with ThreadPoolExecutor(1) as pool:
            acting = pool.submit(getattr(subject, "act_patiently", subject.act), client, mark)
            request = waiting(approver)
            assert not subject.reached(mark)
            approver.verb(verb, request["id"], "--reason", "so")
            acting.result(DEADLINE)
        assert subject.reached(mark) == (verb == "approve")


def test_a_lock_ends_the_session(bastion, subject, people):
    staying = subject.stay(bastion.user("leaver"))
    session = until(lambda: bastion.events("action", user="leaver"))[0]["session"]
    people.client(bastion, "dora").verb("lock", "leaver", "--reason", "left")
    staying.wait(DEADLINE)
    assert "locked" in bastion.event("session.end", session=session)["reason"]
