from tests.harness.shared_database import database, migrated  # noqa: F401
