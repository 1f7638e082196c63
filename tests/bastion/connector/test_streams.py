"""Each kind of target, through a connector."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import httpx
import psycopg
import pytest

from tests.bastion.connector.support import CPF, ask, echoes, talking
from tests.harness import https, postgres
from tests.harness.waiting import DEADLINE, until
from tests.harness.web import reset

STARS = "*" * len(CPF)


def test_ssh_is_masked_and_its_host_key_is_checked_end_to_end(ana, connectors, sshd):
    assert ana.ssh("deploy+web-1@bastion", f"echo {CPF}").stdout == f"{STARS}\n".encode()
    assert f"connected to {sshd.address}" in connectors["office"].log
    assert b"is not the one on file" in ana.ssh("deploy+web-rebuilt@bastion", "true").stderr


def test_https_is_masked_and_its_certificate_is_checked_end_to_end(bastion, ana, web):
    path = web.serving({"cpf": CPF})
    with https.by_listener(bastion, ana, "crm") as client:
        assert client.get(path).json() == {"cpf": STARS}
    with https.by_listener(bastion, ana, "untrusted") as client:
        answer = client.get(path)
        assert answer.status_code == 502 and "certificate" in answer.text


def test_an_answer_with_no_length_ends_only_by_the_targets_orderly_close(bastion, ana, web):
    def answer(end):
        def send(handler):
            handler.unframed(b"a line\n" * 9000, "text/csv")
            end(handler.connection)

        return web.script(send)

    with https.by_listener(bastion, ana, "crm") as client:
        assert client.get(answer(lambda _: None)).text == "a line\n" * 9000
        with suppress(httpx.RemoteProtocolError):
            assert client.get(answer(reset)).status_code == 502
    bastion.event("action.end", target="crm", outcome="failed", reason="the target's answer was cut off")


def test_postgres_is_masked_and_a_cancel_goes_the_same_way(bastion, ana, shop, connectors):
    dsn = postgres.by_listener(bastion, "shop", postgres.token(ana, "shop"))
    with ThreadPoolExecutor() as pool, closing(psycopg.connect(dsn, autocommit=True)) as connection:
        assert connection.execute("select cpf from customers").fetchall() == [(STARS,)]
        query = pool.submit(connection.execute, f"select pg_sleep({DEADLINE})")
        asleep = "select from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
        until(lambda: shop.run(asleep), "the query to start")
        before = connectors["office"].log.count(f"connected to {shop.server.address}")
        connection.cancel_safe()
        assert query.exception().sqlstate == "57014"
    assert connectors["office"].log.count(f"connected to {shop.server.address}") == before + 1


def test_a_half_close_passes_and_every_byte_arrives(ana):
    data = random.Random(1).randbytes(6 << 20)
    assert ask(ana, "late", data).stdout == data


def test_a_target_that_is_down_is_explained_without_its_address(ana):
    said = ask(ana, "down").stderr.decode()
    assert "down cannot be reached: connection refused (through the connector office)" in said
    assert "127.0.0.1" not in said


def test_with_no_connector_the_target_is_refused_and_never_dialled(bastion, ana, servers):
    before = servers["untouched"].accepted
    assert b"orphan cannot be reached: its connector absent is not connected" in ask(ana, "orphan").stderr
    bastion.event("refusal", target="orphan", code="unreachable")
    assert servers["untouched"].accepted == before


def test_a_stalled_reader_costs_little_and_stalls_nobody_else(bastion, ana, servers, connectors):
    other, flood, ends = talking(ana, "echo"), servers["flood"], (bastion.process, connectors["office"].process)
    baseline, last = [end.memory_info().rss for end in ends], [flood.sent, time.monotonic()]
    stalled = ana.start("ssh", "-W", "flood:1", "bastion")

    def still():
        assert all(end.memory_info().rss - was < 16_000_000 for end, was in zip(ends, baseline, strict=True))
        if flood.sent != last[0]:
            last[:] = flood.sent, time.monotonic()
        return flood.sent and time.monotonic() - last[1] > 1

    until(still, "the writer to be held up")
    assert echoes(other)
    until(lambda: stalled.stdout.read(1 << 20) and flood.sent > last[0], "the flow to resume")


@pytest.mark.slow
def test_a_link_carries_more_than_a_user_s_connection_may_and_leaves_nothing_open(bastion, ana, connectors):
    ends = (bastion.process, connectors["office"].process)
    before = [end.num_fds() for end in ends]
    with ExitStack() as stack:
        for port in [postgres.forward(ana, "echo", 1) for _ in range(2)]:
            for _ in range(160):
                stream = stack.enter_context(socket.create_connection(("127.0.0.1", port), DEADLINE))
                stream.sendall(b"!")
                assert stream.recv(1) == b"!"
    ana.close()
    # The bastion may have opened a few connections to its database meanwhile.
    until(lambda: ends[0].num_fds() < before[0] + 20 and ends[1].num_fds() <= before[1], "the sockets to close")


def test_check_connect_says_that_it_cannot_try_them(bastion, servers):
    before = servers["untouched"].accepted
    report = bastion.local("check", "--connect")
    assert "skipped: orphan: it is behind the connector absent, which only the running server can use" in report
    assert servers["untouched"].accepted == before
