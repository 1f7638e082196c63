"""Dialogues that no driver lets one choose, and input that is too large or malformed."""

import struct
from contextlib import closing

import psycopg
import pytest

from tests.harness.postgres import listener_ca, listener_port, sleeping
from tests.harness.postgres_raw import (
    COPY_DONE,
    FLUSH,
    GSS_REQUEST,
    SSL_REQUEST,
    SYNC,
    Raw,
    bind,
    cells,
    describe,
    error_in,
    execute,
    extended,
    kinds,
    message,
    parse,
    query,
    startup,
    strings,
)

pytestmark = pytest.mark.sample(4)

ITEMS = "select id, label from items where id <= $1 order by id"
COPY_IN = extended("copy scratch from stdin") + SYNC
BEGIN, ROLLBACK = (query("begin"), "Z"), (query("rollback"), "Z")
# Each is what to send with the kind of reply to wait for, and then the kinds of all the replies.
DIALOGUES = {
    "flush": (
        [(parse(ITEMS) + describe("S") + FLUSH, "T"), (bind(b"2") + execute() + FLUSH, "C"), (SYNC, "Z")],
        "1tT2DDCZ",
    ),
    "portals": (
        [
            (parse(ITEMS, "s") + bind(b"3", portal="a", statement="s") + FLUSH, "2"),
            (bind(b"2", portal="b", statement="s", formats=[1, 0]) + describe("P", "b") + FLUSH, "T"),
            (execute("a", 2) + execute("b", 1) + execute("a", 2) + execute("b") + execute("b") + SYNC, "Z"),
        ],
        "122TDDsDsDCDCCZ",
    ),
    "closing": (
        [
            (parse(ITEMS, "s") + message("C", b"Ss\0") + bind(b"1", statement="s") + execute() + SYNC, "Z"),
            (parse("select 2", "s") + parse("select 3", "s") + SYNC, "Z"),
            (bind(statement="s") + execute() + SYNC, "Z"),
            (execute("unknown") + SYNC, "Z"),
        ],
        "13EZ1EZ2DCZEZ",
    ),
    "the unnamed statement outlives a sync": (
        [(parse(ITEMS) + SYNC, "Z"), *[(bind(b"1") + execute() + SYNC, "Z")] * 2],
        "1Z2DCZ2DCZ",
    ),
    "empty": ([(query(""), "Z"), (extended("") + SYNC, "Z"), (SYNC, "Z")], "IZ12IZZ"),
    "skipping to sync": (
        [(extended("select 1 / $1", b"0") + extended("select 2") + query("select 3") + SYNC, "Z")],
        "1EZ",
    ),
    "simple queries sent ahead": (
        [(query("select 1") + query("select 1 / 0") + query("table cheap limit 1"), "Z"), (b"", "Z"), (b"", "Z")],
        "TDCZEZTDCZ",
    ),
    "an early sync in copy": (
        [BEGIN, (COPY_IN, "G"), (message("d", b"20\tclean\n") + COPY_DONE + SYNC, "Z"), ROLLBACK],
        "CZ12GCZCZ",
    ),
    "an early sync in copy, and a bad row": (
        [(COPY_IN, "G"), (message("d", b"bad\trow\n") + FLUSH, "E"), (message("d", b"21\t\n") + COPY_DONE + SYNC, "Z")],
        "12GEZ",
    ),
    "copy sent all at once": (
        [BEGIN, (COPY_IN + message("d", b"22\tclean\n") + COPY_DONE + SYNC, "Z"), ROLLBACK],
        "CZ12GCZCZ",
    ),
    "copy into nothing": ([(extended("copy nowhere from stdin") + SYNC, "Z")], "12EZ"),
    "copy amid a batch": (
        [(query("begin; copy scratch from stdin; select 1; rollback"), "G"), (COPY_DONE, "Z")],
        "CGCTDCCZ",
    ),
    "copy out": ([(extended("copy (select * from cheap limit 2) to stdout") + SYNC, "Z")], "12HddcCZ"),
}


