"""An empty store in PostgreSQL, as fixtures for a folder's conftest to import."""

import secrets

import pytest

from bastion.store.database import SharedDatabase, Store
from bastion.store.tables import hosts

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
