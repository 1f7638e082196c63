"""Splitting text, and the limits on it."""

import random

import pytest

from tests.protocols.mysql.analysis.statements import EFFECTS, LEAKS, MASKS


def test_splitting(session):
    body = "create procedure p() begin if 1 then select case when 1 then 2 end; end if; end"
    parts = ["select ';' -- ;\n", body, " kill query 7", "load data local infile 'a;b' into table t"]
    sql, at, found = ";".join(parts) + "; ", 0, []
    while (step := session.describer.first(sql, at))[0]:
        found.append(step[0])
        at = step[1]
    assert [each.text for each in found] == parts
    assert (found[2].kill, found[3].local_file) == ((True, 7), "a;b")


def test_a_client_s_probe_and_a_long_chain_are_understood(session):
    assert session.describe("select $$").action.understood
    assert session.masks("select name from customers where " + " or ".join(["id = 1"] * 1000)) == "name"


@pytest.mark.slow
def test_mangled_statements_raise_nothing(session):
    chance = random.Random(1)
    corpus = [
        sql.replace("(", " ( ").replace(")", " ) ").split() for sql in (*MASKS, *EFFECTS, *LEAKS.splitlines()[1:])
    ]
    for _ in range(1000):
        words = list(chance.choice(corpus))
        place = chance.randrange(len(words))
        words[place : place + chance.randrange(3)] = chance.sample(chance.choice(corpus), 1)
        action = session.describe(" ".join(words), requires_analysis=False).action
        assert action.understood or action.doubt


LIMITS = [
    pytest.param("select " + "(" * 61 + "1" + ")" * 61, "too deeply nested", id="brackets"),
    pytest.param("select 1" + " = 1" * 2000, "too deeply nested", id="operators"),
    pytest.param("select 1 from orders" + " left join orders" * 30, "too intricate", id="backtracking"),
    pytest.param("select 1" + ",1" * 100_000, "200,000 words", id="query", marks=pytest.mark.slow),
    pytest.param("do 1" + ",1" * 500_000, "a million words", id="statement", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("sql", "reason"), LIMITS)
def test_a_statement_over_a_limit_is_given_up(session, sql, reason):
    assert reason in session.describe(sql).action.doubt
