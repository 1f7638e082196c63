"""What tells no more than a masked column does is answered, and what is nearly the same and tells more is not."""

import pytest

from tests.leaks.mysql.database import each_case

pytestmark = pytest.mark.sample(8)


@each_case("computed")
def test_it_is_answered_and_tells_nothing(twins, case):
    direct, through = twins.first.client().run(case, "binary"), twins.assert_hides(case, "reader", "binary")
    assert direct.errors == through.errors == []
    for (heading, rows, _), (_, expected, _) in zip(through.results, direct.results, strict=True):
        assert len(rows) == len(expected)
        for at, (name, *_) in enumerate(heading):
            if not name.startswith(b"m_"):
                assert [row[at] for row in rows] == [row[at] for row in expected]


@each_case("computed_leaks")
def test_its_neighbour_tells_nothing_either(twins, case):
    twins.assert_tells(case, "binary")
    for mode in ("text", "binary"):
        twins.assert_hides(case, "writer", mode)
