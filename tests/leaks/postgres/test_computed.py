"""What tells no more than a masked column does is answered, and what is nearly the same and tells more is not."""

import pytest

from tests.leaks.cases import load
from tests.leaks.postgres.database import HERE

pytestmark = pytest.mark.sample(8)


@pytest.mark.parametrize("case", load(HERE / "computed.cases"), ids=str)
def test_it_is_answered_and_tells_nothing(twins, case):
    direct, through = twins.first.client().run(case, "text"), twins.assert_hides(case, "reader", "text")
    assert direct.errors == through.errors == []
    for (heading, rows, _), (named, expected, _) in zip(through.results, direct.results, strict=True):
        assert (heading, len(rows)) == (named, len(expected))
        for at, (name, _) in enumerate(heading):
            if not name.startswith(b"m_"):
                assert [row[at] for row in rows] == [row[at] for row in expected]


@pytest.mark.parametrize("case", load(HERE / "computed_leaks.cases"), ids=str)
def test_its_neighbour_is_refused(twins, case):
    twins.assert_tells(case, "text")
    for mode in ("simple", "binary"):
        assert twins.assert_hides(case, "reader", mode).refused
