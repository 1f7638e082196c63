"""Clients that break the rules of channels, SFTP or scp."""

import os

import paramiko
import pytest

from protocols.ssh import sftp_wire as wire
from protocols.ssh.channel import CONFIRM, OPEN, SUCCESS
from protocols.ssh.sftp import MAX_HANDLES
from protocols.ssh.wire import string, uint32
from tests.harness.second_client import finish, read_until, session
from tests.harness.waiting import until

HELLO = string(bytes([wire.INIT]) + uint32(3))


@pytest.mark.parametrize(
    ("kind", "payload", "reason"),
    [
        (CONFIRM, uint32(9) + uint32(1000) + uint32(1000), "confirmed that was not being opened"),
        (SUCCESS, b"", "unexpected channel message 99"),
        (OPEN, string("session") + uint32(9) + uint32(1000) + uint32(0), "packet size is zero"),
    ],
    ids=["confirmation", "reply", "size"],
)
def test_a_client_that_misuses_a_channel_is_told_why_and_cut_off(routes, connect, caplog, kind, payload, reason):
    caplog.set_level("INFO", "paramiko")
    with connect(routes.named) as transport:
        channel = session(transport)
        number = b"" if kind == OPEN else uint32(channel.remote_chanid)
        transport._send_user_message(paramiko.Message(bytes([kind]) + number + payload))
        until(lambda: not transport.is_active(), "the connection to end")
    assert reason in caplog.text


def test_sftp_with_no_target_says_how_to_name_one(routes):
    assert b"connect as LOGIN+TARGET" in routes.menu.ssh("sftp", options=["-s"]).stderr


def test_sftp_must_start_with_its_version(routes):
    done = routes.named.ssh("sftp", options=["-s"], input=string(bytes([wire.STAT]) + uint32(1) + string(".")))
    assert b"must start with its version" in done.stderr and not done.stdout


@pytest.fixture
def stuck(routes, connect, remote):
    """An SFTP channel whose host is busy with request 0, and so answers nothing."""
    os.mkfifo(pipe := remote / "pipe")
    with connect(routes.named) as transport:
        channel = session(transport)
        channel.invoke_subsystem("sftp")
        channel.sendall(HELLO)
        assert channel.recv(65536)[4] == wire.VERSION
        channel.sendall(opening(0, pipe))
        yield channel
    # Lets the host go on, wherever it has got to.
    writer = os.open(pipe, os.O_RDWR)
    pipe.unlink()
    os.close(writer)


def opening(number, path):
    return string(bytes([wire.OPEN]) + uint32(number) + string(str(path)) + uint32(wire.FLAG_READ) + uint32(0))


def test_one_reply_cannot_be_made_to_pass_for_anothers(stuck):
    stuck.sendall(opening(0, "other"))
    assert b"two SFTP requests have the same id" in finish(stuck)[1]


@pytest.mark.slow
def test_open_files_are_limited(stuck):
    stuck.sendall(b"".join(opening(number, "other") for number in range(1, MAX_HANDLES + 1)))
    assert read_until(stuck, b"at most 1024 files")[5:9] == uint32(MAX_HANDLES)


def test_a_handle_serves_only_what_it_was_opened_for(routes, connect, remote):
    (remote / "read").write_text("kept")
    start = paramiko.sftp.int64(0)
    with connect(routes.named) as transport, paramiko.SFTPClient.from_transport(transport) as sftp:
        files = sftp.open(str(remote / "read")), sftp.open(str(remote / "written"), "w")
        reading, writing = (file.handle for file in files)
        for request in (
            (wire.READ, writing, start, 4),
            (wire.WRITE, reading, start, b"lost"),
            (wire.EXTENDED, "copy-data", writing, start, start, writing, start),
            (wire.EXTENDED, "copy-data", reading, start, start, reading, start),
        ):
            with pytest.raises(OSError, match="not opened for that"):
                sftp._request(*request)


@pytest.mark.parametrize(
    ("records", "reason"),
    [
        (b"D0755 0 ..\nC0644 1 outside\nx\0", b"names a parent folder"),
        (b"C0644 1 " + b"x" * 9000, b"a line is longer than 8192 bytes"),
        pytest.param(b"D0755 0 d\n" * 300, b"deeper than 256 folders", marks=pytest.mark.slow),
    ],
    ids=["parent", "long", "deep"],
)
def test_a_bad_scp_record_stops_the_copy(routes, remote, records, reason):
    (remote / "into").mkdir()
    done = routes.named.ssh(f"scp -r -t {remote}/into", input=records)
    assert reason in done.stderr and done.returncode != 0 and not (remote / "outside").exists()


def test_a_download_that_is_never_accepted_is_logged_as_interrupted(bastion, routes, remote):
    (remote / "file").write_text("content")
    done = routes.named.ssh(f"scp -f {remote}/file", input=b"\0")
    assert done.stdout.endswith(b" 7 file\n") and b"bastion" not in done.stderr
    assert bastion.event("action.end", path=f"{remote}/file")["outcome"] == "interrupted"
