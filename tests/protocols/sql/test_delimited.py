"""The rows of a file that is loaded, in each server's formats, cut anywhere."""

import csv
import io
import random
import re
import struct
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocols.postgres import copy
from protocols.sql.delimited import DelimitedFormat, DelimitedReader
from protocols.transport import large, scanning

cells = st.none() | st.lists(st.sampled_from([*'a*é,"\\\t\n', "\\N", "||"]), min_size=1, max_size=4).map("".join)
tables = st.integers(2, 3).flatmap(lambda width: st.lists(st.lists(cells, min_size=width, max_size=width), max_size=4))


def escaped(rows, special, delimiter, terminator, quote=""):
    def written(cell):
        return "\\N" if cell is None else quote + re.sub(special, r"\\\g<0>", cell) + quote

    return "".join(delimiter.join(map(written, row)) + terminator for row in rows).encode()


def as_csv(rows):
    csv.writer(file := io.StringIO(newline="")).writerows([["a", "header"], *rows])
    return file.getvalue().encode()


def as_binary(rows):
    def written(cell):
        return b"\xff" * 4 if cell is None else struct.pack(">i", len(cell.encode())) + cell.encode()

    tuples = (struct.pack(">h", len(row)) + b"".join(map(written, row)) for row in rows)
    return b"PGCOPY\n\xff\r\n\0" + bytes(8) + b"".join(tuples) + b"\xff\xff"


FORMATS = {
    "text": (lambda: copy.reader({}), lambda rows: escaped(rows, r"[\\\t\n]", "\t", "\n")),
    "csv": (lambda: copy.reader({"format": "csv", "header": "true"}), as_csv),
    "binary": (lambda: copy.reader({"format": "binary"}), as_binary),
    "enclosed": (
        lambda: DelimitedReader(DelimitedFormat(b"||", b"\r\n", b'"')),
        lambda rows: escaped(rows, r'[\\"]', "||", "\r\n", '"'),
    ),
}


@pytest.mark.sample(2)
@pytest.mark.parametrize("name", FORMATS)
@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(tables, st.lists(st.integers(0, 80)))
def test_rows_are_read_as_they_were_written(name, rows, cuts):
    make, write = FORMATS[name]
    reader, data, found = make(), write(rows), []
    for start, end in pairwise([0, *sorted(cuts), len(data) + 80]):
        reader.unread += data[start:end]
        found += reader.read()
    assert [*found, *reader.read(last=True)] == [[cell and cell.encode() for cell in row] for row in rows]


@pytest.mark.parametrize("name", ["text", "csv", "enclosed"])
def test_a_long_file_is_read_in_windows_as_it_is_at_once(name, monkeypatch):
    def rows(data):
        reader = FORMATS[name][0]()
        reader.unread += data
        return reader.read(last=True)

    dice = random.Random(1)
    files = [bytes(dice.choices(b'aaab,"\\\t\n|N', k=dice.randrange(90))) + b"a" for _ in range(400)]
    whole = list(map(rows, files))
    for module, limit, size in ((large, "LARGE", 1), (large, "SLICE", 13), (scanning, "WINDOW", 13)):
        monkeypatch.setattr(module, limit, size)
    assert list(map(rows, files)) == whole
