"""Inputs whose time grew with the square of their size. Each is sized to take a hundred times as long if it does."""

import gzip
import time

import pytest

from protocols.http.codings import inflated
from protocols.mysql.analysis.tokens import Dialect, bounds
from tests.fuzz.targets.masking import json_masker

PROCESSOR_SECONDS = 5


@pytest.fixture(autouse=True)
def in_proportion():
    began = time.thread_time()
    yield
    assert time.thread_time() - began < PROCESSOR_SECONDS


def test_many_gzip_members():
    body = bytes(16 << 20)
    assert inflated(gzip.compress(b"") * 20_000 + gzip.compress(body, 0), len(body)) == body


def test_many_executed_comments_that_never_close():
    sql = "/*! " * 10_000 + "'" + "*" * 2_000_000 + "'"
    assert bounds(sql, 0, Dialect(True, 101100)) == (0, len(sql))


def test_json_that_is_mostly_space():
    pieces, stream = [b'{"a":', *[b" " * 2048] * 4096, b"1}"], json_masker()
    assert b"".join(stream.feed(piece).shown for piece in pieces) == b"".join(pieces)
