"""The write-back guard's memory: shared through the database, bounded, and not lost while that fails."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from bastion.base.clock import Clock
from bastion.gate.write_back import memory
from bastion.gate.write_back.memory import FingerprintMemory, Owner
from bastion.store import fingerprints
from bastion.store.database import Store, StoreError

ANA, BRUNO = Owner("ana", 3600), Owner("bruno", 3600)
MASK = (b"password", b"12")


class Later(Clock):
    ahead = 0

    def now(self):
        return super().now() + self.ahead


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path)) as made:
        yield made


async def keep(node, owner, *found):
    node.add(owner, found)
    await node.saved()


def test_another_node_finds_it_for_its_owner_until_it_expires(store, tmp_path):
    async def run():
        clock = Later()
        await keep(FingerprintMemory(store, clock, b"key"), ANA, MASK)
        other = FingerprintMemory(store, clock, b"key")
        assert await other.find([(ANA, MASK), (BRUNO, MASK), (ANA, (b"password", b"13"))]) == {(ANA, MASK)}
        assert not await FingerprintMemory(store, clock, b"another key").find([(ANA, MASK)])
        clock.ahead = 2 * 3600
        assert not await other.find([(ANA, MASK)])

    asyncio.run(run())
    assert not any(
        word in path.read_bytes() for path in tmp_path.glob("bastion.db*") for word in (b"password", b"ana\0")
    )


def test_one_owners_flood_is_bounded_and_costs_no_other_anything(store, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "MOST_KEPT", 50)
    monkeypatch.setattr(memory, "_TRIM_EVERY", 10)

    async def run():
        node = FingerprintMemory(store, Clock(), b"key")
        await keep(node, BRUNO, MASK)
        for batch in range(10):
            await keep(node, ANA, *((b"%d" % batch, b"%d" % each) for each in range(20)))
        assert await FingerprintMemory(store, Clock(), b"key").find(
            [(BRUNO, MASK), (ANA, (b"9", b"0")), (ANA, (b"0", b"0"))]
        ) == {
            (BRUNO, MASK),
            (ANA, (b"9", b"0")),
        }

    asyncio.run(run())
    with closing(sqlite3.connect(tmp_path / "bastion.db")) as db:
        assert db.execute("select count(*) from mask_fingerprints").fetchone() == (51,)


def test_what_cannot_be_saved_is_still_found_and_is_saved_later(store, monkeypatch):
    def failing(*_):
        raise StoreError("down")

    async def run():
        node, other = (FingerprintMemory(store, Clock(), b"key") for _ in range(2))
        with monkeypatch.context() as patch:
            patch.setattr(fingerprints, "save", failing)
            await keep(node, ANA, MASK)
            assert await node.find([(ANA, MASK)]) and not await other.find([(ANA, MASK)])
        node.save()
        while not await other.find([(ANA, MASK)]):
            await asyncio.sleep(0.01)

    asyncio.run(run())
