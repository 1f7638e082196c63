"""Framing, and packets that no good client sends."""

import asyncio
import random
import struct
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from protocols.mysql import wire
from protocols.transport.fields import TooLarge
from tests.harness.mysql import by_forward, listener_port
from tests.protocols.mysql import raw
from tests.protocols.mysql.programs import failure, in_text, prepared, rows
from tests.protocols.mysql.raw import FULL, Raw

pytestmark = pytest.mark.sample(3)

# Protocol 4.1, a counted password and a plug-in's name.
LOGIN = 1 << 9 | 1 << 15 | 1 << 19
# Compression of both kinds, session tracking, no EOF packets, optional metadata and query attributes.
FRAMING = 1 << 5 | 1 << 26 | 1 << 23 | 1 << 24 | 1 << 25 | 1 << 27
SIZES = [pytest.param(FULL - 1, marks=pytest.mark.slow), FULL, pytest.param(20 << 20, marks=pytest.mark.slow)]


def login(flags=LOGIN):
    return struct.pack("<IIB23x", flags, 1 << 24, 45) + b"app\0\0mysql_native_password\0"


def in_binary(way, sql):
    """Of strings. Connector/Python cannot read a binary row that takes two packets."""
    with Raw.logged_in(way) as client:
        [[*found, _]] = client.results(raw.execute(client.prepare(sql)))
    return [tuple(strings(row[2:])) for row in found]


def strings(data):
    while data:
        start = {252: 3, 253: 4, 254: 9}.get(data[0], 1)
        end = start + (int.from_bytes(data[1:start], "little") if start > 1 else data[0])
        yield data[start:end].decode()
        data = data[end:]


def test_the_greeting_has_the_version_that_was_set(bastion, tunnel, plain):
    with Raw.greeted(listener_port(bastion)) as listened, Raw.greeted(tunnel.port) as tunnelled:
        versions = [client.greeting[1:].partition(b"\0")[0].decode() for client in (listened, tunnelled)]
    assert versions == ["8.4.0-bastion", plain.run("select version()")[0][0]]


@pytest.mark.parametrize("flags", [0, FRAMING], ids=["plain", "asks for more"])
def test_flags_that_were_not_offered_change_no_framing(tunnel, plain, flags):
    commands = [raw.QUERY + sql for sql in (b"select 1 from items where id < 0", b"select 1", b"select nothing")]
    with Raw.greeted(tunnel.port) as client, Raw.logged_in(plain.direct()) as direct:
        low, high = struct.unpack_from("<H3xH", client.greeting, client.greeting.index(b"\0") + 14)
        assert not (low | high << 16) & FRAMING
        assert client.ask(login(LOGIN | flags), 1)[:1] == b"\0"
        assert list(map(client.results, commands)) == list(map(direct.results, commands))


@pytest.mark.slow
@pytest.mark.parametrize("size", SIZES)
def test_commands_around_16_mb(way_of, size):
    """`size` is that of the whole packet."""
    way = way_of("unlimited", "plain")
    length = size - len(b"\3select length('')")
    assert in_text(way, f"select length('{'x' * length}')") == [(length,)]
    with way.connector() as connection:
        assert prepared(connection, "select length(?)", ("x" * (size - 18),)) == [(size - 18,)]


@pytest.mark.slow
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("fetch", "overhead"), [(in_text, 0), (in_binary, 2)], ids=["text", "binary"])
@pytest.mark.parametrize("side", [pytest.param("server", marks=pytest.mark.slow), "client"])
def test_a_mask_changes_the_length_of_a_row_around_16_mb(way_of, shop, size, fetch, overhead, side):
    """`size` is that of the row's packet on one side of the bastion."""
    way, email = way_of("ana", "shop"), "é" * 100
    shop.run(f"replace into large values (1, '{email}', '')")
    [(masked,)] = fetch(way, "select email from large")
    assert set(masked) == {"*"} and len(masked) != len(email.encode())
    length = size - overhead - 1 - len(email.encode() if side == "server" else masked) - 4
    shop.run(f"update large set body = repeat('x', {length})")
    [(shown, body), last] = fetch(way, "select email, body from large union all select null, 'end'")
    assert (set(shown), len(body), body.strip("x"), last[-1]) == ({"*"}, length, "", "end")


@pytest.mark.parametrize("sql", [f"select '{'x' * 1_100_000}'", "select repeat('x', 2000000)"], ids=["up", "down"])
def test_a_message_over_the_limit_names_it(connect, sql):
    code, text = failure(connect("unlimited", "small"), sql)
    assert code == 1153 and "limit" in text


