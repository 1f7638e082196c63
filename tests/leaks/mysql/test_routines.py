"""The database's own routines are answered where they can be, and leak nothing."""

import pytest

from tests.leaks import filtering
from tests.leaks.cases import Case, Step
from tests.leaks.grammar import Grammar
from tests.leaks.mysql.client import MODES
from tests.leaks.mysql.database import HERE, each_case, each_vendor
from tests.leaks.twins import SHARED_EMAIL


@pytest.fixture(scope="module")
def loaded():
    return set()


@pytest.fixture
def twins(twins, vendor, loaded):
    for twin in (twins.first, twins.second, twins.control) if vendor not in loaded else ():
        twin.execute((HERE / "routines.sql").read_text())
    loaded.add(vendor)
    return twins


def answers(twins, case):
    twins.assert_tells(case, "text")
    return [twins.assert_hides(case, "writer", mode) for mode in MODES[:2]]


@pytest.mark.sample(4)
@each_case("routines_answered")
def test_a_mask_follows_its_column_through_a_routine(twins, case):
    assert [answer.errors for answer in answers(twins, case) if answer.errors] == []


@pytest.mark.sample(4)
@each_case("routines_stopped")
def test_a_routine_cannot_tell_what_a_statement_could_not(twins, case):
    assert all(answer.refused for answer in answers(twins, case))


@pytest.mark.slow
@pytest.mark.parametrize("vendor", ["mariadb"])
def test_generated_calls_do_not_depend_on_masked_values(twins):
    twins.assert_hides_generated(Grammar(0, integer="signed", deep_references=False, calls=True), MODES)


@each_vendor
def test_the_text_of_a_caught_error_is_masked(twins):
    assert not answers(twins, Case("error-text", (Step("select quoting()"),)))[0].errors


@each_vendor
def test_a_searchable_column_is_not_compared_with_a_parameter_that_is_a_number(twins):
    assert twins.first.client("reader").play([Step("select by_number('0')")], "text").refused


@each_vendor
def test_what_is_not_masked_comes_back_as_it_is(twins):
    reads = (
        "select same(city), branching(city), narrow(left(city, 3)) from customers order by id",
        f"select by_email('{SHARED_EMAIL}')",
        "call counted((select city from customers where id = 1), @n)",
        "select @n",
    )
    direct, through = (twins.first.client(user).play(list(map(Step, reads)), "text") for user in (None, "reader"))
    assert not through.errors
    assert [rows for _, rows, _ in through.results] == [rows for _, rows, _ in direct.results]
    direct, through = (twins.first.client(user).play([Step("call list_both()")], "text") for user in (None, "reader"))
    assert through.results[0][1] == direct.results[0][1]


@pytest.mark.sample(4)
@each_case("routines_stopped")
def test_a_routine_lets_no_value_out_under_filter(twins, case):
    filtering.assert_shows_nothing(twins.first, case, "text")
