"""A grant's `filter` allows any condition, and lets no value out."""

import pytest

from tests.leaks import filtering
from tests.leaks.mysql.client import MODES
from tests.leaks.mysql.database import each_case
from tests.leaks.twins import attempts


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
@each_case("values")
def test_a_mask_follows_its_column_under_it(twins, case):
    filtering.assert_shows_nothing(twins.first, case, modes(case)[-1])


@pytest.mark.sample(24)
@each_case("side_doors")
def test_side_doors_are_closed_under_it(twins, case):
    filtering.assert_shows_nothing(twins.first, case, modes(case)[-1])


@pytest.mark.sample(24)
@each_case("writes")
def test_writing_gains_nothing_under_it(twins, case):
    filtering.assert_shows_nothing(twins.first, case, modes(case)[-1])
