"""`login`, and the verbs that say who you are and how to connect."""

import json
import socket
import struct
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.bastion.identity.support import described
from tests.harness.askpass import run_asking
from tests.harness.provider import browse, code_on, link_in
from tests.harness.sign_in import Waiting, account

ADD, ADD_CONSTRAINED, FAILURE = 17, 25, b"\0\0\0\1\5"


@contextmanager
def agent_in_front(real, refusing):
    """Passes requests to a real agent, except those of these types. Yields its `env` and the requests."""
    path, requests = real["SSH_AUTH_SOCK"] + "f", []

    def packet(connection):
        head = connection.recv(4, socket.MSG_WAITALL)
        return head and head + connection.recv(int.from_bytes(head), socket.MSG_WAITALL)

    def relay(near):
        with near, socket.socket(socket.AF_UNIX) as far, suppress(OSError):
            far.connect(real["SSH_AUTH_SOCK"])
            while request := packet(near):
                requests.append(request[4:])
                near.sendall(FAILURE if request[4] in refusing else far.sendall(request) or packet(far))

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=relay, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield {"SSH_AUTH_SOCK": path}, requests
        listener.shutdown(socket.SHUT_RDWR)


def listed(client, agent):
    return client.run("ssh-add", "-l", env=agent).stdout.decode().splitlines()


@pytest.mark.slow
def test_ten_logins_leave_one_certificate_and_other_keys_alone(site, provider):
    client, subject = site.client(), account(provider)
    agent = client.agent()
    client.run("ssh-keygen", "-q", "-s", client.key, "-I", "elsewhere", "-n", "me", f"{client.key}.pub")
    client.run("ssh-add", client.key, env=agent)
    client.certificate.unlink()
    seen = {*(others := listed(client, agent))}
    for _ in range(10):
        done = site.sign_in(client, subject, "-A", "bastion", "login", env=agent)
        assert f"signed in as {subject}@example.com".encode() in done.stderr
        *rest, ours = listed(client, agent)
        assert rest == others and len(rest) == 2 and ours not in seen
        seen.add(ours)
    assert client.ssh("-o", "IdentitiesOnly=no", "deploy+web-1@bastion", "echo in", env=agent).stdout == b"in\n"


def test_the_agent_is_told_the_lifetime(site, provider):
    client = site.client()
    with agent_in_front(client.agent(), ()) as (agent, requests):
        assert site.sign_in(client, account(provider), "-A", "bastion", "login", env=agent).returncode == 0
    (added,) = [request for request in requests if request[0] in (ADD, ADD_CONSTRAINED)]
    constraint, seconds = struct.unpack(">BI", added[-5:])
    assert (added[0], constraint) == (ADD_CONSTRAINED, 1) and 7.9 * 3600 < seconds <= 8 * 3600


@pytest.mark.parametrize(
    ("refusing", "status", "words"),
    [((ADD_CONSTRAINED,), 0, b"takes no lifetime"), ((ADD, ADD_CONSTRAINED), 1, b"login --key")],
)
def test_an_agent_that_refuses_is_explained(site, provider, refusing, status, words):
    client = site.client()
    with agent_in_front(client.agent(), refusing) as (agent, _):
        done = site.sign_in(client, account(provider), "-A", "bastion", "login", env=agent)
        assert done.returncode == status and words in done.stderr
        assert ("ED25519-CERT" in listed(client, agent)[0]) == (status == 0)


def test_login_with_a_key_prints_only_the_certificate(site, provider, whoami):
    subject = account(provider)
    client = site.person(subject, "ecdsa")
    assert len(client.certificate.read_text().splitlines()) == 1
    assert f'Key ID: "{subject}@example.com"' in described(client)
    assert whoami(client)["credential"] == f"certificate {site.event('certificate', subject=subject)['serial']}"


