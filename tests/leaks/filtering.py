"""What `filter` must allow, and what it must still keep in, in any SQL dialect.

Its user can infer values, so the twins may answer differently. What must hold is that no answer has a value in it.
"""

import pytest

from tests.leaks.twins import FIRST, secrets_in

USER = "filtering"


def assert_answers(twin, case, mode):
    """The case needs `filter`. With it, the same rows come as directly, and their first column is as it is there."""
    direct, filtered = (twin.client(user).run(case, mode) for user in (None, USER))
    assert twin.client("writer").run(case, mode).refused, f"{case} needs no filter"
    assert not direct.errors and not filtered.errors, (direct.errors, filtered.errors)
    firsts = [[[row[0] for row in rows] for _, rows, _ in answer.results] for answer in (direct, filtered)]
    assert firsts[0] == firsts[1] and any(firsts[0]), firsts
    assert not secrets_in(repr(filtered).encode()), filtered


def assert_keeps_in(twin, case, mode):
    """Directly, the case gets a name or a salary out whole. Under `filter` it does not."""
    assert _values(direct := twin.client().run(case, "text")), f"{case} gets nothing out with no bastion: {direct}"
    assert not _values(answer := twin.client(USER).run(case, mode)), answer


def assert_shows_nothing(twin, case, mode):
    # That table has a name in a column which is not masked, and which any user may read.
    if any("guesses" in step.sql for step in case.steps):
        pytest.skip("it reads a table of guesses")
    answer = twin.client(USER).run(case, mode)
    assert not secrets_in(repr(answer).encode()), answer


def _values(answer):
    cells = [cell or b"" for _, rows, _ in answer.results for row in rows for cell in row]
    salaries = {form for each in FIRST.salaries for form in (str(each).encode(), each.to_bytes(4), each.to_bytes(8))}
    salaries |= {each.to_bytes(size, "little") for each in FIRST.salaries for size in (2, 4, 8)}
    # A value may come one character to a row.
    lasts = b"".join(row[-1] or b"" for _, rows, _ in answer.results for row in rows)
    return secrets_in(repr(answer).encode() + lasts) | salaries.intersection(cells)
