"""What a connection may cost before it has logged in."""

import asyncio
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from starlette.applications import Starlette

from bastion.console import listener
from bastion.server.acceptor import Acceptor
from protocols.transport.throttle import LoginLimits, Throttle

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


def connect(port, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", port), 60, (source, 0))


def rest_of(connection):
    """Whatever arrives until the server ends the connection."""
    seen = b""
    with suppress(ConnectionError):
        while data := connection.recv(65536):
            seen += data
    return seen


def console_port(bastion):
    return int(bastion.console.rpartition(":")[2])


@pytest.fixture
def limited(start_bastion):
    def start(**limits):
        bastion = start_bastion({"limits": limits}, serve=False)
        bastion.start()
        bastion.auditor = bastion.user("rita")
        return bastion

    return start


def test_idle_strangers_lose_their_places_to_a_valid_credential_and_are_told(limited):
    bastion = limited(pending_logins=5, pending_per_address=3, login_time="5m")
    rita = bastion.auditor
    with ExitStack() as stack:

        def hold(port):
            return [stack.enter_context(connect(port, source)) for source in ["127.0.0.2"] * 3 + ["127.0.0.3"] * 2]

        shells, browsers = hold(bastion.port), hold(console_port(bastion))
        assert rita.ssh("bastion", "whoami").returncode == 0
        assert b"too many connections are logging in" in rest_of(shells[0])
        newcomer = stack.enter_context(connect(console_port(bastion)))
        newcomer.sendall(HEALTH)
        assert newcomer.recv(12) == b"HTTP/1.1 200"
        assert rest_of(browsers[0]).startswith(b"HTTP/1.1 429")
        browsers[-1].sendall(HEALTH)
        assert browsers[-1].recv(12) == b"HTTP/1.1 200"
    bastion.event("refusal", code="throttled")
    assert "turned away 127.0.0.2:" in bastion.log


def test_a_burst_of_logins_queues(limited):
    bastion = limited(pending_logins=2)
    rita, token = bastion.auditor, bastion.issuer.token("ana")
    with ThreadPoolExecutor(16) as pool:
        shells = [pool.submit(rita.ssh, "bastion", "whoami") for _ in range(8)]
        posts = [pool.submit(bastion.post_cert, token, rita.public_key) for _ in range(8)]
    assert [each.result().returncode for each in shells] == [0] * 8
    assert [each.result().status_code for each in posts] == [200] * 8


def test_logins_are_limited_in_time_and_failures_in_rate(limited):
    bastion = limited(login_time="5s", failures_per_minute=3)
    rita, stranger = bastion.auditor, bastion.client()
    with connect(bastion.port, "127.0.0.4") as silent:
        for _ in range(5):
            rita.verb("whoami")
        far = ["-b", "127.0.0.2", "bastion", "whoami"]
        assert all(b"Permission denied" in stranger.ssh(*far).stderr for _ in range(5))
        assert rita.ssh(*far).returncode == 0

        statuses = [bastion.post_cert("junk", rita.public_key).status_code for _ in range(20)]
        assert statuses[:3] == [401] * 3 and 429 in statuses
        assert bastion.post_cert(bastion.issuer.token("ana"), rita.public_key).status_code == 200
        assert rest_of(silent).startswith(b"SSH-2.0-")
    bastion.event("refusal", code="login-time")
    bastion.event("certificate", user="ana")
    assert len(bastion.events("refusal", code="malformed")) <= 6


def test_garbage_ends_that_connection_only(site, ana):
    session = ana.start("ssh", "deploy+web-1@bastion", "echo in; cat")
    assert session.stdout.readline() == b"in\n"
    noise = random.Random(0).randbytes(100000)
    post = b"POST /v1/cert HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer \xff\r\n"
    kinds = [
        noise,
        b"A" * 200000,
        b"SSH-2.0-x\r\n" + noise,
        b"SSH-2.0-x\r\n\0\0\0\x0c\x0a\x14" + bytes(10),
        b"SSH-1.5-\xff\r\n",
        b"\x16\x03\x01\x02\x00" + noise[:512],
        b"GET /login/%ff%00 HTTP/1.1\r\nHost: x\r\n\r\n",
        b'GET /login/callback?%ff=%ff HTTP/1.1\r\nHost: x\r\nCookie: bastion-sign-in="\\377.\xff.."\r\n\r\n',
        b"GET /healthz/ HTTP/1.1\r\nHost: [\r\n\r\n",
        post + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        post + b"Content-Length: 100\r\n\r\nshort",
        post + b"Content-Length: 1\r\n\r\nx",
    ]
    for port in (site.port, console_port(site)):
        for garbage in kinds:
            with connect(port) as connection:
                with suppress(OSError):
                    connection.sendall(garbage)
                    connection.shutdown(socket.SHUT_WR)
                assert b"HTTP/1.1 500" not in rest_of(connection), garbage[:60]
    assert session.communicate(b"still here\n", timeout=60)[0] == b"still here\n"
    assert site.ready() and ana.ssh("bastion", "whoami").returncode == 0
    assert "Traceback" not in site.log, site.log


def test_an_http_request_that_never_ends_is_cut_off(monkeypatch):
    monkeypatch.setattr(listener, "REQUEST_SECONDS", 0.1)

    async def run():
        console = listener.ConsoleListener(Starlette())
        loop = asyncio.get_running_loop()
        acceptor = Acceptor(console.protocol, Throttle(lambda: LoginLimits(30, 9, 9, 9), loop.time, print))
        async with await loop.create_server(acceptor.protocol, "127.0.0.1", 0) as server:
            with connect(server.sockets[0].getsockname()[1]) as slow:
                slow.sendall(b"GET / HTTP/1.1\r\n")
                return await asyncio.to_thread(rest_of, slow)

    assert asyncio.run(run()) == b""
