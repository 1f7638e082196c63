"""Generated queries get the same answer from both twins."""

import pytest

from tests.leaks.grammar import Computations, Grammar
from tests.leaks.postgres.client import MODES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(4))
def test_answers_do_not_depend_on_masked_values(twins, seed):
    twins.assert_hides_generated(Grammar(seed), MODES)


@pytest.mark.parametrize("seed", range(2))
def test_failures_do_not_depend_on_masked_values(twins, seed):
    twins.assert_hides_computed(Computations(seed, "postgres"), MODES[seed])
