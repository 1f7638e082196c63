"""The compiled loops against their plain form, and long cells against short ones."""

import random
from itertools import pairwise

import pytest

from protocols.contract import Column
from protocols.postgres import cells, copy, wire
from protocols.transport import large
from protocols.transport.fields import TooLarge
from tests.harness.compiled import both_forms, outcome
from tests.harness.tables import damaged, random_columns

FORMATS = [{}, {"delimiter": "|", "null": "-"}, {"format": "csv"}, {"format": "csv", "quote": "'", "escape": "\\"}]


def test_the_compiled_form_reads_and_writes_as_the_plain_one():
    dice = random.Random(1)
    for _ in range(400):
        columns = random_columns(dice)
        bad = damaged(dice, b"".join(both_forms("protocols.postgres.framing")[1].write_rows(columns)))
        results = []
        for form in both_forms("protocols.postgres.framing"):
            messages, others = [], []
            written = b"".join(form.write_rows(columns))
            assert form.cut(written, 1 << 20, messages) == len(written)
            assert form.read_columns(messages, len(columns)) == columns
            lines = form.write_lines([[cell or b"" for cell in column] for column in columns], b"\t")
            read = [outcome(form.read_columns, [each], len(columns)) for each in (bad, bad[: len(messages[0])])]
            results.append((written, lines, form.cut(bad, 1500, others), others, form.leading(others, 68), read))
        assert results[0] == results[1]


@pytest.mark.parametrize("options", FORMATS, ids=str)
def test_a_line_of_copy_is_read_alike_in_slices_of_any_size(options, monkeypatch):
    dice, codec = random.Random(2), copy.CopyCodec(options, [Column()] * 3)
    for _ in range(300):
        signs = dice.choice([b"ab", b"ab\\\t\n|,\"'N-"])
        columns = [[bytes(dice.choices(signs, k=dice.randrange(30))) for _ in range(2)] for _ in range(3)]
        columns[dice.randrange(3)][0] = None
        written = [[None if cell == b"-" else cell for cell in column] for column in columns]
        messages = wire.Framer(1000).feed(codec.join([list(map(codec.piece, column)) for column in written])[0])
        for size in (1000, dice.randrange(5, 12)):
            monkeypatch.setattr(large, "SLICE", size)
            assert [list(codec.as_text(0, pieces)) for pieces in codec.split(messages)] == written
            assert outcome(copy.CopyCodec(options, [Column()] * 2).split, messages)[0] == "Malformed"


def test_a_binary_record_is_read_alike_in_slices_of_any_size(monkeypatch):
    dice = random.Random(3)
    for _ in range(1000):
        data = bytes(dice.choices(b"\0\0\xff\xff a", k=dice.randrange(40)))
        monkeypatch.setattr(large, "SLICE", 1000)
        whole = cells.readable(2249, data)
        monkeypatch.setattr(large, "SLICE", dice.randrange(5, 12))
        assert cells.readable(2249, data) == whole


def test_joined_rows_are_the_first_messages_wherever_the_stream_is_cut():
    dice = random.Random(4)
    for _ in range(200):
        sent = [wire.message(dice.choice([b"D"] * 5 + [b"N"]), b"a" * dice.choice([0, 3, 9, 20_000])) for _ in range(8)]
        data, framer, got = b"".join(sent), wire.Framer(1 << 20), []
        near = (min(len(b"".join(sent[:at])) + dice.randrange(9), len(data)) for at in dice.choices(range(8), k=6))
        for start, end in pairwise(sorted({0, len(data), *near})):
            rows, others = framer.feed_rows(data[start:end])
            assert all(row[:1] == b"D" for row in rows)
            got += [*rows, *others]
        assert got == sent
        bad, forms = damaged(dice, data), both_forms("protocols.postgres.framing")
        assert forms[0].measure_rows(bad, 100) == forms[1].measure_rows(bad, 100)


def test_joined_rows_come_before_the_error_for_one_that_is_too_large():
    framer, row = wire.Framer(10), wire.message(b"D", b"ab")
    rows, others = framer.feed_rows(row + wire.message(b"D", bytes(11)))
    assert (list(rows), others) == ([row], [])
    with pytest.raises(TooLarge):
        framer.feed_rows(b"")