def test_login_as_json_says_how_to_connect(site, provider):
    client = site.client()
    answer = json.loads(
        site.sign_in(client, account(provider), "bastion", f"login --json --key {client.public_key}").stdout
    )
    assert (answer["host"], answer["port"]) == ("127.0.0.1", site.port)
    assert [(place["target"], place["logins"]) for place in answer["targets"]] == [("web-1", ["deploy"])]
    client.certificate.write_text(answer["certificate"])
    client.known_hosts.write_text(answer["known_hosts"])
    assert client.ssh("deploy@web-1", "echo in").stdout == b"in\n"


@pytest.mark.parametrize(("words", "said"), [("login", b"ssh -A"), ("login --key /etc/passwd", b"text of a .pub file")])
def test_login_says_what_is_missing(ana, words, said):
    done = ana.ssh("bastion", words)
    assert (done.returncode, done.stdout) == (2, b"") and said in done.stderr


def test_a_certificate_does_not_buy_another(ana):
    done = ana.ssh("bastion", f"login --key {ana.public_key}")
    assert (done.returncode, done.stdout) == (1, b"") and b"no code was typed" in done.stderr


def test_a_second_sign_in_certifies_whoever_signed_in(ana, provider, whoami):
    waiting, subject = Waiting(ana), account(provider)
    ana.certificate.write_text(waiting.type(code_on(browse(waiting.link, subject)))[1])
    assert whoami(ana)["subject"] == subject


def test_login_reads_the_code_at_a_terminal(ana, provider):
    terminal = ana.terminal("ssh", "-t", "bastion", f"login --key {ana.public_key}")
    code = code_on(browse(link_in(terminal.expect("type the code").decode()), account(provider)))
    terminal.type("wrong\r")
    terminal.expect("That is not the code")
    terminal.type(f"Z\x7f{code}\r")
    terminal.expect("ssh-ed25519-cert-v01@openssh.com ")
    assert terminal.wait() == 0


def test_a_sign_in_goes_stale_on_a_shared_connection(site, provider):
    client, subject = site.client(), account(provider)
    shared = ["-o", "ControlPath=control"]
    master = [*shared, "-M", "-o", "ControlPersist=60", "bastion", "whoami"]
    assert run_asking(client, master, lambda prompt: code_on(browse(link_in(prompt), subject))).returncode == 0
    try:
        assert b"-cert-v01@" in client.ssh(*shared, "bastion", f"login --key {client.public_key}").stdout
        with site.clock.shifted(121):
            stale = client.ssh(*shared, "bastion", f"login --key {client.public_key}")
        assert stale.stdout == b"" and b"Sign in at" in stale.stderr
    finally:
        client.ssh(*shared, "-O", "exit", "bastion")


def test_ls_and_config_show_only_what_is_granted(site, ana):
    assert ana.verb("ls").splitlines()[1].split()[:3] == ["web-1", "ssh", "deploy"]
    otto = site.user("otto")
    assert json.loads(otto.verb("ls", "--json")) == []
    assert "web-1" not in otto.verb("config") + otto.verb("config", "--known-hosts")
    assert b"no target called 'web-1'" in otto.ssh("bastion", "config web-1").stderr


def test_config_is_all_that_ssh_needs(ana):
    own = (
        f"Host *\n IdentityFile {ana.key}\n UserKnownHostsFile /dev/null\n BatchMode yes\n StrictHostKeyChecking yes\n"
    )
    ana.config.write_text(ana.verb("config") + own)
    assert ana.ssh("web-1", "echo $USER").stdout == b"deploy\n"
    assert ana.ssh("deploy+web-1@bastion", "echo $USER").stdout == b"deploy\n"
    assert b"cert-authority" not in ana.ssh("-G", "elsewhere.test").stdout


def test_known_hosts_vouch_for_the_bastion_and_no_wildcard(site, ana):
    public, own = site.http.get("/v1/known_hosts").text, ana.verb("config", "--known-hosts")
    assert public.split()[:2] == ["@cert-authority", f"[127.0.0.1]:{site.port}"]
    ana.known_hosts.write_text(public)
    assert ana.ssh("deploy+web-1@bastion", "true").returncode == 0
    assert b"Host key verification failed" in ana.ssh("deploy@web-1", "true").stderr
    ana.known_hosts.write_text(own)
    assert ana.ssh("deploy@web-1", "true").returncode == 0
