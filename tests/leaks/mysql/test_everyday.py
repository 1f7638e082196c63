"""Masks do not get in the way of ordinary work."""

import pytest

from tests.leaks.mysql.database import each_case
from tests.leaks.twins import KINDS

pytestmark = pytest.mark.sample(8)

MASKED = {field.rpartition(".")[2].encode() for field in KINDS}


def check(twins, case, user):
    for mode in ("text", "binary"):
        direct, through = (twins.first.client(who).run(case, mode) for who in (None, user))
        assert bool(direct.errors) == (case.name in ("error", "missing-value")), direct.errors
        assert through.errors == direct.errors
        for (heading, rows, _), (named, expected, _) in zip(through.results, direct.results, strict=True):
            assert ([each[:2] for each in heading], len(rows)) == ([each[:2] for each in named], len(expected))
            for at, (name, *_) in enumerate(heading):
                values = [row[at] for row in rows]
                if name in MASKED or name.startswith(b"m_"):
                    assert set(values) <= {b"***", None}
                else:
                    assert (heading[at], values) == (named[at], [row[at] for row in expected])
        # The number of rows that each statement affected.
        assert [last[:2] for *_, last in through.results if last[0] == 0] == [
            last[:2] for *_, last in direct.results if last[0] == 0
        ]


@each_case("everyday")
def test_what_derives_from_nothing_masked_is_as_direct(twins, case):
    check(twins, case, "reader")


@each_case("everyday_writes")
def test_writes_that_copy_nothing_masked_are_as_direct(twins, case):
    check(twins, case, "writer")
