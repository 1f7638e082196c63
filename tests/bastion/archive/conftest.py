from tests.bastion.store.conftest import database, migrated  # noqa: F401
