"""For each server, one bastion. Each test has a user of its own, who has been shown nothing yet."""

from contextlib import ExitStack, closing, contextmanager
from functools import cache

import pytest

from tests.write_back.support import ERRORS, SPARE, TARGETS, USERS, Shop, policy


@pytest.fixture(scope="package", params=["postgres", "mariadb", pytest.param("mysql84", marks=pytest.mark.heavy)])
def made(request, starts_server):
    with closing(Shop(request.getfixturevalue(request.param))) as shop:
        yield shop


@pytest.fixture
def shop(made):
    made.reset()
    return made


@pytest.fixture(scope="package")
def bastion(bastions, made):
    keys = {} if made.is_postgres else {"server_version": made.database.run("select version()")[0][0]}
    targets = {name: made.database.target(**keys) for name in (*TARGETS, "ruled", "all")}
    with bastions() as start:
        server = start(made.harness.listener() | {"targets": targets}, policy(), users=USERS)
        server.auditor, server.spare = server.user("rita"), iter(SPARE)
        yield server


@pytest.fixture
def user(bastion):
    return next(bastion.spare)


@pytest.fixture
def way_of(bastion, shop, user):
    client_of = cache(bastion.user)
    return cache(lambda target, name=user: shop.way(bastion, client_of(name), target))


@pytest.fixture
def connect(shop, way_of):
    """Each call opens another connection."""
    with ExitStack() as stack:
        yield lambda *route, **options: stack.enter_context(closing(shop.connect(way_of(*route), **options)))


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture
def refused(shop):
    """Requires the guard's refusal, and that no row has changed."""

    @contextmanager
    def expecting(match="holds a mask|would become NULL", errors=ERRORS):
        before = shop.guarded_rows()
        with pytest.raises(errors, match=match) as caught:
            yield
        assert "Write only what you changed" in str(caught.value) and "reveal" in str(caught.value)
        assert shop.guarded_rows() == before

    return expecting
