"""What `enroll` says to bad options, and to a console that answers amiss."""

import os
import signal
from contextlib import closing

import pytest
from click.testing import CliRunner

from bastion.cli.enroll import enroll
from bastion.fleet import sshd
from bastion.fleet.failures import EnrolmentError
from tests.bastion.fleet.support import TOKEN
from tests.harness.client import make_key
from tests.harness.daemon import free_port
from tests.harness.sockets import Server


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    closed = f"http://127.0.0.1:{free_port()}"

    def run(*words, url=closed, token=TOKEN):
        own = ["--name", "app-1", "--sshd-config", "sshd_config", "--retry-for", "0s"]
        done = CliRunner().invoke(enroll, [url, *own, *words], env={"BASTION_TOKEN": token})
        assert done.exit_code and not (tmp_path / "bastion/host-cert.pub").exists()
        return done.output

    monkeypatch.chdir(tmp_path)
    make_key(tmp_path / "ssh_host_ed25519_key")
    before = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, before)


def test_bad_options_are_named(refusal):
    for words, said in {
        ("--token-env", "A", "--token-command", "true"): "give one of --token-file",
        ("--ca-pin", "abc"): "--ca-pin is a SHA-256 fingerprint",
        ("--dir", "a%h"): "sshd would misread the path",
        ("--dir", "ssh_host_ed25519_key/below"): "below: Not a directory",
        ("--ca-file", os.devnull): "holds no certificate in PEM",
        ("--retry-for", "long"): "--retry-for: ",
        ("--token-command", "echo not yet >&2; exit 7"): "--token-command exited with status 7: not yet",
        (): "cannot be reached",
    }.items():
        assert said in refusal(*words)
    assert "is not a URL" in refusal(url="http://127.0.0.1:port")
    assert "there is no token in $BASTION_TOKEN" in refusal(token="")
    assert "one word of ASCII" in refusal(token="one\nX-Other: two")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (b"200 OK\r\n\r\n<html>", "is not a bastion's"),
        (
            b'200 OK\r\n\r\n{"certificate": "a AAAA", "targets_ca": "no key!", "renew_after": 1, "expires": "1"}',
            "is not a bastion's",
        ),
        (b"200 OK\r\nContent-Length: 9\r\n\r\n{", "was cut short"),
        (b"503 Away\r\n\r\nlater\x1b[2J", "answered 503: later [2J"),
    ],
    ids=["page", "keys", "short", "away"],
)
def test_an_answer_that_is_no_certificate_is_not_installed(refusal, answer, said):
    def serve(connection):
        request = b""
        while b"END SSH SIGNATURE" not in request and (data := connection.recv(65536)):
            request += data
        connection.sendall(b"HTTP/1.0 " + answer)

    with closing(Server(serve)) as server:
        assert said in refusal(url=f"http://{server.address}")


def test_an_sshd_that_could_not_use_the_certificate_is_not_enrolled(refusal, tmp_path):
    make_key(tmp_path / "other")
    (tmp_path / "sshd_config").write_text(f"HostKey {tmp_path}/other\nPidFile none\n")
    assert "sshd does not use" in refusal("--install")
    assert "sshd writes no PidFile" in refusal("--install", "--host-key", "other")


def test_a_ca_that_only_looks_like_one_is_named(refusal, tmp_path):
    (tmp_path / "ca.pem").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    assert "TLS CA cannot be used" in refusal("--ca-file", "ca.pem", url=f"https://127.0.0.1:{free_port()}")


def test_a_program_that_is_missing_or_hangs_is_named(tmp_path, monkeypatch):
    with pytest.raises(EnrolmentError, match="it cannot be run: No such file"):
        sshd.output("it", [tmp_path / "absent"])
    monkeypatch.setattr(sshd, "COMMAND_SECONDS", 0.01)
    with pytest.raises(EnrolmentError, match="it took more than"):
        sshd.output("it", ["sleep", "600"])
