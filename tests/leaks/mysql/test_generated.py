"""Generated queries get the same answer from both twins."""

import pytest

from tests.leaks.grammar import Grammar
from tests.leaks.mysql.client import MODES
from tests.leaks.mysql.database import VENDORS

pytestmark = pytest.mark.slow

MORE = [pytest.param(vendor, seed, marks=marks) for vendor, marks in VENDORS.items() for seed in (1, 2, 3)]


@pytest.mark.parametrize(("vendor", "seed"), [("mariadb", 0), *MORE])
def test_answers_do_not_depend_on_masked_values(twins, vendor, seed):
    twins.assert_hides_generated(Grammar(seed, integer="signed", deep_references=vendor == "mysql"), MODES)