@pytest.mark.parametrize("name", DIALOGUES)
def test_a_dialogue_is_the_same_byte_for_byte(same, raw, name):
    steps, expected = DIALOGUES[name]

    def talk(dsn):
        client = raw(dsn)
        replies = [reply for data, until in (*steps, (query("select 1"), "Z")) for reply in client.ask(data, until)]
        # An error ends with the place in the server's source that raised it.
        return [(kind, body.partition(b"\0F")[0] if kind == "E" else body) for kind, body in replies]

    assert kinds(same(talk)) == expected + "TDCZ"


@pytest.fixture
def stranger(bastion):
    with closing(Raw.to(listener_port(bastion))) as client:
        yield client


def test_version_3_2_is_negotiated(bastion, stranger, token_of):
    stranger.secure(listener_ca(bastion))
    replies = stranger.log_in("plain", token_of("limited", "plain"), (3, 2), **{"_pq_.novelty": "on"})
    kind, body = replies[0]
    _, minor, unknown = struct.unpack_from("!hhi", body)
    assert (kind, unknown, body[8:]) == ("v", 1, b"_pq_.novelty\0") and minor in (0, 2)
    assert kinds(stranger.ask(query("select 1"))) == "TDCZ"


def test_libpq_asking_for_3_2_can_query_and_cancel(dsn_of):
    with psycopg.connect(dsn_of("limited", "plain"), max_protocol_version="3.2") as connection:
        connection.cancel_safe()
        assert connection.execute("select 1").fetchone() == (1,)


def test_gss_is_declined_and_tls_then_accepted(bastion, stranger, token_of):
    stranger.send(GSS_REQUEST)
    assert stranger.read(1) == b"N"
    stranger.secure(listener_ca(bastion))
    assert kinds(stranger.log_in("plain", token_of("limited", "plain"))).endswith("KZ")


def test_a_client_may_not_ask_for_encryption_for_ever(stranger):
    stranger.send(GSS_REQUEST * 3)
    assert stranger.read(3) == b"NNN"
    assert "keeps asking for encryption" in error_in(stranger.ask())["M"]


def test_without_tls_no_token_is_asked_for(stranger):
    replies = stranger.ask(startup(user="plain"))
    assert kinds(replies) == "E" and "TLS" in error_in(replies)["M"]


def test_clear_text_behind_the_request_for_tls_is_never_a_login(bastion, stranger, token_of):
    stranger.send(SSL_REQUEST + startup(user="plain") + message("p", strings(token_of("limited", "plain"))))
    answer = stranger.read(1)
    assert answer in (b"E", b"") or b"R\0\0\0" not in stranger.read(1000)


def test_a_cancel_with_the_wrong_key_does_nothing(plain, bastion, raw, dsn, mark):
    client = raw(dsn)
    key = dict(client.greeting)["K"]
    client.send(query(f"select pg_sleep(100) as {mark}"))
    pid = sleeping(plain, mark)

    def cancel(key):
        with closing(Raw.to(listener_port(bastion))) as other:
            assert other.ask(struct.pack("!ihh", 8 + len(key), 1234, 5678) + key) == []

    cancel(key[:-1] + bytes([key[-1] ^ 1]))
    assert sleeping(plain, mark) == pid
    cancel(key)
    assert error_in(client.ask())["C"] == "57014"


BAD_STARTS = {
    "version 2": startup((2, 0), user="plain"),
    "no user": startup(database="plain"),
    "too short": struct.pack("!ii", 3, 0),
    "too long": struct.pack("!ihh", 1 << 30, 3, 0),
    "unterminated": struct.pack("!ihh", 12, 3, 0) + b"user",
    "http": b"GET / HTTP/1.1\r\n\r\n",
    "a huge password": startup(user="plain") + b"p" + struct.pack("!i", 1 << 25),
    "a query for a password": startup(user="plain") + query("select 1"),
}


@pytest.mark.parametrize("name", BAD_STARTS)
def test_a_bad_start_gets_an_error(bastion, stranger, name):
    stranger.secure(listener_ca(bastion))
    error = error_in(stranger.ask(BAD_STARTS[name]))
    assert error["S"] == "FATAL" and error["M"].startswith("bastion: ")
    assert "Traceback" not in bastion.log


