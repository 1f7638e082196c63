"""Nodes without servers: vaults in this process, each with a state folder of its own, on one PostgreSQL database."""

import secrets
from contextlib import ExitStack, closing

import pytest

from bastion.archive.storage import make_folders, storage_of
from bastion.base.clock import Clock
from bastion.store.database import SharedDatabase, Store
from bastion.store.hosts import hosts

KEY = secrets.token_hex(32)


@pytest.fixture(scope="package")
def migrated(postgres, tmp_path_factory):
    made = postgres.database()
    Store(tmp_path_factory.mktemp("state"), SharedDatabase(made.dsn, KEY)).close()
    return made


@pytest.fixture
def database(migrated):
    migrated.run("; ".join(f"delete from {name}" for name in hosts.metadata.tables))
    return migrated


@pytest.fixture
def store(database, tmp_path):
    """Opens the store of the node with this name."""

    def opened(name="a", url=database.dsn, key=KEY):
        make_folders(tmp_path / name)
        return stack.enter_context(closing(Store(tmp_path / name, SharedDatabase(url, key))))

    with ExitStack() as stack:
        yield opened


@pytest.fixture
def node(store):
    return lambda *arguments, **options: storage_of(store(*arguments, **options), Clock(), None)
