"""What someone who cannot sign in is told, and what is logged."""

import re
from pathlib import Path

from tests.harness.askpass import run_asking
from tests.harness.provider import browse, code_on, link_in
from tests.harness.sign_in import account
from tests.harness.waiting import until


def without_a_terminal(site, client):
    """What ssh printed, and the codes of the refusals that were logged."""
    before = len(site.events("refusal"))
    done = client.ssh("-o", "BatchMode=no", "bastion", "whoami")
    assert done.returncode == 255
    told = re.findall(r"^bastion: (.*)", done.stderr.decode(), re.MULTILINE)
    site.event("refusal", reason=told[-1].strip())
    return told, [event["code"] for event in site.events("refusal")[before:]]


def test_an_ssh_with_no_certificate_and_no_terminal_is_told_so(site):
    [told], logged = without_a_terminal(site, site.client())
    assert "no certificate, and no code was typed" in told and f"ssh -p {site.port} -A 127.0.0.1 login" in told
    assert logged == ["no-code"]


def test_an_expired_certificate_is_the_only_reason_given(site, provider):
    client = site.person(account(provider))
    with site.clock.shifted(9 * 3600):
        done = client.ssh("-o", "BatchMode=no", "bastion", "whoami")
    [told] = re.findall(r"^bastion: (.*)", done.stderr.decode(), re.MULTILINE)
    assert "your certificate expired" in told


def test_a_locked_user_is_told_only_that_and_is_given_no_link(site, provider):
    subject, prompts = account(provider), []
    client = site.person(subject)
    site.auditor.verb("lock", f"{subject}@example.com", "--reason", "contract ended")
    [told], logged = without_a_terminal(site, client)
    assert "locked" in told and logged == ["locked"]
    assert run_asking(client, ["bastion", "whoami"], prompts.append).returncode == 255 and not prompts


def test_a_link_that_has_expired_is_not_called_a_wrong_code(site, provider):
    def late(prompt):
        code = code_on(browse(link_in(prompt), account(provider)))
        site.clock.shift(301)
        return code

    with site.clock.shifted(0):
        said = run_asking(site.client(), ["bastion", "whoami"], late).stderr
    assert b"the link has expired" in said and b"wrong" not in said


def test_the_need_for_an_agent_is_said_before_the_link(site, provider):
    prompts = []

    def answer(prompt):
        prompts.append(prompt)
        return code_on(browse(link_in(prompt), account(provider)))

    done = run_asking(site.client(), ["-A", "bastion", "login"], answer)
    way = f'eval "$(ssh-agent -s)"; ssh -p {site.port} -A 127.0.0.1 login'
    assert way in prompts[0].partition("Sign in at")[0]
    assert b"No certificate was made" in done.stderr and way.encode() in done.stderr
    assert f" login 127.0.0.1:{site.port}\n".encode() in done.stderr


def test_an_agent_that_has_gone_is_found_out_before_a_second_sign_in(ana):
    agent = ana.agent()
    master = ana.start("ssh", "-A", "-MN", "-S", "control", "bastion", env=agent)
    until((ana.home / "control").exists, "the shared connection")
    Path(agent["SSH_AUTH_SOCK"]).unlink()
    said = ana.ssh("-A", "-S", "control", "bastion", "login", env=agent).stderr
    master.terminate()
    assert b"your agent does not answer" in said and b"Sign in at" not in said
