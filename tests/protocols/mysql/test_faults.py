"""A target that misbehaves, which no real server can be made to do."""

import struct
from contextlib import closing

import pymysql
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.harness.mysql import by_forward
from tests.harness.sockets import Server
from tests.harness.waiting import until
from tests.protocols.mysql.programs import failure, rows
from tests.protocols.mysql.raw import Raw, packet

OK, EOF = b"\0\0\0\2\0\0\0", b"\xfe\0\0\2\0"
# It offers everything but TLS.
GREETING = b"\n8.4.0\0\1\0\0\0abcdefgh\0" + struct.pack("<HBHHB10x", 0xF7FF, 45, 2, 0x3F, 21)
GREETING += b"ijklmnopqrst\0mysql_native_password\0"
FACTS = [b"8.4.0", b"", b"shop", b"0", b"utf8mb4", b"utf8mb4", b"utf8mb4"]
PASSWORD = "only the bastion knows"


def asks_for_the_password(peer, heard):
    peer.ask(GREETING)
    heard.append(peer.ask(b"\xfemysql_clear_password\0", 2))


def behaves_until(peer, word):
    """Returns the first command that holds the word, unanswered, or None if the bastion hangs up first."""
    peer.ask(GREETING)
    command = peer.ask(OK, 2)
    while command and word not in command:
        row = b"".join(bytes([len(fact)]) + fact for fact in FACTS)
        answer = [b"\7", *[b"\3def"] * 7, EOF, row, EOF] if b"@@version" in command else [OK]
        peer.socket.sendall(b"".join(packet(payload, number) for number, payload in enumerate(answer, 1)))
        command = peer.read()
    return command


def asks_for_a_file(peer, heard, path):
    if behaves_until(peer, b"bait"):
        heard.append(peer.ask(b"\xfb" + bytes(path), 1))


@pytest.fixture(scope="module")
def scripted():
    """A target that gives each connection to its `script`, which a test sets."""
    with closing(Server(lambda peer: server.script(Raw(peer)))) as server:
        yield server


@pytest.fixture(scope="module")
def faulty(start_module_bastion, scripted, tmp_path_factory):
    """A user's client, and for each target what it heard in answer to its request."""
    (secret := tmp_path_factory.mktemp("faults") / "password").touch(0o600)
    secret.write_text(PASSWORD)
    heard = {"prying": [], "greedy": []}
    with (
        closing(Server(lambda peer: asks_for_the_password(Raw(peer), heard["prying"]))) as prying,
        closing(Server(lambda peer: asks_for_a_file(Raw(peer), heard["greedy"], secret))) as greedy,
    ):
        keys = {"protocol": "mysql", "database": "shop", "logins": {"app": {"file": secret}}}
        targets = {
            "prying": keys | {"address": prying.address, "tls": "disable"},
            "greedy": keys | {"address": greedy.address, "tls": "disable"},
            "bare": keys | {"address": greedy.address},
            "scripted": keys | {"address": scripted.address, "tls": "disable"},
        }
        grant = {"id": "all", "users": ["ana"], "targets": list(targets), "logins": ["app"]}
        policy = {"grant": [grant | {"verbs": ["read", "write", "admin", "opaque", "upload"]}]}
        policy["rule"] = [
            {"id": "vault", "targets": ["scripted"], "when": {"objects": ["shop.vault"]}, "then": "deny"},
        ]
        with closing(start_module_bastion({"targets": targets}, policy).user("ana")) as ana:
            yield ana, heard


def test_the_password_is_not_sent_in_clear(faulty):
    ana, heard = faulty
    with pytest.raises(pymysql.Error, match="needs verified TLS"):
        by_forward(ana, "prying").connect()
    assert until(lambda: heard["prying"]) == [None]


def test_a_target_that_offers_no_tls_is_not_used(faulty):
    with pytest.raises(pymysql.Error, match="does not offer TLS"):
        by_forward(faulty[0], "bare").connect()


@pytest.mark.parametrize("sql", ["select 'bait'", "load data local infile 'bait' into table t"])
def test_a_target_gets_no_file_that_the_statement_does_not_name(faulty, sql):
    ana, heard = faulty
    heard["greedy"].clear()
    assert "does not name" in failure(by_forward(ana, "greedy").connect(local_infile=True), sql)[1]
    assert until(lambda: heard["greedy"]) == [None]


@pytest.fixture(scope="module")
def to_scripted(faulty):
    return by_forward(faulty[0], "scripted")


SHA2 = GREETING.replace(b"mysql_native", b"caching_sha2")
NOT_RSA = (
    ed25519.Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
)
# What the target says, each time waiting for an answer.
BAD_LOGINS = {
    "the login did not finish: no usable answer": [GREETING],
    "does not speak MySQL": [b"\x09" + GREETING[1:]],
    "older than MySQL 5.5": [GREETING.replace(b"\x3f\0\x15", b"\x37\0\x15")],
    "out of turn": [GREETING, b"\1\4"],
    "not RSA": [SHA2, b"\1\4", b"\1" + NOT_RSA],
    "too many steps": [GREETING, *[b"\xfemysql_native_password\0" + b"n" * 20] * 10],
}


@pytest.mark.parametrize("reason", BAD_LOGINS)
def test_a_login_that_goes_wrong_says_how(scripted, to_scripted, reason):
    scripted.script = lambda peer: [peer.ask(said, 2 * turn) for turn, said in enumerate(BAD_LOGINS[reason])]
    with pytest.raises(pymysql.Error, match=f"scripted cannot be used: .*{reason}"):
        to_scripted.connect()


@pytest.mark.parametrize("count", [b"\xfc\0\0", b"\xfd\0\0\1"], ids=["none", "65,536"])
def test_an_impossible_count_of_columns_ends_the_session(scripted, to_scripted, count):
    scripted.script = lambda peer: behaves_until(peer, b"bait") and peer.ask(count, 1)
    assert "no columns, or too many" in failure(to_scripted.connect(), "select 'bait'")[1]


def test_a_statement_is_not_sent_if_the_catalogue_cannot_be_read(scripted, to_scripted):
    scripted.script = lambda peer: behaves_until(peer, b"information_schema")
    assert "the catalogue of scripted could not be read" in failure(to_scripted.connect(), "delete from t")[1]


def test_a_kill_that_fails_leaves_the_connection_usable(scripted, to_scripted):
    scripted.script = lambda peer: behaves_until(peer, b"KILL")
    with to_scripted.connect() as connection:
        assert "could not be killed" in failure(connection, f"kill query {connection.thread_id()}")[1]
        assert rows(connection, "do 1") == []
