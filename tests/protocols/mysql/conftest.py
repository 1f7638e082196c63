"""For each server, one bastion in front of three databases: `plain`, `shop` (masks) and `ruled` (rules)."""

from contextlib import ExitStack
from functools import cache

import pytest

from tests.harness.mysql import by_forward, by_listener, listener, token
from tests.harness.people import People
from tests.protocols.mysql import databases


@pytest.fixture(scope="package", params=["mariadb", pytest.param("mysql84", marks=pytest.mark.heavy)])
def server(request, starts_server):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["mariadb", pytest.param("mysql", marks=pytest.mark.heavy)])
def vendor(request):
    """Whose programs are the clients."""
    return request.param


@pytest.fixture(scope="package")
def plain(server):
    return server.database(databases.PLAIN)


@pytest.fixture(scope="package")
def shop(server):
    return server.database(databases.SHOP)


@pytest.fixture(scope="package")
def ruled(server):
    return server.database(databases.RULED)


@pytest.fixture(scope="package")
def people(tmp_path_factory):
    return People(tmp_path_factory.mktemp("people"), {"dora": ["dba"]})


@pytest.fixture(scope="package")
def bastion(bastions, people, plain, shop, ruled):
    [(version,)] = plain.run("select version()")
    targets = {
        "plain": plain.target("app", "reader", server_version=version),
        "small": plain.target(max_message="1MB"),
        "shop": shop.target(),
        "ruled": ruled.target(),
    }
    config = listener() | people.config | {"targets": targets, "limits": {"failures_per_minute": 9999}}
    in_full = {"id": "in-full", "targets": ["ruled"], "when": {"objects": [f"{ruled.name}.absent"]}, "then": "deny"}
    policy = databases.POLICY | {"rule": [*databases.POLICY["rule"], in_full]}
    with bastions() as start:
        made = start(config, policy, users=databases.USERS)
        made.auditor = made.user("rita")
        yield made


@pytest.fixture(scope="package")
def client_of(bastion):
    return cache(bastion.user)


@pytest.fixture(scope="package")
def dba(bastion, people):
    return people.client(bastion, "dora")


@pytest.fixture(scope="package")
def way_of(bastion, client_of):
    """Through the listener."""
    return cache(lambda user, route: by_listener(bastion, route, token(client_of(user), route)))


@pytest.fixture(scope="package")
def tunnel(client_of):
    """To `plain`, for the limited user."""
    return by_forward(client_of("limited"), "plain")


@pytest.fixture(params=[pytest.param("unlimited", marks=pytest.mark.slow), "limited"])
def way(request, way_of, tunnel):
    """To `plain`: by the listener, or by a tunnel for a user whose statements must be understood."""
    return tunnel if request.param == "limited" else way_of("unlimited", "plain")


@pytest.fixture
def same(plain, way):
    """Runs `work(way)` directly and through the bastion, requires equal answers, and returns one."""

    def compare(work):
        direct = work(plain.direct())
        assert work(way) == direct
        return direct

    return compare


@pytest.fixture
def connect(way_of):
    """A PyMySQL connection through the listener."""
    with ExitStack() as stack:

        def open_one(user, route, **options):
            connection = way_of(user, route).connect(**options)
            stack.callback(lambda: connection.open and connection.close())
            return connection

        yield open_one
