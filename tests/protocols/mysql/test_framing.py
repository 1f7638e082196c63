"""The compiled loops against their plain form."""

import asyncio
import random
from collections import deque
from itertools import pairwise
from types import SimpleNamespace

import pytest

from protocols.contract import Malformed
from protocols.database.joined_rows import Packets
from protocols.mysql import framing, wire
from tests.harness.compiled import both_forms, outcome
from tests.harness.tables import damaged, random_columns


def test_the_compiled_form_reads_and_writes_as_the_plain_one():
    dice = random.Random(1)
    for _ in range(400):
        columns, binary, number = random_columns(dice), dice.random() < 0.5, dice.choice([0, 254])
        columns.append([dice.choice([None, b"1234"]) for _ in columns[0]])
        widths = [framing.COUNTED] * (len(columns) - 1) + [4]
        rows = framing.write_rows(columns, widths, binary)
        bad_row, bad_packets = damaged(dice, rows[0]), damaged(dice, framing.numbered(rows, number))
        results = []
        for form in both_forms("protocols.mysql.framing"):
            packets, others = deque(), deque()
            assert form.write_rows(columns, widths, binary) == rows
            written = form.numbered(rows, number)
            assert form.cut(written, packets) == len(written)
            assert form.read_columns(form.take_rows(packets, number, 1 << 20), widths, binary) == columns
            taken = form.cut(bad_packets, others), form.take_rows(others, number, 2000), others
            results.append((written, taken, outcome(form.read_columns, [bad_row], widths, binary)))
        assert results[0] == results[1]


@pytest.mark.parametrize("other", [(2, b"\1a"), (1, b"\xfe\0\0\2\0"), (1, b"\xff\1\1"), (1, b""), (1, bytes(11))])
def test_only_what_is_surely_a_row_is_taken(other):
    packets = deque([(0, b"\1a"), other])
    assert (framing.take_rows(packets, 0, 10), list(packets)) == ([b"\1a"], [other])


@pytest.mark.parametrize("row", [b"\xfe" + b"\xff" * 8, b"\xfc\1", b"\xff", b"\2a", b"\1ab", b""])
def test_a_wrong_length_is_refused(row):
    with pytest.raises(Malformed):
        framing.read_columns([row], [framing.COUNTED], False)


def test_joined_rows_are_those_that_would_be_taken_one_by_one():
    dice = random.Random(2)
    for _ in range(400):
        rows = [dice.choice([b"\1a", b"\xfb", b"a" * 300] * 4 + [b"", b"\xfe\0", b"a" * 301]) for _ in range(6)]
        data = damaged(dice, framing.numbered(rows, 254))
        framing.cut(data, packets := deque())
        taken = framing.take_rows(packets, 254, 300)
        for form in both_forms("protocols.mysql.framing"):
            end, count = form.measure_rows(data, 254, 300)
            assert form.payloads_of(data[:end]) == list(Packets(data[:end], count)) == taken


def test_rows_are_read_whole_and_in_order_wherever_the_stream_is_cut():
    async def read_all(chunks):
        async def read():
            return next(chunks)

        stream, got = wire.PacketStream(SimpleNamespace(read=read), 1 << 20), []
        while got[-1:] != [b"\xfe"]:
            got += await stream.read_rows() or [await stream.read()]
        return got

    dice = random.Random(3)
    for _ in range(100):
        rows = [b"a" * dice.choice([1, 2, 9, 9, 9, 9, 9, 20_000]) for _ in range(12)] + [b"\xfe"]
        data = framing.numbered(rows, 0)
        near = (len(framing.numbered(rows[:at], 0)) + dice.randrange(7) for at in dice.choices(range(12), k=9))
        cuts = sorted({0, len(data), *near})
        assert asyncio.run(read_all(data[start:end] for start, end in pairwise(cuts))) == rows
