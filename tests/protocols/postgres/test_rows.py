"""Rows, from messages to columns and back."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocols.contract import Malformed
from protocols.postgres import framing, wire

# Lengths on both sides of what fits in a byte.
sizes = st.integers(0, 3) | st.integers(230, 260)
cells = st.none() | st.builds(bytes.__mul__, st.sampled_from([b"a", b"\0", b"\xff"]), sizes)
tables = st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[cells] * width), min_size=1, max_size=4))


def message(row):
    parts = (b"\xff" * 4 if cell is None else len(cell).to_bytes(4) + cell for cell in row)
    return wire.message(b"D", len(row).to_bytes(2), *parts)


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(tables)
def test_rows_are_read_and_written_whole(rows):
    messages, columns = list(map(message, rows)), list(map(list, zip(*rows, strict=True)))
    assert framing.read_columns(messages, len(columns)) == columns
    assert b"".join(framing.write_rows(columns)) == b"".join(messages)
    for other in (len(columns) - 1, len(columns) + 1):
        with pytest.raises(Malformed):
            framing.read_columns(messages, other)
