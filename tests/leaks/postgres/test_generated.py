"""Generated queries get the same answer from both twins."""

from collections import Counter

import pytest

from tests.leaks.cases import Step
from tests.leaks.grammar import Grammar
from tests.leaks.postgres.client import MODES
from tests.leaks.twins import secrets_in

QUERIES = 100


def ask(twin, user, sql, mode, ordered):
    answer = twin.client(user).play([Step(sql)], mode)
    for _, rows, _ in answer.results if not ordered else ():
        rows.sort(key=repr)
    return answer


@pytest.mark.parametrize("seed", range(2))
def test_answers_do_not_depend_on_masked_values(twins, seed):
    grammar = Grammar(seed)
    seen = Counter()
    pair = (twins.first, twins.second)
    for number in range(QUERIES):
        sql, ordered = grammar.statement()
        mode = MODES[number % len(MODES)]
        direct, other = (ask(twin, None, sql, mode, ordered) for twin in pair)
        assert not direct.errors, sql
        first, second = (ask(twin, "reader", sql, mode, ordered) for twin in pair)
        assert first == second, sql
        assert not secrets_in(repr(first).encode()), sql
        if not first.refused:
            assert not first.errors, sql
            assert len(first.results[0][1]) == len(direct.results[0][1]), sql
            seen["answered"] += 1
            seen["answered, and tells with no bastion"] += direct != other
    assert seen["answered"] >= QUERIES * 0.4, seen
    assert seen["answered, and tells with no bastion"] >= QUERIES * 0.1, seen
