"""What verbs say to words that they cannot act on, and to what is already over."""

import errno
import json
from dataclasses import replace
from unittest.mock import AsyncMock

import pytest

from bastion.cli.io import Invocation
from bastion.identity.sign_in import TRIES
from bastion.operations import evidence, report, watching
from bastion.operations.caller import Caller
from bastion.operations.filters import EventFilter
from protocols.contract import Action, Pair, Refused
from tests.harness.inside import Screen, public_key
from tests.harness.pki import Pair as Certificate


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("token shop", "a token stands for someone who has signed in"),
        ("request root --reason x", "a grant is for someone who has signed in"),
        ("login", "The local administrator needs no certificate"),
        ("explain ana web1", "unknown target 'web1'; did you mean 'web-1'?"),
        ("explain stranger web-1", "'stranger' has never signed in"),
        ("explain --group engineering ana shop selct notes", "unknown verb 'selct'"),
        ("explain --group engineering ana web-1 download /srv/../etc", "give the real, absolute path"),
        ("explain --group engineering ana web-1 download notes", "give the real, absolute path"),
        ("audit export --since 1969-01-01", "a time must be in 1970 or later"),
        ("audit export --until 9900-01-01", "before the year 9800"),
        ("audit hold --target web-* --reason x", "--target takes one target's name"),
        ("audit hold --user local:root --reason x", "server's own administrators"),
        ("audit lift nothing --reason x", "'nothing' is not a legal hold"),
        ("hosts remove app-9", "no host is enrolled as 'app-9'"),
        ("hosts readmit app-9", "no host called 'app-9' has been removed"),
        ("nodes forget", "Name the node to forget"),
        ("nodes forget nowhere", "'nowhere' is not a node"),
        ("forget stranger", "nobody has signed in as 'stranger'"),
        ("sessions ana", "Got an unexpected word, 'ana'"),
        ("revoke 1 2", "Got an unexpected word, '2'"),
    ],
)
def test_the_local_administrators_mistakes_are_named(inside, line, said):
    assert said in inside.refusal(line)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("token web-1", "web-1 is reached over ssh, and takes no token"),
        ("request root --no-wait --basis =1+1 --reason x", "give the legal basis in a few words"),
    ],
)
def test_a_users_mistakes_are_named(inside, login, line, said):
    assert said in inside.refusal(line, login)


def test_a_report_needs_a_period_and_a_language_and_an_export_a_format(inside):
    caller = Caller(inside.services)
    for words in ((2, 1), (1, 2, "xx")):
        with pytest.raises(Refused, match="the period must start before it ends, and the language"):
            inside.run(report.render(caller, *words))
    with pytest.raises(Refused, match="the format is one of"):
        inside.run(anext(evidence.export(caller, evidence.Export("xml", EventFilter()))))


def test_a_node_forgets_neither_itself_nor_one_that_runs(inside, monkeypatch):
    async def running(_self):
        return {f"{name}/0"}

    name = inside.services.storage.store.node
    assert "is this node, which ends its own sessions" in inside.refusal(f"nodes forget {name}")
    monkeypatch.setattr("bastion.operations.nodes.RelayRegistry.poll", running)
    assert "is running; stop it first" in inside.refusal(f"nodes forget {name}")


def test_nothing_is_revoked_twice(inside, login):
    inside.verb("request root --no-wait --reason x", login)
    inside.verb("token shop", login)
    [token] = inside.run(inside.services.tokens.live(login.user))
    [request] = [row["id"] for row in json.loads(inside.verb("requests --json", login)[1])]
    for name, said in ((token.id, "has already been revoked"), (request, "is already over")):
        assert inside.verb(f"revoke {name}", login)[0] == 0
        assert said in inside.refusal(f"revoke {name}", login)


def test_a_session_that_has_ended_is_not_killed_or_watched_and_has_only_its_own_steps(inside, login):
    session = inside.admit(login, "web-1")
    session.close("it is done")
    inside.run(inside.services.audit.sync())
    for line, said in {
        "kill {}": "has already ended",
        "watch {}": "has ended; `replay",
        "replay {}.7": "has no step 7",
        "replay {} --cast": "has no shell or command to play",
    }.items():
        assert said in inside.refusal(line.format(session.view.id), login)


def test_watching_stops_when_the_watchers_login_is_taken_away(inside, login):
    session, auditor = inside.admit(login, "web-1"), inside.login("rita", ("security",))
    permit = inside.run(session.begin(Action((Pair("exec"),), "cat", "cat", recorded=True), Screen()))
    inside.run(permit.stream.feed(b"first\n"))
    texts = watching.follow(Caller(inside.services, auditor), session.view.id)
    assert "first" in "".join(inside.run(anext(texts)))
    auditor.state.revoked = "you are locked"
    inside.run(permit.stream.feed(b"second\n"))
    with pytest.raises(Refused, match="you are locked"):
        inside.run(anext(texts))


def test_an_administrator_watches_their_own_session_and_not_a_namesakes(inside, login):
    def watchable(subject):
        who = replace(login.identity, subject=subject, groups=("platform",))
        return inside.run(watching.watchable(Caller(inside.services, replace(login, identity=who)), session.view.id))

    session = inside.admit(login, "web-1")
    inside.run(inside.services.audit.sync())
    assert watchable(login.identity.subject).id == session.view.id
    with pytest.raises(Refused, match="is not a session that you can see"):
        watchable("another account")


def test_a_ca_that_cannot_be_written_is_named(inside, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(inside.services.storage.authorities, "change", full)
    assert "the users CA cannot be written (No space left on device)" in inside.refusal("ca rotate users")


@pytest.mark.parametrize("own_ca", [True, False])
def test_the_url_for_psql_names_a_ca_whoever_signed_the_certificate(inside, login, monkeypatch, tmp_path, own_ca):
    config = {"listen": {"postgres": "127.0.0.1:5432"}}
    if not own_ca:
        pair = Certificate(tmp_path, "bought")
        config["tls"] = {"certificate": pair.certificate, "key": pair.key}
    monkeypatch.setattr(inside.services.config, "snapshot", inside.files(config))
    said = inside.verb("config shop", login)[1]
    ca_file = "bastion-ca.pem" if own_ca else "/etc/ssl/certs/ca-certificates.crt"
    assert said.endswith(f"@127.0.0.1:5432/shop?sslmode=verify-full&sslrootcert={ca_file}\n")
    assert ("config --tls-ca" in said) == own_ca


def test_login_stops_asking_after_the_last_wrong_code(inside, login, monkeypatch):
    monkeypatch.setattr(Invocation, "ask", AsyncMock(side_effect=["WRONG"] * (TRIES + 1) + [None]))
    assert f"the code was wrong {TRIES} times" in inside.refusal(f"login --key {public_key()}", login)
    assert Invocation.ask.await_count == TRIES
