"""A running bastion tells its receivers."""

import base64
import hmac
import json
from contextlib import closing

import pytest

from tests.harness.bastion import POLICY, USERS
from tests.harness.inbox import KEY, PATH, Inbox
from tests.harness.waiting import until

MAIL, CPF = "lia@example.com", "529.982.247-25"
RULES = POLICY | {
    "roles": {"auditor": ["admins"], "admin": ["admins"]},
    "rule": [
        {"id": "watched", "targets": ["web-*"], "when": {"matches": "watched"}, "then": "alert"},
        {"id": "held", "targets": ["web-*"], "when": {"matches": "held"}, "then": "approve", "approvers": ["security"]},
    ],
}


@pytest.fixture(scope="module")
def bastion(start_module_bastion, provider):
    users = USERS | {"adam": ["admins"], MAIL: ["engineering"]}
    bastion = start_module_bastion(policy=RULES, users=users, provider=provider)
    bastion.auditor = bastion.user("adam")
    return bastion


def status(bastion):
    return {row["id"]: row for row in json.loads(bastion.auditor.verb("notify", "status", "--json"))}


def test_a_held_command_is_announced_with_no_personal_data_past_a_receiver_that_hangs(bastion, provider):
    with closing(Inbox()) as hook, closing(Inbox()) as chat, closing(Inbox()) as dead:
        dead.answer = lambda letter: None
        events = ["request", "approval"]
        entries = [dead.entry(), hook.entry(events=events), chat.entry("slack", events=events, names=True)]
        bastion.reload({"notify": entries})
        held = bastion.user(MAIL).start("ssh", "deploy+web-1@bastion", f"echo held {CPF} marker")

        letter = hook.wait("held")
        signed = f"{letter.headers['webhook-id']}.{letter.headers['webhook-timestamp']}.".encode() + letter.body
        assert (
            letter.headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        )
        assert letter.headers["webhook-id"] == bastion.event("request")["id"]
        data = letter.json["data"]
        assert (letter.json["type"], data["rule"], data["approvers"]) == ("request", "held", ["security"])
        assert data["link"] == f"{bastion.console}/requests/{data['request']}"
        chat.wait(MAIL, data["link"], data["command"])

        provider.account("dora", groups=["security"])
        bastion.person("dora").verb(*data["command"].split()[2:], "--reason", "marker")
        assert held.stdout.readline().startswith(b"held")
        assert hook.wait("approval").json["data"]["decision"] == "approve"
        chat.wait("was approved")
        assert dead.tried and not dead.taken
        assert not any(b"example.com" in each.body for each in hook.tried)
        assert not any(word in each.body for each in hook.tried + chat.tried for word in (b"marker", b"529.982"))


@pytest.mark.slow
def test_a_backlog_is_visible_and_survives_a_crash_and_a_new_receiver_starts_from_now(bastion, inbox, open_inbox):
    chat, late, admin, ana = open_inbox(), open_inbox(), bastion.auditor, bastion.user("ana")
    inbox.answer = lambda letter: 503
    entries = [inbox.entry(id="siem", events=["lock", "alert"]), chat.entry("slack", id="chat")]
    bastion.reload({"notify": entries})
    admin.verb("lock", "otto", "--reason", "marker")
    assert ana.ssh("deploy+web-1@bastion", "echo watched").stdout == b"watched\n"
    chat.wait("Alert", "watched")
    chat.wait("Alert", "siem")
    assert status(bastion)["siem"]["waiting"] >= 2 and "it answered 503" in admin.verb("notify", "status")
    assert "siem did not take" in bastion.log

    bastion.kill()
    inbox.answer = lambda letter: 200
    bastion.start()
    bastion.reload({"notify": [entries[0] | {"names": True}, late.entry(events=["lock", "unlock"])]})
    assert inbox.wait("lock").json["data"] == {"user": "adam", "of": {"user": "otto"}}
    inbox.wait("watched")
    admin.verb("unlock", "otto")
    assert late.wait("unlock") is late.tried[0]
    until(lambda: {row["waiting"] for row in status(bastion).values()} == {0}, lambda: status(bastion))
    assert not any(PATH.encode() in content for content in bastion.stored().values())


def test_an_administrator_sends_a_test(bastion, inbox, open_inbox):
    broken, admin, ana = open_inbox(), bastion.auditor, bastion.user("ana")
    broken.answer = lambda letter: (404, {}, b"no_service")
    bastion.reload({"notify": [inbox.entry(id="siem"), broken.entry("slack", id="chat")]})
    for verb in ("test", "status"):
        assert b"admin role" in ana.ssh("bastion", "notify", verb).stderr
    done = admin.ssh("bastion", "notify", "test")
    assert (done.returncode, done.stdout) == (1, b"siem: delivered\nchat: it answered 404 (no_service)\n")
    assert bastion.local("notify", "test", "SIEM") == "siem: delivered\n"
    assert b"did you mean 'siem'" in admin.ssh("bastion", "notify", "test", "sim").stderr
    assert (
        [letter.json["type"] for letter in inbox.taken].count("notify.test") == 2 == len(bastion.events("notify.test"))
    )


def test_a_siem_gets_masked_events_and_checkpoints_that_verify_takes_as_they_came(bastion, inbox, rsyslog, tmp_path):
    bastion.reload({"notify": [inbox.entry(events=["all"]), rsyslog.entry(id="syslog", checkpoint_every="1s")]})
    assert bastion.user("ana").ssh("deploy+web-1@bastion", f"true {CPF} whole").returncode == 0
    assert rsyslog.wait(type="action", user="ana")["text"] == "true ************** whole"
    inbox.wait("true ************** whole")
    assert bastion.auditor.verb("notify", "test", "syslog") == "syslog: delivered\n"
    rsyslog.wait(type="checkpoint")
    line = next(line for line in rsyslog.lines("usual.log") if '"type":"checkpoint"' in line)
    (tmp_path / "syslog").write_text(line)
    (tmp_path / "webhook").write_bytes(inbox.wait('"type":"checkpoint"').body)
    (tmp_path / "bundle").write_bytes(bastion.auditor.ssh("bastion", "audit", "export", "--format", "bundle").stdout)
    key = bastion.auditor.verb("audit", "key").strip()
    saved = [f"--checkpoint={tmp_path / name}" for name in ("syslog", "webhook")]
    assert bastion.local("audit", "verify", tmp_path / "bundle", "--key", key, *saved).count("The log extends") == 2
