"""A password in a command reaches the host, and nothing that the bastion keeps or sends."""

import json
from contextlib import closing

import pytest

from tests.harness.inbox import Inbox
from tests.harness.people import decide, waiting
from tests.harness.sshd import PROMPT

pytestmark = pytest.mark.slow

# Each command is printed or ignored, and none is run. Both halves of each password are looked for.
COMMANDS = [
    "mysql -u app -pZanzi1bar2Q shop",
    "mysqldump -p'Zanzi bar2Q' shop",
    'curl -u "app:Zanzi bar2Q" https://example.com/',
    "sh -c 'redis-cli -a Zanzi1bar2Q ping'",
    "psql postgres://app:Zanzi/bar2Q@db/shop",
    "psql -c \"ALTER ROLE app PASSWORD 'Zanzi bar2Q'\"",
    "loader --password Zanzi\\ bar2Q",
]


@pytest.fixture(scope="module")
def inbox():
    with closing(Inbox()) as inbox:
        yield inbox


@pytest.fixture(scope="module")
def bastion(bastions, sshd, inbox, provider):
    everywhere = {"targets": ["web-*"]}
    policy = {
        "roles": {"auditor": ["security"]},
        "grant": [{"id": "staff", "groups": ["staff"], "logins": ["deploy"]} | everywhere],
        "mask": [{"id": "secrets", "detect": ["all"]} | everywhere],
        "rule": [
            {"id": "seen", "when": {"matches": "Zanz[i]"}, "then": "alert"} | everywhere,
            {"id": "held", "when": {"matches": "# held"}, "then": "approve", "approvers": ["security"]} | everywhere,
            {"id": "denied", "when": {"matches": "# denied"}, "then": "deny"} | everywhere,
        ],
    }
    settings = {"notify": [inbox.entry(events=["request", "approval", "alert"], names=True)]}
    with bastions() as start:
        server = start(settings, policy, users={"ana": ["staff"], "rita": ["security"]}, provider=provider)
        server.auditor, server.ana = server.user("rita"), server.user("ana")
        yield server


def assert_nowhere(bastion, inbox):
    session = bastion.event("session.start")["session"]
    bastion.event("transcript", session=session)
    inbox.wait("seen")
    replay = bastion.audit("replay", session)
    assert "mysql -u app -p*********** shop" in replay
    kept = {**bastion.stored(), "replay": replay.encode(), "notices": b"".join(each.body for each in inbox.taken)}
    assert [name for name, data in kept.items() if b"Zanzi" in data or b"bar2Q" in data] == []


def test_in_an_exec_command_that_is_held_or_denied(bastion, inbox, provider):
    line = "; ".join(f": {command}" for command in COMMANDS) + "; printf %s 'mysql -pZanzi1bar2Q' | wc -c"
    assert bastion.ana.ssh("deploy+web-1@bastion", f"{line} # denied").returncode
    held = bastion.ana.start("ssh", "deploy+web-1@bastion", f"{line} # held")
    request = json.dumps(waiting(bastion.auditor, user="ana"))
    assert "mysql -u app -p*********** shop" in request and "Zanzi" not in request and "bar2Q" not in request
    provider.account("dora", groups=["security"])
    decide(bastion.person("dora"), user="ana")
    assert held.stdout.read().strip() == b"19"
    assert_nowhere(bastion, inbox)


def test_typed_into_a_shell_and_listed_by_history(bastion, inbox):
    terminal = bastion.ana.terminal("ssh", "deploy+web-1@bastion")
    for command in COMMANDS:
        terminal.expect(PROMPT)
        for key in f": {command}":
            terminal.type(key)
            terminal.expect(key)
        terminal.type("\r")
    terminal.type("history; exit\r")
    terminal.wait()
    assert_nowhere(bastion, inbox)


def test_in_a_script_on_standard_input(bastion, inbox):
    script = "set -x\n" + "".join(f": {command}\n" for command in COMMANDS)
    assert bastion.ana.ssh("deploy+web-1@bastion", "bash", input=script.encode()).returncode == 0
    assert_nowhere(bastion, inbox)


def test_a_label_hides_no_command_from_the_approver_or_the_log(bastion, provider):
    line = "A_PASSWORD={};true one; diagnosis={} true two # held"
    shown = line.format("*******", "*****")
    held = bastion.ana.start("ssh", "deploy+web-1@bastion", line.format("Zanzi1b", "bar2Q"))
    assert shown in json.dumps(waiting(bastion.auditor, user="ana"))
    provider.account("dora", groups=["security"])
    decide(bastion.person("dora"), user="ana")
    assert held.wait() == 0
    session = bastion.event("request", text=shown)["session"]
    bastion.event("action", text=shown, session=session)
    assert shown in bastion.audit("replay", session, "--text")


def test_nor_from_the_recording_of_a_script(bastion):
    assert bastion.ana.ssh("deploy+web-1@bastion", "bash", input=b"A_PASSWORD=Zanzi1b;true one\n").returncode == 0
    session = bastion.event("session.start")["session"]
    bastion.event("transcript", session=session)
    assert bastion.event("alert", source="script", session=session)["text"] == "A_PASSWORD=*******;true one"
    assert "A_PASSWORD=*******;true one" in bastion.audit("replay", session, "--text")
