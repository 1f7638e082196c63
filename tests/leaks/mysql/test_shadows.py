"""Generated statements whose names collide get the same answer from both twins."""

import pytest

from tests.leaks.mysql.database import VENDORS
from tests.leaks.probing import assert_hides
from tests.leaks.shadows import Pincers, Shadows

pytestmark = pytest.mark.slow

SHORT = [("mariadb", Pincers, "read", 6, 300)]
MORE = [
    pytest.param(vendor, grammar, kind, 6, count, marks=marks)
    for vendor, marks in VENDORS.items()
    for grammar in (Pincers, Shadows)
    for kind, count in (("read", 1500), ("view", 200), ("write", 400))
]


@pytest.fixture
def unindexed(twins, vendor):
    """By the index the first name is NULL in both twins, and `LIMIT 1` would tell nothing."""
    off, on = ("ignored", "not ignored") if vendor == "mariadb" else ("invisible", "visible")
    every = (twins.first, twins.second, twins.control)
    for twin in every:
        twin.execute(f"alter table customers alter index by_name {off}")
    yield twins
    for twin in every:
        twin.execute(f"alter table customers alter index by_name {on}; drop view if exists $DB_SCRATCH.shadow")


@pytest.mark.parametrize(("vendor", "grammar", "kind", "seed", "count"), [*SHORT, *MORE])
def test_names_are_bound_as_the_server_binds_them(unindexed, vendor, grammar, kind, seed, count):
    assert_hides(unindexed, getattr(grammar(seed, vendor), kind), count)
