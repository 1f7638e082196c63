"""No case leaks, to any kind of user, in any protocol or format."""

import pytest

from tests.leaks.cases import load
from tests.leaks.postgres.client import MODES
from tests.leaks.postgres.database import HERE

TABLES = ("values", "side_doors", "writes", "batches")
VALUES, SIDE_DOORS, WRITES, BATCHES = (load(HERE / f"{name}.cases") for name in TABLES)


def check(twins, case, attempts):
    for user, mode in attempts:
        twins.assert_tells(case, mode)
        twins.assert_hides(case, user, mode)


@pytest.mark.parametrize("case", VALUES, ids=str)
def test_a_mask_follows_its_column(twins, case):
    check(twins, case, [("reader", "simple"), ("reader", "binary"), ("writer", "text")])


@pytest.mark.parametrize("case", SIDE_DOORS, ids=str)
def test_side_doors_are_closed(twins, case):
    check(twins, case, [("reader", "text"), ("writer", "simple"), ("writer", "binary")])


@pytest.mark.parametrize("case", WRITES, ids=str)
def test_writing_and_creating_gain_nothing(twins, case):
    check(twins, case, [("writer", mode) for mode in MODES])


@pytest.mark.parametrize("case", BATCHES, ids=str)
def test_each_statement_of_a_batch_is_masked(twins, case):
    check(twins, case, [("reader", "simple"), ("writer", "simple")])


def test_whatever_an_opaque_statement_returns_is_masked(twins):
    names = ("function-sql", "function-in-from", "procedure", "do-notice", "do-exception", "do-cursor", "dblink")
    for case in (case for case in SIDE_DOORS if case.name in names):
        for mode in MODES:
            assert not twins.assert_hides(case, "opaque", mode).refused, case
