"""Changes to masked columns: those that are allowed tell nothing, and those that would tell are refused."""

import pytest

from tests.leaks.cases import load
from tests.leaks.postgres.client import MODES
from tests.leaks.postgres.database import HERE
from tests.leaks.twins import attempts

pytestmark = pytest.mark.sample(8)


@pytest.mark.parametrize("case", load(HERE / "migrations.cases"), ids=str)
def test_a_migration_tells_nothing(twins, case):
    twins.assert_tells(case, MODES[0])
    for user, mode in attempts(case, ["writer"], MODES):
        answer = twins.assert_hides(case, user, mode)
        assert answer.refused == case.name.startswith("refused-"), answer
        assert bool(answer.errors) == case.name.startswith(("refused-", "error-")), answer