def test_the_limit_is_on_all_of_a_message_s_packets():
    stream = SimpleNamespace(read=AsyncMock(side_effect=[raw.packet(bytes(FULL)), raw.packet(b"ab", 1)]))
    with pytest.raises(TooLarge):
        asyncio.run(wire.PacketStream(stream, FULL + 1).read())


@pytest.mark.parametrize(("place", "pieces"), [(0, 2), (1, 1)], ids=["too large", "no such parameter"])
def test_long_data_that_was_not_kept_fails_its_execution_only(way_of, place, pieces):
    with Raw.logged_in(way_of("unlimited", "small")) as client:
        statement = client.prepare("select ?")
        for _ in range(pieces):
            client.send(raw.LONG_DATA + statement + struct.pack("<H", place) + bytes(600_000))
        assert "sent in pieces" in raw.error_in(client.ask(raw.execute(statement, b"a")))[1]
        assert client.results(raw.execute(statement, b"a"))[0][0] == b"\0\0\1a"


@pytest.mark.slow
def test_what_a_session_keeps_prepared_is_bounded(way_of):
    sql, piece = "select ?", bytes((8 << 20) - len("select ?"))
    with Raw.logged_in(way_of("unlimited", "plain")) as client:
        for _ in range(32):
            statement = client.prepare(sql)
            client.send(raw.LONG_DATA + statement + b"\0\0" + piece)
        assert "of 256 MB" in raw.error_in(client.ask(raw.PREPARE + sql.encode()))[1]
        client.send(raw.CLOSE + statement)
        client.prepare(sql)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (b"\x11admin\0\0", "changing user"),
        (b"\x12" + bytes(10), "replication"),
        (b"\x15" + bytes(20), "replication"),
        (b"\x1e" + bytes(22), "replication"),
        (b"\x08\0", "not carried"),
        (b"\x0a", "not carried"),
        (b"\xfa" + bytes(6), "not carried"),
        (raw.execute(b"\xff" * 4), "Unknown prepared statement"),
        (b"\2pla\0in", "name is not text"),
        (b"\2pla\xffin", "name is not text"),
        (raw.FETCH + bytes(8), "Unknown prepared statement"),
    ],
)
def test_a_command_that_is_refused_leaves_the_connection_usable(tunnel, command, reason):
    with Raw.logged_in(tunnel) as client:
        assert reason in raw.error_in(client.ask(command))[1]
        assert client.results(raw.QUERY + b"select 7")[0][0] == b"\x017"


@pytest.mark.parametrize(
    ("payload", "number", "reason"),
    [
        (b"", 0, "empty"),
        (b"\3select 1", 5, "packet number 5"),
        (b"\xff", 5, ""),
        (raw.EXECUTE + b"\1", 0, "ends too soon"),
        (raw.LONG_DATA, 0, "ends too soon"),
    ],
)
def test_a_malformed_command_ends_that_connection_only(tunnel, payload, number, reason):
    with tunnel.connect() as other, Raw.logged_in(tunnel) as client:
        text = raw.error_in(client.ask(payload, number))[1]
        assert text.startswith("bastion: ") and reason in text and client.read() is None
        assert rows(other, "select 1") == [(1,)]


@pytest.mark.parametrize(
    "data",
    [
        raw.packet(b"", 1),
        raw.packet(login()[:34], 1),
        raw.packet(login(0), 1),
        raw.packet(login(), 7),
        b"GET / HTTP/1.1\r\n",
    ],
    ids=["empty", "cut", "old", "out of order", "http"],
)
def test_a_malformed_login_gets_an_error(bastion, tunnel, data):
    for port in (tunnel.port, listener_port(bastion)):
        with Raw.greeted(port) as client:
            client.socket.sendall(data)
            assert raw.error_in(client.read())[1].startswith("bastion: ") and client.read() is None


def test_damaged_commands_never_reach_an_internal_error(bastion, client_of):
    way, chance, before = by_forward(client_of("viewer"), "ruled"), random.Random(8), len(bastion.log)
    for _ in range(25):
        with Raw.logged_in(way) as client:
            command = bytearray(raw.execute(client.prepare("select ?, ?"), b"one", b"two"))
            for _ in range(2):
                command[chance.randrange(5, len(command))] = chance.choice([0, 1, 4, 7, 11, 12, 251, 252, 254, 255])
            answer = client.ask(bytes(command[: chance.randrange(len(command) - 4, len(command) + 1)]))
            assert answer and b"internal error" not in answer, command
    assert "Traceback" not in bastion.log[before:]
