"""Who may be a connector, what it will dial, and what happens as connectors come and go."""

import signal

import paramiko
import pytest

from tests.bastion.connector.support import ask, echoes, talking
from tests.harness.waiting import DEADLINE, until


@pytest.fixture
def with_its_key(bastion, connectors):
    """Stock ssh, holding the key of the connector `office`."""
    client = bastion.client()
    client.key.write_bytes(connectors["office"].key.read_bytes())
    client.key.with_suffix(".pub").write_text(connectors["office"].public_key)
    return client


def test_a_connector_s_key_is_no_user(bastion, with_its_key, servers):
    before = servers["echo"].accepted
    for name in ("anyone", "deploy+web-1", "connector:pair"):
        assert b"Permission denied" in with_its_key.ssh("-l", name, "bastion", "whoami").stderr
    for words in (["bastion", "whoami"], ["-W", "echo:1", "bastion"], ["-N", "-R", "0:127.0.0.1:1", "bastion"]):
        done = with_its_key.ssh("-l", "connector:office", *words)
        assert (done.returncode, done.stdout) == (255, b"")
        assert b"a connector gets no verbs, targets or forwards" in done.stderr
    bastion.event("refusal", code="connector", connector="office")
    assert servers["echo"].accepted == before


def test_a_user_is_no_connector(ana):
    assert b"Permission denied" in ana.ssh("-l", "connector:office", "bastion", "whoami").stderr


def test_a_listed_key_must_sign(bastion, connectors):
    listed, other = (paramiko.Ed25519Key(filename=connectors[name].key) for name in ("office", "first"))
    listed.sign_ssh_data = other.sign_ssh_data
    with paramiko.Transport(("127.0.0.1", bastion.port)) as transport:
        transport.start_client(timeout=DEADLINE)
        with pytest.raises(paramiko.AuthenticationException):
            transport.auth_publickey("connector:office", listed)


@pytest.mark.parametrize("wrong", ["hosts_ca", "hostname"])
def test_a_bastion_without_the_right_certificate_gets_no_link(pair, wrong):
    first, second = pair
    first.configure(**{wrong: second.public_key if wrong == "hosts_ca" else "other.example.com"})
    first.start(links=0).says("shows no valid certificate for")
    assert first.links == 0


def test_only_what_its_own_file_allows_is_dialled(ana, pair, servers):
    first, untouched = pair[0], servers["untouched"]
    before = untouched.accepted
    first.configure(allow=[f"127.0.0.1:{servers['echo'].port}", f"127.0.0.2:{untouched.port}"])
    first.start()
    assert b"the connector's own settings do not allow its address" in ask(ana, "named").stderr
    assert f"refused localhost:{untouched.port} (at " in first.log and untouched.accepted == before
    first.reload(allow=["everything"])
    assert "the last good file stays" in first.log
    first.reload(allow=[f"127.0.0.0/8:{untouched.port}"], max_connections=1)
    talking(ana, "named")
    assert b"already carries 1 connections" in ask(ana, "named").stderr


def test_two_serve_one_name(bastion, ana, pair, servers):
    first = pair[0]
    first.configure(allow=[])
    for connector in pair:
        connector.start()
    assert ask(ana, "paired").stdout == b"hello"
    assert "does not cover it" in first.log
    first.reload(allow=["127.0.0.1:*"])
    streams = [talking(ana, "paired") for _ in pair]
    assert "connected to" in first.log
    first.close()
    until(lambda: sum(stream.poll() is None for stream in streams) == 1, "the dead connector's session to end")
    assert ask(ana, "paired").stdout == b"hello"
    bastion.event("connector.down", connector="pair", reason="the link was lost", links=1)


def test_a_reload_that_removes_a_key_ends_its_links(bastion, ana, pair):
    first, second = pair
    first.start()
    stream = talking(ana, "paired")
    try:
        bastion.reload({"connectors": {"pair": {"keys": [second.public_key]}}})
        stream.wait(DEADLINE)
        bastion.event("connector.down", connector="pair", reason="its key is no longer listed", links=0)
        first.says("does not list this key under [connectors.pair]")
    finally:
        bastion.reload({"connectors": {"pair": {"keys": [first.public_key, second.public_key]}}})
    first.says("link up", 2)
    assert ask(ana, "paired").stdout == b"hello"
    bastion.event("connector.up", connector="pair", fingerprint=first.fingerprint, links=1)


def test_a_stopping_connector_takes_nothing_new_and_lets_sessions_end(ana, pair):
    first = pair[0]
    first.configure(drain="1h")
    first.start()
    stream = talking(ana, "paired")
    first.process.terminate()
    first.says("stopping")
    assert b"the connector is stopping" in ask(ana, "paired").stderr
    assert echoes(stream)
    stream.stdin.close()
    assert first.daemon.process.wait(DEADLINE) == 0


@pytest.mark.slow
def test_a_connector_that_goes_silent_is_passed_over_and_then_dropped(bastion, ana, pair):
    first, second = (connector.start() for connector in pair)
    gone = {"fingerprint": first.fingerprint, "reason": "the link was lost", "links": 1}
    bastion.event("connector.up", fingerprint=second.fingerprint, links=2)
    before = len(bastion.events("connector.down", **gone))
    first.process.send_signal(signal.SIGSTOP)
    assert ask(ana, "paired").stdout == b"hello"
    assert "connected to" in second.log
    until(lambda: len(bastion.events("connector.down", **gone)) > before, "the keepalives to run out")
    first.process.send_signal(signal.SIGCONT)
    first.says("link up", 2)
