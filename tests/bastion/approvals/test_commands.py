"""Commands and files that wait for a person."""

import signal

import pytest

from tests.harness.people import decide, state_of, waiting
from tests.harness.samples import CPFS
from tests.harness.waiting import DEADLINE, until


@pytest.mark.parametrize("route", ["deploy+web-1@bastion", "deploy@web-1"])
def test_the_user_is_told_on_stderr_and_other_channels_go_on(client, sshd, dba, user, route):
    shared = ("-o", f"ControlPath={client.home / 'shared'}")
    client.start("ssh", *shared, "-M", "-N", route)
    until((client.home / "shared").exists)
    held = client.start("ssh", *shared, route, f"touch {user}; cat")
    held.stdin.write(b"sent early")
    held.stdin.close()
    assert f"`touch {user}; cat` is held by rule touching until someone in dba".encode() in held.stderr.readline()
    assert client.ssh(*shared, route, "echo meanwhile").stdout == b"meanwhile\n" and not (sshd.home / user).exists()
    decide(dba, user=user)
    assert held.wait(DEADLINE) == 0 and held.stdout.read() == b"sent early" and (sshd.home / user).exists()


def test_ctrl_c_withdraws_with_and_without_a_terminal(client, sshd, dba, user):
    terminal = client.terminal("ssh", "-t", "web-1@bastion", f"touch {user}")
    request = waiting(dba, user=user)
    terminal.type("\x03")
    assert terminal.wait() == 130 and state_of(dba, request) == "withdrawn"
    held = client.start("ssh", "web-1@bastion", f"touch {user}")
    request = waiting(dba, user=user)
    held.send_signal(signal.SIGINT)
    until(lambda: state_of(dba, request) == "withdrawn")
    assert not (sshd.home / user).exists()


def test_an_approval_is_bound_to_the_environment_too(client, sshd, dba, user):
    def start(value):
        return client.start("ssh", "-o", f"SetEnv=LC_X={value}", "web-1@bastion", f"touch {user}")

    held = start("one")
    request = waiting(dba, user=user)
    assert request["arguments"] == ["LC_X=one"]
    held.kill()
    until(lambda: state_of(dba, request) == "abandoned")
    dba.verb("approve", request["id"], "--reason", "ok")
    other = start("two")
    decide(dba, "deny", user=user)
    assert other.wait(DEADLINE) == 126 and not (sshd.home / user).exists()
    assert start("one").wait(DEADLINE) == 0 and (sshd.home / user).exists()


def test_an_approve_rule_on_downloads_keeps_binary_output_masked(client):
    assert CPFS[0].encode() not in client.ssh("web-1@bastion", f"printf '\\0\\0 {CPFS[0]}'").stdout


def test_on_a_terminal_returns_alerts_once(bastion, client, user):
    client.ssh("web-1@bastion", "echo", *CPFS[:2])
    assert client.ssh("-tt", "web-1@bastion", "echo", *CPFS[:3], ";", "echo", *CPFS[3:9]).returncode == 0
    client.ssh("web-1@bastion", "printf", ",".join(CPFS[:3]))
    until(lambda: len(bastion.events("session.end", user=user)) == 3)
    assert [event["text"].split()[0] for event in bastion.events("alert", user=user)] == ["echo", "printf"]


def test_what_the_requester_wrote_stays_text_for_the_approver(client, dba, user):
    client.start("ssh", "web-1@bastion", f"touch {user} \x1b[2K\r{'x' * 200}\nstate      approved")
    request = waiting(dba, user=user)
    listing, whole = dba.verb("requests"), dba.verb("requests", request["id"])
    assert "\x1b" not in listing + whole and "\r" not in listing + whole
    assert "shows the rest" in listing and "\n|          state      approved" in whole
