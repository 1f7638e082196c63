"""MySQL's describer on real servers. What it lets through is also run, so that the server checks the SQL."""

import pytest

from tests.protocols.mysql.analysis.support import SCHEMA, Session


@pytest.fixture(scope="package", params=["mariadb", pytest.param("mysql84", marks=pytest.mark.heavy)])
def shop(request, starts_server):
    return request.getfixturevalue(request.param).database(SCHEMA)


@pytest.fixture
def session(shop):
    session = Session(shop)
    yield session
    session.close()
