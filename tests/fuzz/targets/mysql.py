import contextlib
import struct
from dataclasses import replace

from protocols.contract import Action, FieldMasks, Malformed, Refused
from protocols.mysql import cells, wire
from protocols.mysql.analysis import tokens
from protocols.mysql.describe import Describer, SessionSettings, Statement
from protocols.mysql.prepared import PreparedStatement
from protocols.mysql.startup import Handshake
from protocols.sql.analysis import Analysis
from tests.fuzz.target import Tape, now, on_a_loop, same_however_cut, target

_MODES = ("", "ANSI_QUOTES", "NO_BACKSLASH_ESCAPES", "PIPES_AS_CONCAT")
_SQL = (
    b"select 'a''b\\'', \"c\", `d``e`, x'1f', 1.5e3, @a, @@b.c, ? /*!50000 + 1 */ /*M! 2 */ /*+ h */ from t -- e\n# f",
    b"with c as (select name n from customers) select cast(n as char), sum(a) over w from c join t using (id) limit 1",
    b"insert into customers (name) values ('a') on duplicate key update name = case when 1 then 2 end; kill query 1",
    b"create procedure p() begin if 1 then select 1; end if; end; set @a = 1, names utf8, sql_mode = ''; show tables",
    b"create table a (b int default 1, key (b)) engine = innodb; alter table a add c text; drop view v; use shop",
    b"load data local infile 'f' into table t; explain delete t from t, u; update t set a = interval 1 day + b",
    b"select a in (select 1 union select 2), trim(both 'a' from b), c->>'$.d' from t group by 1 into @a; call p(1)",
)


def _packet(number, payload):
    return struct.pack("<I", len(payload) | number << 24) + payload


def _column(kind):
    return b"\3def\1s\1t\1t\1c\1c\x0c\x2d\0" + struct.pack("<IBH", 10, kind, 0) + bytes(3)


@target(Malformed, seeds=[_packet(0, b"\0\1\2\2\0\0\0info") + _packet(1, b"\xff\1\1#HY000no"), _packet(0, _column(3))])
def mysql_wire(choice, data):
    def payloads(pieces):
        link, found = wire.PacketStream(Tape(pieces), 1 << 24), []
        with contextlib.suppress(EOFError):
            while True:
                found.append(now(link.read()))
        return found

    for payload in same_however_cut(payloads, choice, data, Malformed):
        for kind in (wire.OkPacket, wire.ErrorPacket, cells.ColumnDefinition):
            with contextlib.suppress(Malformed):
                bytes(kind.read(payload))


@target(
    Malformed,
    EOFError,
    seeds=[struct.pack("<IIB23x", wire.BASIC | wire.WITH_DATABASE, 0, 45) + b"ana\0\2pwshop\0" + wire.SHA2 + b"\0"],
)
def mysql_startup(choice, data):
    def hello(pieces):
        return replace(now(Handshake(wire.PacketStream(Tape(pieces), 1 << 16), "8.4.0").in_tunnel()), id=0)

    same_however_cut(hello, choice, _packet(1, data), Malformed, EOFError)


@target(Malformed, seeds=[b"\3\xfd\x0c\0011\xfb\3abc", b"\3\xfd\x0c\0\0\1\0\0\0\1a\4\xe8\7\1\1"])
def mysql_cells(choice, data):
    kinds, row, binary = data[:3].ljust(3, b"\3"), data[3:], bool(choice & 1)
    shape = cells.ResultSetCodec(
        [_column(kind) for kind in kinds], Analysis(Action((), "select")), FieldMasks(), binary=binary
    )
    columns = shape.split([row])
    for place, column in enumerate(columns):
        shape.as_text(place, column)
    assert shape.split(shape.join(columns)) == columns


@target(Malformed, Refused, seeds=[b"\0\1\0\0\0" + b"\0\1\3\0\xfd\0\x0b\0" + b"\1\0\0\0" + b"\1a" + b"\0"])
def mysql_parameters(choice, data):
    def call(payload):
        return PreparedStatement(bytes(4), Statement("?"), None, 3 + choice // 4 % 8).call(
            payload, writes=bool(choice & 1)
        )

    commands, values = call(b"\x17" + bytes(4) + data)
    assert call(commands[-1]) == (commands, values), "the server is sent other values than the gate saw"


@target(seeds=_SQL)
def mysql_tokens(choice, data):
    text = data.decode(errors="surrogateescape")
    dialect = tokens.Dialect(bool(choice & 1), 80400, frozenset({_MODES[choice // 2 % 4]}))
    found = list(tokens.scan(text, dialect))
    for token in found:
        assert text[token.start : token.end] == token.text
        tokens.value(token, dialect)
    tokens.starred(text, found, None)
    at = 0
    while bounds := tokens.bounds(text, at, dialect):
        assert at <= bounds[0] < bounds[1]
        at = bounds[1] + 1


@target(Refused, seeds=_SQL)
def mysql_statements(choice, data):
    async def nothing_there(sql):
        return []

    async def describe(text):
        server = SessionSettings("10.11.0-MariaDB" if choice & 1 else "8.4.0", _MODES[choice // 4 % 4], "shop", 0)
        describer, fields, at = Describer(nothing_there, server), FieldMasks((("customers.name", "name"),)), 0
        while (found := describer.first(text, at))[0]:
            statement, at = found
            describer.ran(
                await describer.describe(statement, fields, requires_analysis=bool(choice & 2), masked=True), True
            )

    on_a_loop(describe(data.decode(errors="surrogateescape")))
