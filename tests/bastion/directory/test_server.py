"""A running bastion, a real sign-in and slapd. Nobody touches the bastion."""

import json
import secrets
from contextlib import closing

import pytest

from tests.harness.bastion import POLICY
from tests.harness.sign_in import LENIENT, account
from tests.harness.slapd import Slapd
from tests.harness.waiting import DEADLINE, until


@pytest.fixture(scope="module")
def tree(tmp_path_factory, starts_server):
    """On a slapd of its own, which a test stops."""
    with closing(Slapd(tmp_path_factory.mktemp("slapd"))) as server:
        branch = server.branch()
        branch.engineering = branch.group("engineering")
        yield branch


@pytest.fixture(scope="module")
def site(start_module_bastion, tree, provider):
    config = {"directory": {"corp": tree.directory(recheck="0.3s")}, "limits": LENIENT}
    bastion = start_module_bastion(
        config, POLICY | {"roles": {"auditor": ["security"], "admin": ["security"]}}, provider=provider
    )
    bastion.auditor = bastion.user("rita")
    yield bastion
    assert "Traceback" not in bastion.log, bastion.log


@pytest.fixture
def ana(site, tree, provider):
    """Signed in, and in engineering only through a team in the directory."""
    subject = account(provider, groups=["from-provider"])
    dn = tree.person(subject, f"Test, User ({subject})")
    team = tree.group(f"team-{secrets.token_hex(4)}", dn)
    tree.slapd.change(tree.engineering, member=[team])
    with closing(site.person(subject)) as client:
        client.subject, client.name, client.dn, client.team = subject, f"{subject}@example.com", dn, team
        yield client


def open_session(client):
    process = client.start("ssh", "deploy+web-1@bastion", "echo in; cat")
    assert process.stdout.readline() == b"in\n", process.stderr.read()
    return process


def test_someone_disabled_is_locked_out_and_let_back_when_enabled(site, tree, ana):
    session = open_session(ana)
    tree.slapd.change(ana.dn, nsAccountLock=["true"])
    assert session.wait(DEADLINE) != 0
    assert site.event("lock", of={"user": ana.name})["reason"] == "disabled in the directory corp"
    assert b"disabled in the directory corp" in site.sign_in(site.client(), ana.subject, "bastion", "whoami").stderr
    tree.slapd.change(ana.dn, nsAccountLock=[])
    site.event("unlock", of={"user": ana.name})
    assert ana.ssh("bastion", "whoami").returncode != 0
    assert site.sign_in(site.client(), ana.subject, "bastion", "whoami").returncode == 0


def test_losing_a_group_ends_sessions_without_a_lock(site, tree, ana):
    session = open_session(ana)
    tree.slapd.admin.delete(ana.team)
    assert session.wait(DEADLINE) != 0 and b"groups in the directory corp have changed" in session.stderr.read()
    done = site.sign_in(site.client(), ana.subject, "bastion", "whoami --json")
    assert json.loads(done.stdout)["groups"] == ["from-provider"]


def test_while_it_is_down_logins_are_refused_and_nothing_is_ended(site, tree, ana):
    session = open_session(ana)
    tree.slapd.close()
    try:
        until(lambda: "could not be rechecked" in site.log)
        refused = ana.ssh("bastion", "whoami")
        assert refused.returncode != 0 and b"the directory corp cannot be asked" in refused.stderr
        assert site.event("alert", code="directory")["directory"] == "corp"
    finally:
        tree.slapd.start()
    assert session.communicate(b"still here\n", DEADLINE)[0] == b"still here\n"
    assert ana.name in ana.verb("whoami")
