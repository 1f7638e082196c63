"""Commands behave as they do with no bastion."""

import os
import signal

import pytest

from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.sample(4)


@pytest.mark.parametrize(
    ("command", "stdout", "stderr", "status"),
    [
        ("echo o; echo e >&2", b"o\n", b"e\n", 0),
        ("exit 42", b"", b"", 42),
        ("exit 255", b"", b"", 255),
        ("kill -TERM $$", b"", b"", 255),
        ("printf 'no newline 123'", b"no newline 123", b"", 0),
        ("printf 'held 123' >&2; exit 1", b"", b"held 123", 1),
        ("echo 'ação  ✓' \"$USER\"", "ação  ✓ deploy\n".encode(), b"", 0),
        ("exec >&-; sleep 0.2; echo late >&2; exit 3", b"", b"late\n", 3),
        ("(sleep 0.2; echo after exit) & exit 4", b"after exit\n", b"", 4),
    ],
)
def test_output_and_status(routes, command, stdout, stderr, status):
    done = routes.same_ssh(command)
    assert (done.stdout, done.stderr, done.returncode) == (stdout, stderr, status)


def test_an_exit_signal_is_passed_on_as_a_signal(route):
    assert b"rtype exit-signal" in route.ssh("kill -TERM $$", options=["-v"]).stderr


def test_a_command_need_not_be_utf8(routes):
    assert routes.same_ssh(os.fsdecode(b"printf %s caf\xe9 | od -An -tx1")).stdout == b" 63 61 66 e9\n"


def test_a_long_command(routes):
    assert routes.same_ssh(f"echo {'x' * 30000} | wc -c").stdout == b"30001\n"


def test_no_pty_unless_asked(routes):
    assert routes.same_ssh(options=["-T"], input=b"tty\n").stdout == b"not a tty\n"


def test_end_of_input_leaves_output_open(routes):
    assert routes.same_ssh("wc -l; sleep 0.3; echo done", input=b"a\nb\n").stdout == b"2\ndone\n"


def test_end_of_output_leaves_input_open(route, remote):
    process = route.start(f"echo ready; exec cat > {remote}/got 2>&1")
    assert process.stdout.readline() == b"ready\n"
    process.communicate(b"later", timeout=DEADLINE)
    assert (process.returncode, (remote / "got").read_bytes()) == (0, b"later")


def test_unread_input_does_not_hold_up_the_end(routes):
    assert routes.same_ssh("head -c 3", input=b"y\n" * 4_000_000).stdout == b"y\ny"


def test_a_command_ends_when_its_reader_does(route):
    process = route.start("yes")
    assert process.stdout.readline() == b"y\n"
    process.stdout.close()
    assert process.wait(DEADLINE) in (255, 128 + signal.SIGPIPE)


def test_random_bytes_come_back_whole(route):
    data = b"\0" + os.urandom(10_000_000)
    done = route.ssh("cat", input=data)
    assert (done.stdout == data, done.stderr, done.returncode) == (True, b"", 0)


def test_much_output_on_both_streams(routes):
    done = routes.same_ssh("yes out | head -n 500000 & yes err | head -n 500000 >&2; wait")
    assert len(done.stdout) == len(done.stderr) == 2_000_000


def test_environment_is_for_the_host_to_accept(routes):
    options = ["-o", 'SetEnv=TEST_ONE="a b" OTHER=no', "-o", "SendEnv=LC_TEST"]
    done = routes.same_ssh('echo "$TEST_ONE,$OTHER,$LC_TEST"', options=options, env={"LC_TEST": "é"})
    assert done.stdout.decode() == "a b,,é\n"


def test_the_login_is_the_one_asked_for(routes_of):
    assert routes_of("ana", login="backup").same_ssh("echo $USER").stdout == b"backup\n"


@pytest.mark.parametrize(
    ("destination", "login"),
    [("web-1@bastion", b"deploy\n"), ("ssh://backup+web-1@bastion", b"backup\n")],
)
def test_other_spellings_of_a_route(routes, destination, login):
    assert routes.named.client.ssh(destination, "echo $USER").stdout == login


def test_an_unknown_subsystem_fails(route):
    done = route.ssh("nonesuch", options=["-s"])
    assert done.returncode != 0
    assert b"subsystem" in done.stderr


def test_input_that_arrives_before_the_host_answers(routes_of, way, line):
    route = getattr(routes_of("ana", target="web-far"), way)
    dialled = line.accepted
    line.homeward.clear()
    try:
        process = route.start("cat", options=["-vv"])
        process.stdin.write(b"abc")
        process.stdin.close()
        assert any(b"send eof" in said for said in process.stderr)
        until(lambda: line.accepted > dialled, "the bastion to dial")
    finally:
        line.resume()
    assert (process.stdout.read(), process.wait(DEADLINE)) == (b"abc", 0)


def test_a_command_is_logged_with_its_status(bastion, route, mark):
    route.ssh(f"exit 7 # {mark}")
    action = bastion.event("action", text=f"exit 7 # {mark}")
    assert [action[key] for key in ("user", "target", "login")] == ["ana", "web-1", "deploy"]
    assert (action["decision"], action["grants"]) == ("allow", ["ana"])
    assert bastion.event("action.end", session=action["session"])["status"] == 7
