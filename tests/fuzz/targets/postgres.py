import contextlib
import struct

from protocols.contract import Column, FieldMasks, Malformed, Refused
from protocols.postgres import cells, copy, framing, startup, wire
from protocols.postgres.analysis import tokens
from protocols.postgres.analysis.parsing import split
from protocols.postgres.describe import Describer
from protocols.transport.buffered import ReceiveBuffer
from tests.fuzz.target import Tape, now, on_a_loop, same_however_cut, target

_READERS = {b"B": wire.read_bind, b"T": wire.read_description, b"D": wire.read_row, b"E": wire.read_report}
_TYPES = (1700, 1231, 1082, 1114, 16, 20, 700, 701, 1184, 2950, 1007, 1009, 25, 114, 3802, 2249, 20_000)
_NUMERIC = struct.pack(">HhHHHH", 2, 0, 0, 2, 12, 3400)
_LAYOUTS = ({}, {"format": "csv"}, {"format": "csv", "quote": "'", "escape": "\\", "null": "-"}, {"delimiter": "|"})
_SQL = (
    b"select E'a\\'b'\n'c', $x$ y $x$, U&'z', -1.5e3, 0x1f, \"a\"\"b\" /* c /* d */ */ from t where a = $1 -- e",
    b"with c as (select name n from customers) select upper(n), count(*) over () from c join t using (id) order by 1",
    b"insert into customers (name) values ('a') on conflict (id) do update set name = 'b' returning *; begin",
    b"copy (select a[1], b::text, case when c then 1 end from t union select 1, 2, 3) to stdout (format csv, header)",
    b"create table a (b int default 1 check (b > 0)); set role x; explain (analyze) delete from t; fetch 1 from c",
    b"prepare p as update t set (a, b) = (select 1, 2); execute p(1); declare c cursor for table t; drop view v",
)


@target(
    Malformed,
    seeds=[
        wire.message(b"B", b"p\0s\0\0\1\0\1\0\2\0\0\0\1x\xff\xff\xff\xff\0\0") + wire.SYNC,
        wire.message(b"T", b"\0\1name\0", bytes(18))
        + framing.write_rows([[b"a"], [None]])[0]
        + wire.error("42000", "no"),
    ],
)
def postgres_wire(choice, data):
    def messages(pieces):
        framer = wire.Framer(1 << 20)
        return [message for piece in [*pieces, b""] for message in framer.feed(piece)]

    found = same_however_cut(messages, choice, data, Malformed)
    assert data.startswith(b"".join(found))
    for message in found:
        if reader := _READERS.get(message[:1]):
            reader(message)


@target(
    Malformed,
    Refused,
    EOFError,
    seeds=[
        wire.packet(wire.SSL_REQUEST)
        + wire.packet(wire.VERSION + 2, b"user\0a\0_pq_.x\0y\0options\0-c a=b\\ c --d-e=f\0replication\0off\0\0")
        + wire.message(b"p", b"token\0"),
        wire.packet(wire.CANCEL_REQUEST, bytes(8)),
    ],
)
def postgres_startup(choice, data):
    async def greeted(client):
        source = ReceiveBuffer(client.read)
        hello = await startup.greet(client, source, None)
        if isinstance(hello, startup.CancelRequest):
            return hello
        return hello.user.encode(), list(hello.settings()), await startup.ask_token(client, source), client.written

    same_however_cut(lambda pieces: now(greeted(Tape(pieces))), choice, data, Malformed, Refused, EOFError)


@target(seeds=[_NUMERIC, struct.pack(">iiIIii", 1, 0, 1700, 1, 1, len(_NUMERIC)) + _NUMERIC, bytes(4), bytes(16)])
def postgres_cells(choice, data):
    assert len(cells.readable(_TYPES[choice % len(_TYPES)], data)) <= 100 + 50 * len(data), "out of proportion"


@target(Malformed, seeds=[b"a\\tb\t\\N\tc", b'"a""b",,c', b"'a\\'b',-,", b"a|\\||c"])
def postgres_copy(choice, data):
    layout = copy.CopyCodec(_LAYOUTS[choice % len(_LAYOUTS)], [Column()] * 3)
    written = layout.join([[layout.piece(value)] for value in (data, None, data)])[0][5:]
    assert [layout.value(piece) for piece in layout.pieces(written)] == [data, None, data]
    pieces = layout.pieces(data + b"\n")
    assert layout.join([[piece] for piece in pieces])[0][5:] == data + b"\n"
    list(map(layout.value, pieces))


@target(seeds=_SQL)
def postgres_tokens(choice, data):
    text = data.decode(errors="surrogateescape")
    tokens.starred(text, None if choice & 1 else {choice}, strings=bool(choice & 2)).encode()
    tokens.literals(text, range(len(data) + 1))
    tokens.excess(data + b" " * 10_000 * (choice == 255))


@target(Refused, seeds=_SQL)
def postgres_statements(choice, data):
    describer, fields = Describer(None), FieldMasks((("customers.name", "name"),) * (choice & 1))
    for statement in split(data.decode(errors="surrogateescape")):
        with contextlib.suppress(Refused):
            on_a_loop(describer.describe(statement, fields, requires_analysis=False))
