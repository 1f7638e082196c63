"""Generated queries get the same answer from both twins."""

import pytest

from tests.leaks.grammar import Grammar
from tests.leaks.postgres.client import MODES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(4))
def test_answers_do_not_depend_on_masked_values(twins, seed):
    twins.assert_hides_generated(Grammar(seed), MODES)
