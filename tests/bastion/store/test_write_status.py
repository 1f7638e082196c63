import asyncio
import itertools
from contextlib import closing

import pytest
from sqlalchemy import event, insert

from bastion.store import tables, write_status
from bastion.store.database import Store, StoreError
from bastion.store.write_status import WriteStatus


@pytest.mark.parametrize(("others_commit", "is_up"), [(False, False), (True, True)])
def test_a_probe_that_waits_counts_only_while_nobody_else_commits(monkeypatch, others_commit, is_up):
    monkeypatch.setattr(write_status, "SLOW_SECONDS", 0.001)
    status = WriteStatus(itertools.count().__next__ if others_commit else lambda: 0)

    async def probe():
        with status.probing():
            await asyncio.sleep(0.02)
            assert status.is_up == is_up
        assert status.is_up

    asyncio.run(probe())


@pytest.mark.parametrize("pragma", ["query_only", "max_page_count"])
def test_sqlite_that_is_read_only_or_full_is_down_from_the_second_probe_until_it_is_mended(tmp_path, pragma):
    broken = True

    def rig(connection, *_):
        pages = 1 if broken else 100_000
        connection.execute(
            f"PRAGMA query_only = {broken:d}" if "query" in pragma else f"PRAGMA max_page_count = {pages}"
        )

    async def probes(count):
        return [await store.probe(doubtful=False) or store.writes.is_up for _ in range(count)]

    with closing(Store(tmp_path)) as store:
        with store.writing() as db:
            db.execute(insert(tables.policies).values(version="fills the free pages", text=bytes(200_000)))
        event.listen(store._database._engine, "checkout", rig)
        with pytest.raises(StoreError):
            asyncio.run(store.execute(insert(tables.policies).values(version="1", text=bytes(20_000))))
        assert asyncio.run(probes(3)) == [True, False, False]
        broken = False
        assert asyncio.run(probes(1)) == [True]
