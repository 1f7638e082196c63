"""A second client, which can also send what OpenSSH's has no option for."""

import io
import os

import paramiko
import pytest

from tests.harness.second_client import finish, read_until, request, session

pytestmark = pytest.mark.sample(2)


def test_exec(routes, connect):
    def case(route):
        with connect(route) as transport:
            channel = session(transport)
            channel.set_environment_variable("TEST_ONE", "set")
            channel.exec_command("cat; echo $TEST_ONE >&2; exit 9")
            channel.sendall(b"typed")
            channel.shutdown_write()
            return finish(channel)

    assert routes.same(case) == (b"typed", b"set\n", 9)


def test_a_signal_reaches_the_command(routes_of, connect):
    def case(route):
        with connect(route) as transport:
            channel = session(transport)
            channel.exec_command("trap 'echo caught; exit 6' TERM; echo ready; read")
            read_until(channel, b"ready\n")
            request(channel, "signal", "TERM")
            return finish(channel)

    assert routes_of("signaller", login="guest").same(case) == (b"caught\n", b"", 6)


def test_a_resize_during_start_up_is_kept(routes, connect):
    def case(route):
        with connect(route) as transport:
            channel = session(transport)
            channel.get_pty("xterm", 80, 24)
            request(channel, "exec", "read; stty size")
            channel.resize_pty(132, 50)
            channel.sendall(b"\n")
            return finish(channel)

    assert routes.same(case) == (b"\r\n50 132\r\n", b"", 0)


def test_a_break_leaves_the_session_alive(routes, connect):
    def case(route):
        with connect(route) as transport:
            channel = session(transport)
            channel.get_pty()
            channel.exec_command("echo ready; read; echo alive")
            read_until(channel, b"ready\r\n")
            request(channel, "break", 100)
            channel.sendall(b"\n")
            return finish(channel)

    assert routes.same(case) == (b"\r\nalive\r\n", b"", 0)


def test_a_channel_runs_one_command(route, connect, remote):
    with connect(route) as transport:
        channel = session(transport)
        channel.exec_command("cat")
        request(channel, "exec", f"touch {remote}/second")
        channel.shutdown_write()
        assert finish(channel) == (b"", b"", 0)
    assert not (remote / "second").exists()


def test_sftp(routes, connect, remote):
    data = os.urandom(1_000_000)

    def case(route):
        with connect(route) as transport, paramiko.SFTPClient.from_transport(transport) as sftp:
            sftp.chdir(remote.name)
            sftp.putfo(io.BytesIO(data), "first")
            sftp.posix_rename("first", "second")
            sftp.chmod("second", 0o640)
            back = io.BytesIO()
            sftp.getfo("second", back)
            return back.getvalue() == data, sftp.listdir(), sftp.stat("second").st_mode & 0o777

    assert routes.same(case) == (True, ["second"], 0o640)


def test_rekeying_during_a_command(route, connect):
    with connect(route) as transport:
        channel = session(transport)
        channel.exec_command("cat")
        for _ in range(3):
            transport.renegotiate_keys()
            channel.sendall(b"again\n")
            assert read_until(channel, b"\n") == b"again\n"
