"""A reader that stalls, on either side, costs the bastion at most 16 MB."""

import threading
import time
from contextlib import closing, suppress

import pytest

from tests.harness import second_client
from tests.harness.routes import Routes
from tests.harness.sockets import Flood, Relay
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.sample(2)

LIMIT = 16_000_000
# Counts what the host has managed to write, as the size of a file with nothing in it.
SOURCE = "i=0; while yes | head -c 262144; do truncate -s $((++i * 262144)) {0}; done"


@pytest.fixture(scope="module")
def flood():
    with closing(Flood()) as server:
        yield server


@pytest.fixture(scope="module")
def bastion(start_module_bastion, flood, sshd):
    """Its own, since memory that other tests have freed would hide growth."""
    hosts = {"id": "hosts", "users": ["ana"], "targets": ["web-1"], "logins": ["deploy"]}
    policy = {
        "grant": [
            hosts | {"verbs": ["exec", "forward", "download"]},
            {"id": "flood", "users": ["ana"], "targets": ["flood"]},
        ],
        "mask": [{"id": "personal", "targets": ["web-1"], "detect": ["cpf", "email", "card"]}],
    }
    return start_module_bastion({"targets": {"flood": {"protocol": "tcp", "address": flood.address}}}, policy)


@pytest.fixture
def routes(bastion, sshd):
    with closing(bastion.user()) as client:
        routes = Routes(sshd, client)
        assert routes.jump.ssh("echo warm").stdout == b"warm\n"
        yield routes


@pytest.fixture
def stalls(bastion, routes):
    """Waits until `progress()` stands still, and fails if memory grows too much on the way."""
    baseline = bastion.process.memory_info().rss

    def wait(progress):
        start = progress()
        last = [start, time.monotonic()]

        def still():
            assert bastion.process.memory_info().rss - baseline < LIMIT
            if (now := progress()) != last[0]:
                last[:] = now, time.monotonic()
            return now > 0 and time.monotonic() - last[1] > 1

        until(still, "the writer to be held up")

    return wait


def written(path):
    return lambda: path.stat().st_size if path.exists() else 0


def test_a_command_that_nobody_reads(route, remote, stalls):
    process = route.start(SOURCE.format(remote / "count"))
    stalls(written(remote / "count"))
    ahead = written(remote / "count")()
    until(lambda: process.stdout.read(1 << 20) and written(remote / "count")() > ahead, "the flow to resume")


def test_input_that_nobody_reads(route, stalls):
    process, sent = route.start("while echo; do sleep 0.2; done"), [0]

    def write():
        with suppress(OSError, ValueError):
            while True:
                sent[0] += process.stdin.write(bytes(65536))

    threading.Thread(target=write, daemon=True).start()
    stalls(lambda: sent[0])


def test_a_forward_that_nobody_reads(route, flood, stalls):
    before = flood.sent
    route.start(options=["-W", flood.address])
    stalls(lambda: flood.sent - before)


def test_a_tcp_target_that_nobody_reads(routes, flood, stalls):
    before = flood.sent
    routes.named.client.start("ssh", "-W", "flood:1", "bastion")
    stalls(lambda: flood.sent - before)


def test_a_client_with_a_huge_window_and_a_stalled_socket(bastion, route, remote, stalls):
    with (
        closing(Relay(bastion.port)) as line,
        second_client.connect(route, line.port, default_window_size=2**32 - 1) as transport,
    ):
        channel = second_client.session(transport)
        channel.exec_command("read; " + SOURCE.format(remote / "count"))
        line.homeward.clear()
        channel.sendall(b"\n")
        stalls(written(remote / "count"))
        line.resume()
        channel.settimeout(DEADLINE)
        assert channel.recv(2) == b"y\n"
