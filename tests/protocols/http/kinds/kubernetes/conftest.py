"""A stand-in for each file, and clients of that file's `bastion`."""

from contextlib import closing
from functools import cache

import httpx
import pytest

from tests.harness.https import tunnel_url
from tests.harness.waiting import DEADLINE
from tests.protocols.http.kinds.kubernetes.stand_in import StandIn


@pytest.fixture(scope="module")
def api():
    with closing(StandIn()) as server:
        yield server


@pytest.fixture(scope="module")
def as_(bastion):
    made, user = [], cache(bastion.user)

    def client(name, target="k8s"):
        made.append(httpx.Client(base_url=tunnel_url(user(name), target), trust_env=False, timeout=DEADLINE))
        return made[-1]

    yield cache(client)
    for each in made:
        each.close()
