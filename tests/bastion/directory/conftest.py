from contextlib import closing

import pytest

from tests.harness.slapd import Slapd


@pytest.fixture(scope="package")
def slapd(tmp_path_factory, starts_server):
    with closing(Slapd(tmp_path_factory.mktemp("slapd"))) as server:
        yield server


@pytest.fixture
def branch(slapd):
    return slapd.branch()
