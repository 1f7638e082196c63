"""For each server, one database behind a target for listed fields, one for detection, and one that is its primary."""

from contextlib import ExitStack, closing

import pytest

from tests.staging.support import TARGETS, USERS, Shop, policy


@pytest.fixture(scope="package", params=["postgres", "mariadb", pytest.param("mysql84", marks=pytest.mark.heavy)])
def shop(request, starts_server):
    return Shop(request.getfixturevalue(request.param))


@pytest.fixture(scope="package")
def bastion(bastions, shop):
    keys = {} if shop.is_postgres else {"server_version": shop.database.run("select version()")[0][0]}
    targets = {name: shop.database.target("app", "reader", **keys) for name in TARGETS}
    with bastions() as start:
        server = start(shop.harness.listener() | {"targets": targets}, policy(), users=USERS)
        server.spare = iter(USERS)
        yield server


@pytest.fixture
def client(bastion):
    """A user who has been shown nothing yet."""
    return bastion.user(next(bastion.spare))


@pytest.fixture
def connect(shop, bastion, client):
    with ExitStack() as stack:
        yield lambda *route: stack.enter_context(closing(shop.connect(shop.way(bastion, client, *route))))
