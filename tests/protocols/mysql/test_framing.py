"""The compiled loops against their plain form."""

import random
from collections import deque

import pytest

from protocols.contract import Malformed
from protocols.mysql import framing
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
