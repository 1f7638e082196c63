import pytest

from tests.protocols.postgres.analysis.support import SCHEMA, Session


@pytest.fixture(scope="package")
def shop(postgres):
    database = postgres.database()
    database.run(SCHEMA)
    return database


@pytest.fixture(scope="package")
def shared(shop):
    """For tests that change nothing."""
    session = Session(shop.connect())
    yield session
    session.close()


@pytest.fixture
def session(shop):
    session = Session(shop.connect())
    yield session
    session.close()
