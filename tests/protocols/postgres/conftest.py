"""One bastion for each worker, in front of three databases: `plain`, `shop` (masks) and `ruled` (rules)."""

from contextlib import ExitStack, closing
from functools import cache

import psycopg
import pytest

from tests.harness.postgres import by_forward, by_listener, listener, token
from tests.harness.postgres_raw import Raw
from tests.protocols.postgres import databases

USERS = {name: ["staff"] for name in ("unlimited", "limited", "ana", "viewer", "clerk")} | {"rita": ["security"]}


@pytest.fixture(scope="package")
def plain(postgres):
    return postgres.database(databases.PLAIN)


@pytest.fixture(scope="package")
def shop(postgres):
    return postgres.database(databases.SHOP)


@pytest.fixture(scope="package")
def ruled(postgres):
    return postgres.database(databases.RULED)


@pytest.fixture(scope="package")
def bastion(bastions, plain, shop, ruled):
    targets = {
        "plain": plain.target("app", "reader", harmless=["chatter"]),
        "small": plain.target(max_message="1MB"),
        "shop": shop.target(),
        "ruled": ruled.target(),
    }
    with bastions() as start:
        server = start(listener() | {"targets": targets}, databases.POLICY, users=USERS)
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="package")
def client_of(bastion):
    return cache(bastion.user)


@pytest.fixture(scope="package")
def token_of(client_of):
    return cache(lambda user, route: token(client_of(user), route))


@pytest.fixture(scope="package")
def dsn_of(bastion, token_of):
    return lambda user, route, **options: by_listener(bastion, route, token_of(user, route), **options)


@pytest.fixture(scope="package")
def tunnel(client_of):
    """To `plain`, for the limited user."""
    return by_forward(client_of("limited"), "plain")


@pytest.fixture(params=["unlimited", "limited"])
def user(request):
    """The handler only passes on what the first sends. For the second it must look in the catalogue."""
    return request.param


@pytest.fixture
def dsn(dsn_of, user):
    return dsn_of(user, "plain")


@pytest.fixture
def same(plain, dsn):
    """Runs `work(dsn)` directly and through the bastion, requires equal answers, and returns one."""

    def compare(work):
        direct = work(plain.dsn())
        assert work(dsn) == direct
        return direct

    return compare


@pytest.fixture
def connect(dsn_of):
    """A psycopg connection through the listener, by default with autocommit."""
    with ExitStack() as stack:

        def open_one(user, route, **options):
            return stack.enter_context(closing(psycopg.connect(dsn_of(user, route), **{"autocommit": True} | options)))

        yield open_one


@pytest.fixture
def raw():
    """A socket that has logged in by a DSN."""
    with ExitStack() as stack:
        yield lambda dsn: stack.enter_context(closing(Raw.logged_in(dsn)))
