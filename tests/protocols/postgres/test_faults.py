"""A target that misbehaves, which no real server can be made to do."""

import asyncio
import struct
from contextlib import closing
from unittest.mock import AsyncMock

import psycopg
import pytest

from protocols.contract import Refused
from protocols.postgres import upstream
from tests.harness.grants import EVERYTHING, grant
from tests.harness.postgres import by_listener, listener
from tests.harness.postgres_raw import Raw, error_in, kinds, message, query, strings
from tests.harness.sockets import Server
from tests.harness.waiting import until

SECRET = b"for nobody to see"
READY = message("Z", b"I")
ROW = message("D", struct.pack("!hi", 1, len(SECRET)) + SECRET)


def asking(step, data=b""):
    return message("R", struct.pack("!i", step) + data)


@pytest.fixture(scope="module")
def scripted():
    """A target that reads a start-up packet, and then gives the connection to the `script` that a test has set."""

    def serve(connection):
        peer, script = Raw(connection), server.script
        if peer.read(int.from_bytes(peer.read(4)) - 4).startswith(b"\0\3"):
            script(peer)

    with closing(Server(serve)) as server:
        yield server


@pytest.fixture(scope="module")
def own(start_module_bastion, scripted):
    target = {"protocol": "postgres", "address": scripted.address, "database": "shop", "tls": "disable"}
    policy = {
        "grant": [grant("ana", ["scripted"], verbs=[*EVERYTHING, "opaque"])],
        "mask": [{"id": "personal", "targets": ["scripted"], "detect": ["cpf"]}],
    }
    targets = {"scripted": target | {"logins": {"app": "only the bastion knows"}}}
    return start_module_bastion(listener() | {"targets": targets}, policy)


@pytest.fixture
def dsn(own, issuer):
    return by_listener(own, "scripted", issuer.token("ana"))


@pytest.mark.parametrize(
    ("said", "reason"),
    [
        (READY, "the login did not finish: it does not speak PostgreSQL"),
        (asking(3), "the password in clear, which needs verified TLS"),
        (asking(7), "login method 7"),
        (asking(0) + message("S", strings("client_encoding", "SJIS")) + READY, "client_encoding must be UTF8"),
    ],
    ids=["no request", "clear", "GSS", "encoding"],
)
def test_a_login_that_goes_wrong_gives_the_target_nothing(scripted, dsn, said, reason):
    heard = []
    scripted.script = lambda peer: heard.append(peer.ask(said, until="p"))
    with pytest.raises(psycopg.OperationalError, match=reason):
        psycopg.connect(dsn)
    assert until(lambda: heard) == [[]]


def test_a_target_must_prove_that_it_knows_the_password(scripted, dsn):
    def script(peer):
        peer.ask(asking(10, b"SCRAM-SHA-256\0\0"), until="p")
        peer.ask(asking(0) + READY)

    scripted.script = script
    with pytest.raises(psycopg.OperationalError, match="login method 0"):
        psycopg.connect(dsn)


# What the target says to a query, and the reason for which that ends the session.
BAD_ANSWERS = {
    "rows that it had not described": ROW,
    "something that was not asked": message("C", b"SELECT 0\0") + READY + ROW,
    "a result out of turn": ROW,
    "the message b'V' out of turn": message("V", struct.pack("!i", len(SECRET)) + SECRET),
    "a COPY that was not expected": message("G", b"\0\0\0"),
    "a COPY that cannot be masked": message("H", b"\1\0\0") + message("d", SECRET),
    "standard_conforming_strings must be on": message("S", strings("standard_conforming_strings", "off")),
}


@pytest.mark.parametrize("reason", BAD_ANSWERS)
def test_an_answer_that_fits_no_request_is_not_passed_on(scripted, raw, dsn, reason):
    def script(peer):
        peer.ask(asking(0) + READY, until="QSH")
        peer.ask(BAD_ANSWERS[reason])

    scripted.script = script
    replies = raw(dsn).ask(query("" if reason == "a result out of turn" else "select 1"), until="E")
    assert reason in error_in(replies)["M"] and set(kinds(replies)) <= set("CZE")


def test_a_question_of_our_own_that_fails_is_not_taken_for_no_rows():
    answer = message("E", strings("Mpermission denied", "")) + READY
    server = upstream.TargetConnection(AsyncMock(read=AsyncMock(side_effect=[answer])), 1 << 20)
    with pytest.raises(Refused, match="permission denied"):
        asyncio.run(server.query("table pg_attribute"))
