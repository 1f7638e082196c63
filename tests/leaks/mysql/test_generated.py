"""Generated queries get the same answer from both twins."""

import pytest

from tests.leaks.grammar import Computations, Grammar
from tests.leaks.mysql.client import MODES
from tests.leaks.mysql.database import VENDORS, each_vendor

pytestmark = pytest.mark.slow

MORE = [pytest.param(vendor, seed, marks=marks) for vendor, marks in VENDORS.items() for seed in (1, 2, 3)]


@pytest.mark.parametrize(("vendor", "seed"), [("mariadb", 0), *MORE])
def test_answers_do_not_depend_on_masked_values(twins, vendor, seed):
    twins.assert_hides_generated(Grammar(seed, integer="signed", deep_references=vendor == "mysql"), MODES)


@each_vendor
def test_failures_do_not_depend_on_masked_values(twins, vendor):
    twins.assert_hides_computed(Computations(0, "mysql"), MODES[0], 600)
