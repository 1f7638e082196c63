"""One bastion for each worker. Each test has an engineer of its own."""

import itertools
from contextlib import ExitStack, closing
from functools import cache

import pytest

from tests.bastion.console.support import GROUPS, POLICY, SHOP
from tests.harness.browser import chromium, open_page  # noqa: F401
from tests.harness.console import Visitor
from tests.harness.postgres import listener
from tests.harness.waiting import until


@pytest.fixture(scope="package")
def bastion(bastions, provider, postgres):
    with bastions() as start:
        limits = {"drain": "0s", "failures_per_minute": 9999}
        config = listener() | {"targets": {"shop": postgres.database(SHOP).target()}, "limits": limits}
        server = start(config, POLICY, provider=provider)
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="package")
def visit(bastion, provider):
    """Signs someone in to the console, anew each time."""
    with ExitStack() as stack:

        def sign_in(subject):
            provider.account(subject, groups=GROUPS.get(subject, ["engineering"]))
            visitor = stack.enter_context(closing(Visitor(bastion.console)))
            visitor.sign_in(subject).raise_for_status()
            return visitor

        yield sign_in


@pytest.fixture(scope="package")
def staff(visit):
    return cache(visit)


@pytest.fixture(scope="package")
def numbers():
    return itertools.count(1)


@pytest.fixture
def subject(provider, numbers):
    name = f"engineer{next(numbers)}"
    provider.account(name, groups=["engineering"])
    return name


@pytest.fixture
def engineer(visit, subject):
    return visit(subject)


@pytest.fixture
def client(bastion, subject):
    """The engineer's ssh."""
    with closing(bastion.person(subject)) as made:
        yield made


@pytest.fixture
def session_of(bastion, subject):
    """Waits for the id of the engineer's latest session."""

    def latest(*, ended=True):
        def found():
            rows = bastion.sessions("--user", f"{subject}@example.com")
            return rows and bool(rows[-1]["ended"]) == ended and rows[-1]["id"]

        return until(found, "the session")

    return latest
