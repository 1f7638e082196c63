"""A grant's `filter` allows any condition, and lets no value out."""

import pytest

from tests.leaks import filtering
from tests.leaks.cases import Case, Step, load
from tests.leaks.postgres.client import MODES
from tests.leaks.postgres.database import HERE
from tests.leaks.twins import attempts


def each_case(*tables):
    return pytest.mark.parametrize("case", [case for name in tables for case in load(HERE / f"{name}.cases")], ids=str)


def modes(case):
    return [mode for _, mode in attempts(case, [filtering.USER], MODES)]


@pytest.mark.sample(2)
@each_case("filter_allowed")
def test_it_allows(twins, case):
    for mode in modes(case):
        filtering.assert_answers(twins.first, case, mode)


@each_case("filter_kept")
def test_it_lets_no_value_out(twins, case):
    for mode in modes(case):
        filtering.assert_keeps_in(twins.first, case, mode)


@pytest.mark.sample(24)
@each_case("values", "side_doors", "writes")
def test_no_other_case_shows_a_value_under_it(twins, case):
    filtering.assert_shows_nothing(twins.first, case, modes(case)[-1])


@pytest.mark.parametrize("written", ["o.buyer", "(o).buyer", "trim(o.buyer)", "o ^ 1", "coalesce(o.buyer, null)"])
def test_what_a_routine_gives_stays_masked_however_it_is_called(twins, written):
    filtering.assert_keeps_in(twins.first, Case(written, (Step(f"select {written} from orders o"),)), "simple")
