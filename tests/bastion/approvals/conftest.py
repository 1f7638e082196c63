"""One bastion for each worker. Tests that lock or count take a user of their own from `fresh`."""

from contextlib import ExitStack, closing
from functools import cache

import psycopg
import pytest

from tests.bastion.approvals.support import JOBS, PEOPLE, POLICY, SHOP, SPARE
from tests.harness.people import People
from tests.harness.postgres import by_listener, listener, token


@pytest.fixture(scope="package")
def shop(postgres):
    return postgres.database(SHOP)


@pytest.fixture(scope="package")
def people(tmp_path_factory):
    return People(tmp_path_factory.mktemp("people"), PEOPLE)


@pytest.fixture(scope="package")
def bastion(bastions, people, shop, sshd):
    targets = {"shop": shop.target(), "paged": shop.target(), "bare": shop.target(), "web-2": sshd.target()}
    with bastions() as start:
        config = (
            listener() | people.config | {"targets": targets, "limits": {"drain": "0s", "failures_per_minute": 9999}}
        )
        server = start(config, POLICY, users=JOBS)
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="package")
def client_of(bastion, people):
    return cache(lambda name: people.client(bastion, name) if name in PEOPLE else bastion.user(name))


@pytest.fixture(scope="package")
def dba(client_of):
    return client_of("dora")


@pytest.fixture(scope="package")
def dpo(client_of):
    return client_of("petra")


@pytest.fixture(scope="package")
def admin(client_of):
    return client_of("adam")


@pytest.fixture(scope="package")
def spare():
    return iter(SPARE)


@pytest.fixture
def user(spare):
    """An engineer whom no other test has used."""
    return next(spare)


@pytest.fixture
def client(bastion, user):
    with closing(bastion.user(user)) as made:
        yield made


@pytest.fixture
def dsn(bastion, client):
    return lambda route="shop": by_listener(bastion, route, token(client, route))


@pytest.fixture
def connect(dsn):
    """A psycopg connection with autocommit, whose `notices` collects what it is told."""
    with ExitStack() as stack:

        def open_one(route="shop"):
            connection = stack.enter_context(closing(psycopg.connect(dsn(route), autocommit=True)))
            connection.notices = notices = []
            connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
            return connection

        yield open_one
