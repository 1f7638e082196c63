from contextlib import closing

import pytest

from tests.harness.pki import Pair
from tests.harness.simplesaml import SimpleSaml


@pytest.fixture(scope="package")
def idp(tmp_path_factory, starts_server):
    with closing(SimpleSaml(tmp_path_factory.mktemp("simplesaml"))) as server:
        yield server


@pytest.fixture(scope="package")
def other(tmp_path_factory, starts_server):
    """A key that the provider does not have."""
    return Pair(tmp_path_factory.mktemp("keys"), "other")
