"""Knowing a host and logging in to it, and what the user is told when that fails."""

import subprocess
from contextlib import ExitStack, closing

import pytest

from tests.harness.client import make_key
from tests.harness.daemon import free_port
from tests.harness.routes import Routes
from tests.harness.sockets import Server, read_all
from tests.harness.sshd import PASSWORD, Sshd
from tests.harness.waiting import until

pytestmark = pytest.mark.sample(4)

WRONG_PASSWORD = "not the password"


@pytest.fixture(scope="module")
def plain(tmp_path_factory, starts_server):
    """A host that does not trust the bastion's CA."""
    with closing(Sshd(tmp_path_factory.mktemp("sshd"))) as server:
        yield server


@pytest.fixture(scope="module")
def bastion(start_module_bastion, sshd, plain, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    plain.authorize(make_key(folder / "key"))
    other_key = make_key(folder / "other")
    (folder / "password").write_text(PASSWORD + "\n")
    for name in ("known_hosts", "hashed"):
        (folder / name).write_text(plain.known_hosts + sshd.known_hosts)
    subprocess.run(["ssh-keygen", "-Hf", folder / "hashed"], check=True, capture_output=True)
    (folder / "misplaced").write_text(
        f"[127.0.0.1]:{plain.port} {sshd.host_key}\n[127.0.0.1]:{sshd.port} {other_key}\n"
    )
    (folder / "revoked").write_text(f"{sshd.known_hosts}@revoked * {sshd.host_key}\n")
    with ExitStack() as stack:
        silent, rude = (stack.enter_context(closing(Server(serve))) for serve in (read_all, lambda _: None))
        targets = {
            "web-key": plain.target(logins={"deploy": {"file": folder / "key"}}),
            "web-password": plain.target(logins={"deploy": {"file": folder / "password"}}),
            "web-list": sshd.target(host_key=[other_key, sshd.host_key]),
            "web-file": sshd.target(host_key={"file": folder / "known_hosts"}),
            "web-hashed": sshd.target(host_key={"file": folder / "hashed"}),
            "web-closed": sshd.target(address=f"127.0.0.1:{free_port()}"),
            "web-untrusting": plain.target(),
            "web-mistyped": plain.target(logins={"deploy": WRONG_PASSWORD}),
            "web-changed": sshd.target(host_key=other_key),
            "web-retyped": sshd.target(host_key=make_key(folder / "ecdsa", "ecdsa")),
            "web-misplaced": sshd.target(host_key={"file": folder / "misplaced"}),
            "web-revoked": sshd.target(host_key={"file": folder / "revoked"}),
            "web-uncertified": sshd.target(host_key=None),
            "web-rude": sshd.target(address=rude.address),
            "web-silent": sshd.target(address=silent.address),
            "web-tcp": {"protocol": "tcp", "address": f"127.0.0.1:{free_port()}"},
            "vault": sshd.target(),
        }
        grant = {"id": "hosts", "users": ["ana"], "targets": ["web-*"], "logins": ["deploy"]}
        server = start_module_bastion({"targets": targets}, {"roles": {"auditor": ["security"]}, "grant": [grant]})
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="module")
def ana(bastion):
    return bastion.user()


@pytest.mark.parametrize("target", ["web-list", "web-file", "web-hashed"])
def test_ways_to_give_a_host_key(sshd, ana, target):
    assert Routes(sshd, ana, target).same_ssh("echo $USER").stdout == b"deploy\n"


@pytest.mark.parametrize(("target", "method"), [("web-key", "publickey"), ("web-password", "password")])
def test_a_host_that_takes_no_certificates(bastion, plain, ana, target, method):
    logins = plain.log.count(f"Accepted {method}")
    assert ana.ssh(f"deploy@{target}", "echo $USER").stdout == b"deploy\n"
    assert plain.log.count(f"Accepted {method}") == logins + 1
    bastion.event("session.end", target=target)
    assert [path for path, data in bastion.stored().items() if PASSWORD.encode() in data] == []


