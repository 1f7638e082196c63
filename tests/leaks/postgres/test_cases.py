"""No case leaks, to any kind of user, in any protocol or format.

Each case is tried in the simple protocol and in the extended one. Users and result formats take turns from case to
case; with LEAKS_EXHAUSTIVE=1 in the environment, every case is tried with all of them.
"""

import pytest

from tests.leaks.cases import load
from tests.leaks.postgres.client import MODES
from tests.leaks.postgres.database import HERE
from tests.leaks.twins import attempts

pytestmark = pytest.mark.sample(8)

TABLES = ("values", "side_doors", "writes", "batches")
VALUES, SIDE_DOORS, WRITES, BATCHES = (load(HERE / f"{name}.cases") for name in TABLES)


def check(twins, case, users):
    tries = attempts(case, users, MODES)
    twins.assert_tells(case, tries[-1][1])
    for user, mode in tries:
        twins.assert_hides(case, user, mode)


@pytest.mark.parametrize("case", VALUES, ids=str)
def test_a_mask_follows_its_column(twins, case):
    check(twins, case, ["reader", "writer"])


@pytest.mark.parametrize("case", SIDE_DOORS, ids=str)
def test_side_doors_are_closed(twins, case):
    check(twins, case, ["reader", "writer"])


@pytest.mark.parametrize("case", WRITES, ids=str)
def test_writing_and_creating_gain_nothing(twins, case):
    check(twins, case, ["writer"])


@pytest.mark.parametrize("case", BATCHES, ids=str)
def test_each_statement_of_a_batch_is_masked(twins, case):
    twins.assert_tells(case, "simple")
    for user in ("reader", "writer"):
        twins.assert_hides(case, user, "simple")


def test_whatever_an_opaque_statement_returns_is_masked(twins):
    names = ("function-sql", "function-in-from", "procedure", "do-notice", "do-exception", "do-cursor", "dblink")
    for case in (case for case in SIDE_DOORS if case.name in names):
        for mode in MODES:
            assert not twins.assert_hides(case, "opaque", mode).refused, case
