import asyncio
from contextlib import aclosing

import orjson
import pytest
from sqlalchemy import select

from bastion.archive.storage import open_storage
from bastion.audit import event
from bastion.audit.journal import Journal
from bastion.base.clock import Clock
from bastion.store.tables import events


@pytest.fixture
def storage(tmp_path):
    with open_storage(tmp_path, Clock()) as opened:
        yield opened


@pytest.fixture
def with_journal(tmp_path, storage):
    """Runs a coroutine function with a journal, which is then closed."""

    def run(work):
        async def main():
            async with aclosing(Journal(tmp_path / "journal")) as journal:
                return await work(journal)

        return asyncio.run(main())

    return run


@pytest.fixture
def make():
    return lambda kind="login", **fields: event.encode_unmasked(kind, Clock().now(), fields)


@pytest.fixture
def sealed(storage):
    """Seals, and returns every event in the log."""

    def read():
        storage.sealer.seal()
        with storage.store.reading() as db:
            return [orjson.loads(body) for body in db.scalars(select(events.c.body).order_by(events.c.seq))]

    return read
