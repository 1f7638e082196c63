"""One cluster for all of these tests. Each leaves both nodes running, and has an engineer of its own."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.cluster.support import SHOP, Cluster
from tests.harness.inbox import Inbox


@pytest.fixture(scope="package")
def shop(postgres):
    return postgres.database(SHOP)


@pytest.fixture(scope="package")
def maria(mariadb):
    return mariadb.database()


@pytest.fixture(scope="package")
def inbox():
    with closing(Inbox()) as made:
        yield made


@pytest.fixture(scope="package")
def shared_cluster(tmp_path_factory, bastions, s3, sshd, issuer, provider, shop, maria, inbox):
    config = {"targets": {"shop": shop.target(), "maria": maria.target()}, "notify": [inbox.entry(events=["alert"])]}
    with ExitStack() as stack, bastions() as start:
        made = Cluster(stack, tmp_path_factory.mktemp("front"), start, s3, issuer, provider, config)
        sshd.trust(made.a.local("ca", "show", "targets"))
        yield made


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.wait_until_up()
    shared_cluster.steer()
    yield shared_cluster
    for bastion in (shared_cluster.front, *shared_cluster.nodes.values()):
        for client in bastion.clients:
            client.close()
        if bastion.daemon and not bastion.daemon.running:
            bastion.start()


@pytest.fixture(scope="package")
def numbers():
    return itertools.count()


@pytest.fixture
def user(numbers):
    return f"eng{next(numbers)}"


@pytest.fixture
def client(cluster, user):
    """The engineer's ssh, by way of the balancer."""
    return cluster.front.user(user)


@pytest.fixture
def background():
    threads = ThreadPoolExecutor(8)
    yield threads.submit
    threads.shutdown(wait=False)
