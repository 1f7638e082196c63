"""Rows stream: memory does not grow with the size of a result. STREAMED_ROWS sets how many rows."""

import os

import pytest

from tests.harness.grants import grant
from tests.harness.postgres import by_listener, listener
from tests.harness.postgres_raw import query
from tests.protocols.postgres.databases import POLICY

pytestmark = pytest.mark.slow

ROWS = int(os.environ.get("STREAMED_ROWS", 1_000_000))
LIMIT = 16_000_000


def test_a_large_masked_result_streams_in_constant_memory(start_bastion, shop, issuer, raw):
    """With a bastion of its own, since memory that other tests have freed would hide growth."""
    policy = {"grant": [grant("ana", ["shop"])], "mask": POLICY["mask"][:1]}
    bastion = start_bastion(listener() | {"targets": {"shop": shop.target()}}, policy)
    client = raw(by_listener(bastion, "shop", issuer.token("ana")))
    sql = "select generate_series(1, {}), name, note from customers where id = 2"
    client.ask(query(sql.format(10_000)))
    before = most = bastion.process.memory_info().rss
    client.send(query(sql.format(ROWS)))
    masked, tail = 0, b""
    while not tail.endswith(b"Z\0\0\0\5I"):
        data = client.socket.recv(1 << 20)
        assert data, tail
        masked += (tail[-6:] + data).count(b"\0\0\0\3***")
        tail = (tail + data)[-100:]
        most = max(most, bastion.process.memory_info().rss)
    print(f"{ROWS} rows: RSS went from {before / 1e6:.1f} MB to at most {most / 1e6:.1f} MB")
    assert f"SELECT {ROWS}\0".encode() in tail and masked == ROWS
    assert most - before < LIMIT
