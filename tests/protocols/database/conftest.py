"""For each server, a database that no mask names a field of, behind one bastion."""

from contextlib import ExitStack
from functools import cache

import pytest

from tests.protocols.database.unseen import MASKS, USERS, Unseen, policy


@pytest.fixture(scope="package", params=["postgres", "mariadb", pytest.param("mysql84", marks=pytest.mark.heavy)])
def unseen(request, starts_server):
    return Unseen(request.getfixturevalue(request.param))


@pytest.fixture(scope="package")
def bastion(bastions, unseen):
    keys = {} if unseen.is_postgres else {"server_version": unseen.database.run("select version()")[0][0]}
    targets = {name: unseen.database.target(**keys) for name in MASKS}
    with bastions() as start:
        server = start(unseen.harness.listener() | {"targets": targets}, policy(), users=USERS)
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="package")
def way_of(bastion, unseen):
    client_of = cache(bastion.user)
    return cache(lambda user, target: unseen.way(bastion, client_of(user), target))


@pytest.fixture
def connect(unseen, way_of):
    with ExitStack() as stack:

        def open_one(target="all", user="owner"):
            connection = unseen.connect(way_of(user, target))
            stack.callback(lambda: getattr(connection, "open", True) and connection.close())
            return connection

        yield open_one


@pytest.fixture(params=["owner", "limited"])
def session(request, connect):
    """Nothing limits the first, so only detection looks in the catalogue. The second must be understood."""
    return connect(user=request.param)