@pytest.mark.parametrize(
    ("target", "code", "words"),
    [
        ("web-closed", "unreachable", "refused"),
        ("web-untrusting", "login-refused", "refused the bastion's login"),
        ("web-mistyped", "login-refused", "refused the bastion's login"),
        ("web-changed", "host-key", "host key"),
        ("web-retyped", "host-key", "host key"),
        ("web-misplaced", "host-key", "host key"),
        ("web-revoked", "host-key", "host key"),
        ("web-uncertified", "host-key", "host key"),
        ("web-rude", "no-banner", "banner"),
        ("nowhere", "unknown-target", "no target"),
        ("vault", "not-granted", "grant"),
    ],
)
def test_each_failure_has_its_own_line_and_event(bastion, sshd, ana, way, target, code, words):
    done = getattr(Routes(sshd, ana, target), way).ssh("echo reached")
    assert (done.stdout, done.returncode) == (b"", 255)
    [line] = [line for line in done.stderr.decode().splitlines() if "bastion: " in line]
    assert target in line and words in line.lower()
    assert WRONG_PASSWORD not in line
    until(lambda: [event for event in bastion.events("refusal", code=code) if target in event["reason"]], code)


@pytest.mark.slow
def test_rsa_hosts_and_certified_hosts(start_bastion, start_sshd, tmp_path):
    rsa, authority = make_key(tmp_path / "rsa", "rsa"), make_key(tmp_path / "authority")
    signing = ["-s", tmp_path / "authority", "-h", "-I", "host", "-n", "127.0.0.1", tmp_path / "rsa.pub"]
    subprocess.run(["ssh-keygen", "-q", *signing], check=True)
    (tmp_path / "known_hosts").write_text(f"@cert-authority * {authority}\n")
    host = start_sshd(HostKey=tmp_path / "rsa", HostCertificate=tmp_path / "rsa-cert.pub")
    old = start_sshd(HostKey=tmp_path / "rsa", HostKeyAlgorithms="ssh-rsa")
    targets = {
        "web-rsa": host.target(host_key=rsa),
        "web-certified": host.target(host_key={"file": tmp_path / "known_hosts"}),
        "web-sha1": old.target(host_key=rsa),
    }
    bastion = start_bastion({"targets": targets})
    trusted = bastion.local("ca", "show", "targets")
    for server in (host, old):
        server.trust(trusted)
    client = bastion.user()
    assert [client.ssh(f"deploy@{target}", "true").returncode for target in targets] == [0, 0, 255]


def test_a_dead_tcp_target(bastion, ana):
    done = ana.ssh("-W", "web-tcp:1", "bastion")
    assert done.returncode == 255
    assert b"bastion: " in done.stderr and b"refused" in done.stderr
    assert bastion.event("action.end", target="web-tcp")["outcome"] == "failed"


@pytest.mark.slow
def test_a_host_that_never_speaks(ana):
    done = ana.ssh("deploy+web-silent@bastion", "true")
    assert done.returncode == 255
    assert b"web-silent accepted the connection but sent no SSH banner" in done.stderr


def test_a_login_that_is_not_granted(sshd, ana, way):
    done = getattr(Routes(sshd, ana, login="backup"), way).ssh("echo reached")
    assert (done.stdout, done.returncode) == (b"", 255)
    assert b"bastion: " in done.stderr and b"backup" in done.stderr


def test_a_users_certificate_opens_no_host_directly(sshd, ana):
    known = f"UserKnownHostsFile={sshd.client.known_hosts}"
    done = ana.ssh("-o", known, "-p", sshd.port, "deploy@127.0.0.1", "echo reached")
    assert done.returncode == 255
    assert b"Permission denied" in done.stderr


def test_the_hosts_log_names_the_user(sshd, ana):
    before = len(sshd.log)
    ana.ssh("deploy@web-1", "true")
    [line] = [line for line in sshd.log[before:].splitlines() if "Accepted publickey" in line]
    assert "ED25519-CERT" in line and "ana" in line


def test_the_menu_survives_a_dead_host(ana):
    terminal = ana.terminal("ssh", "bastion")
    terminal.expect("target: ")
    terminal.type("web-closed\r")
    terminal.expect("bastion: ")
    terminal.expect("target: ")
    terminal.type("\x04")
    assert terminal.wait() == 0