MALFORMED = {
    "unknown kind": message("?"),
    "length under four": b"Q" + struct.pack("!i", 2),
    "negative length": b"Q" + struct.pack("!i", -1),
    "unterminated query": message("Q", b"select 1"),
    "short parse": message("P", b"name"),
    "bind that overruns": parse("select $1") + message("B", b"\0\0" + struct.pack("!hhi", 0, 1, 99) + b"x") + SYNC,
    "too many formats": extended("select id, label from items", formats=[0, 1, 0]) + SYNC,
    "short execute": message("E", b"\0") + SYNC,
    "empty describe": message("D") + SYNC,
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_message_is_a_protocol_error(bastion, raw, dsn, name):
    assert error_in(raw(dsn).ask(MALFORMED[name]))["C"] == "08P01"
    assert "Traceback" not in bastion.log


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (message("Q", b"select 1\0; delete from vault\0"), "goes on after its last field"),
        (message("C", b"Xname\0") + SYNC, "neither a statement nor a portal"),
        (COPY_IN + query("delete from vault"), "a COPY was interrupted"),
        (b"".join(parse("", f"s{n}") for n in range(22_000)) + SYNC, "may keep 20000 statements"),
    ],
    ids=["two strings", "close", "copy", "names"],
)
def test_what_the_bastion_could_lose_track_of_ends_the_session(raw, dsn_of, data, reason):
    error = error_in(raw(dsn_of("limited", "plain")).ask(data))
    assert error["S"] == "FATAL" and reason in error["M"]


def test_only_one_command_is_prepared_at_a_time(raw, dsn):
    error = error_in(raw(dsn).ask(extended("select 1; delete from vault") + SYNC))
    assert error["M"].startswith("bastion: ") and "multiple commands" in error["M"]


def test_a_query_that_is_not_utf_8_fails_alone(raw, dsn):
    client = raw(dsn)
    assert error_in(client.ask(message("Q", b"select '\xff'\0")))["C"] == "22021"
    assert kinds(client.ask(query("select 1"))) == "TDCZ"


def test_a_function_call_message_cannot_go_round_the_gate(raw, dsn_of):
    pg_backend_pid = 2026
    replies = raw(dsn_of("limited", "plain")).ask(message("F", struct.pack("!ihhh", pg_backend_pid, 0, 0, 0)))
    assert error_in(replies)["M"].startswith("bastion: ") and "V" not in kinds(replies)


@pytest.mark.slow
def test_a_message_near_the_default_limit_passes_both_ways(connect):
    value = bytes(range(256)) * 240_000
    assert connect("limited", "plain").execute("select %b", (value,), binary=True).fetchone()[0] == value


@pytest.mark.parametrize(("route", "size"), [("plain", 70_000_000), ("small", 1_100_000)])
def test_a_larger_message_is_refused_by_its_header(raw, dsn_of, route, size):
    assert "max_message" in error_in(raw(dsn_of("unlimited", route)).ask(b"Q" + struct.pack("!i", size)))["M"]


def test_a_larger_row_is_an_error(raw, dsn_of, user):
    client = raw(dsn_of(user, "small"))
    assert cells(client.ask(query("select repeat('x', 900000)"))[1][1]) == [b"x" * 900_000]
    replies = client.ask(query("select repeat('x', 1100000)"))
    assert "max_message" in error_in(replies)["M"] and "C" not in kinds(replies)


@pytest.mark.parametrize(
    "sql",
    ["select " + "1 + " * 2000 + "1", "select " + "(select " * 1500 + "1" + ")" * 1500],
    ids=["operators", "subqueries"],
)
def test_sql_nested_too_deeply_fails_alone(connect, sql):
    connection = connect("limited", "plain")
    with pytest.raises(psycopg.Error, match=r"^bastion: .*(deep|nest)"):
        connection.execute(sql)
    assert connection.execute("select 1").fetchone() == (1,)
