"""What a connection may cost before it has logged in."""

import asyncio
import random
import socket
import ssl
from contextlib import ExitStack, suppress

import pytest
import uvloop
from starlette.applications import Starlette

from bastion.console import listener
from bastion.server.tls_acceptor import TlsAcceptor
from protocols.transport.throttle import LoginLimits, Throttle, origin
from tests.harness.waiting import until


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


def test_connections_are_limited_by_address_and_in_all(limited):
    bastion = limited(pending_logins=5, pending_per_address=3, login_time="5m")
    rita = bastion.auditor
    with ExitStack() as stack:

        def hold(source, count):
            for _ in range(count):
                assert stack.enter_context(connect(bastion.port, source)).recv(4) == b"SSH-"

        hold("127.0.0.2", 3)
        assert b"3 connections from your address" in rita.ssh("-b", "127.0.0.2", "bastion", "whoami").stderr
        assert rita.ssh("bastion", "whoami").returncode == 0
        hold("127.0.0.3", 2)
        assert b"too many connections" in rita.ssh("bastion", "whoami").stderr

        *held, extra = [stack.enter_context(connect(console_port(bastion), "127.0.0.2")) for _ in range(4)]
        assert rest_of(extra) == b"" and bastion.ready()
        held[0].sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
        assert held[0].recv(12) == b"HTTP/1.1 200"
    until(lambda: rita.ssh("-b", "127.0.0.2", "bastion", "whoami").returncode == 0)
    bastion.event("refusal", code="throttled")


def test_logins_are_limited_in_time_and_failures_in_rate(limited):
    bastion = limited(login_time="5s", failures_per_minute=3)
    rita, stranger = bastion.auditor, bastion.client()
    with connect(bastion.port, "127.0.0.4") as silent:
        for _ in range(5):
            rita.verb("whoami")
        far = ["-b", "127.0.0.2", "bastion", "whoami"]
        said = [stranger.ssh(*far).stderr for _ in range(3)]
        assert all(b"Permission denied" in words for words in said)
        until(lambda: b"3 logins from your address failed" in stranger.ssh(*far).stderr)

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
        async with await asyncio.get_running_loop().create_server(
            lambda: console.protocol(lambda: None), "127.0.0.1", 0
        ) as server:
            with connect(server.sockets[0].getsockname()[1]) as slow:
                slow.sendall(b"GET / HTTP/1.1\r\n")
                return await asyncio.to_thread(rest_of, slow)

    assert asyncio.run(run()) == b""


def test_failures_are_forgiven_after_a_minute():
    now = [0]
    throttle = Throttle(lambda: LoginLimits(30, 9, 9, 1), lambda: now[0])
    throttle.fail("a")
    assert throttle.exhausted("a") and not throttle.exhausted("b")
    assert [throttle.is_news("a"), throttle.is_news("a")] == [True, False]
    now[0] = 60
    assert not throttle.exhausted("a") and throttle.is_news("a")


def test_an_ipv6_network_is_one_source():
    assert origin("2001:db8::1") == origin("2001:db8::ffff:2") != origin("2001:db8:0:1::1")
    assert origin("::ffff:192.0.2.1") == origin("192.0.2.1") != origin("::ffff:192.0.2.2")


def test_handshakes_that_never_finish_are_limited_in_number():
    async def run():
        throttle = Throttle(lambda: LoginLimits(30, 1, 1, 1), lambda: 0)
        acceptor = TlsAcceptor(
            lambda peer, leave: asyncio.Protocol(), throttle, lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        )
        async with await asyncio.get_running_loop().create_server(acceptor.protocol, "127.0.0.1", 0) as server:
            first, second = [await asyncio.open_connection(*server.sockets[0].getsockname()) for _ in range(2)]
            assert await second[0].read() == b"" and len(acceptor.handshakes) == 1
            first[1].close()
            await acceptor.handshakes.wait()
        return throttle.exceeded("127.0.0.1")

    assert uvloop.run(run()) is None
