"""The database's own routines are answered where they can be, and leak nothing."""

import asyncio

import asyncpg
import psycopg
import pytest

from tests.leaks import filtering
from tests.leaks.cases import Step, load
from tests.leaks.grammar import Grammar
from tests.leaks.postgres.client import MODES
from tests.leaks.postgres.database import HERE
from tests.leaks.twins import SHARED_EMAIL, attempts


@pytest.fixture(scope="module")
def twins(twins):
    each = (twins.first, twins.second, twins.control)
    for twin in each:
        twin.other.execute((HERE / "routines.sql").read_text())
    yield twins
    for twin in each:
        twin.other.execute("drop schema own cascade; drop function first_given, second_given, spaced")


def answers(twins, case):
    tries = attempts(case, ["writer"], MODES)
    twins.assert_tells(case, tries[-1][1])
    return [twins.assert_hides(case, user, mode) for user, mode in tries]


@pytest.mark.sample(4)
@pytest.mark.parametrize("case", load(HERE / "routines_answered.cases"), ids=str)
def test_a_mask_follows_its_column_through_a_routine(twins, case):
    assert [answer.errors for answer in answers(twins, case) if answer.errors] == []


@pytest.mark.sample(4)
@pytest.mark.parametrize("case", load(HERE / "routines_stopped.cases"), ids=str)
def test_a_routine_cannot_tell_what_a_statement_could_not(twins, case):
    assert all(answer.errors[0][1].startswith("bastion: ") for answer in answers(twins, case))


@pytest.mark.parametrize(
    "sql",
    [
        "select own.listed(city order by id), own.pick(1), own.pick(min(name)) from customers",
        "select own.branching(city), own.countdown(3, city, 'b'), announce(city) from customers order by id",
        "select id, city from own.rows_of() where city > 'A'",
        "select place from own.pairs() union all select place from own.parts(1)",
        "select own.title_of(1), own.title_here(1), (own.row_of(1)).city",
        f"select own.by_email('{SHARED_EMAIL}')",
    ],
)
def test_what_is_not_masked_comes_back_as_it_is(twins, sql):
    direct, through = (twins.first.client(user).play([Step(sql)], "text") for user in (None, "reader"))
    assert (through.errors, through.results) == ([], direct.results)


@pytest.mark.slow
def test_generated_calls_do_not_depend_on_masked_values(twins):
    twins.assert_hides_generated(Grammar(0, calls=True), MODES)


def test_a_portal_does_not_go_on_under_another_search_path(twins):
    async def fetch_twice():
        connection = await asyncpg.connect(twins.first.dsn("reader"))
        try:
            await connection.execute("begin")
            cursor = await connection.cursor("select own.title_of(n) from generate_series(1, 3) n")
            await cursor.fetch(1)
            await connection.execute("select 1")
            await cursor.fetch(1)
            await connection.execute("set search_path = lookalike")
            with pytest.raises(asyncpg.PostgresError, match="has changed since it was bound"):
                await cursor.fetch(1)
        finally:
            await connection.close()

    asyncio.run(fetch_twice())


def test_a_type_of_its_name_does_not_stop_a_built_in_function_of_what_is_not_masked(twins):
    with psycopg.connect(twins.first.dsn("writer")) as writer:
        writer.execute("create domain public.length as int")
        assert writer.execute("select length(city) from customers where id = 1").fetchall() == [(6,)]
        writer.rollback()


def test_a_routine_s_writes_need_their_verb(twins):
    twins.first.other.execute("create function own.clear() returns void language sql as 'delete from notes'")
    with psycopg.connect(twins.first.dsn("reader")) as reader, pytest.raises(psycopg.Error, match=r"delete.*notes"):
        reader.execute("select own.clear()")


@pytest.mark.sample(4)
@pytest.mark.parametrize("case", load(HERE / "routines_stopped.cases"), ids=str)
def test_a_routine_lets_no_value_out_under_filter(twins, case):
    filtering.assert_shows_nothing(twins.first, case, "text")


def test_what_a_routine_makes_of_a_branch_stays_masked_under_filter(twins):
    step = Step("select own.branching(name), own.casing(), own.looping() from customers where id = 1")
    assert twins.first.client(filtering.USER).play([step], "text").results[0][1] == [(None, None, None)]
