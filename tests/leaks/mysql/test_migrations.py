"""Changes to masked columns: those that are allowed tell nothing, and those that would tell are refused."""

import pytest

from tests.leaks.mysql.client import MODES
from tests.leaks.mysql.database import each_case
from tests.leaks.twins import attempts

pytestmark = pytest.mark.sample(12)


@each_case("migrations")
def test_a_migration_tells_nothing(twins, case):
    twins.assert_tells(case, MODES[0])
    for user, mode in attempts(case, ["writer"], MODES[:2] + MODES[1:2]):
        answer = twins.assert_hides(case, user, mode)
        assert answer.refused == ("refused-" in case.name), answer
        assert bool(answer.errors) == any(word in case.name for word in ("refused-", "error-")), answer
