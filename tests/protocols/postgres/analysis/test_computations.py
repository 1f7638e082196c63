"""The words of refusals, the parameters that a statement is allowed with, and the grammar's limits."""

import struct
from dataclasses import replace

import pytest

from protocols.postgres.analysis.parsing import split

REFUSALS = {
    "select 1 from customers where name like 'A%'": "WHERE depends on customers.name (masked as name), through LIKE.",
    "select 1 from leads where email not ilike 'a%'": "through NOT ILIKE. You may compare it with whole values",
    "select 1 from nested where trim(l) in ('a')": "customers.name (masked as name), through trim() and IN.",
    "select 1 from customers where salary between 1 and 2": "customers.salary (masked as money), through BETWEEN.",
    "select * from a_names": "WHERE, in the view public.a_names, depends on customers.name",
    "select 1 from customers order by lower(name)": "ORDER BY compares a value that is computed from customers.name",
    "select 1 from customers order by avg(salary)": "Use the column as it stands, or one that is not masked",
    "select profile - 'ssn' from customers": "Select the whole document, or pick out the keys",
    "select salary * 1000 from customers": "* could fail for some values of customers.salary (masked as money)",
    "select salary::smallint from customers": "a cast to smallint could fail",
    "select substr(email, 1, strpos(email, '@') - 1) from leads": "Use left(), right() or split_part()",
    "update customers set city = name": "public.customers.city would take in customers.name (masked as name).",
    "select * from customers, json_table(profile, '$' columns (ssn text)) j": "JSON_TABLE could fail",
}


@pytest.mark.parametrize(("sql", "words"), REFUSALS.items())
def test_a_refusal_names_the_column_and_the_operation(shared, sql, words):
    assert words in shared.describe(sql).action.leak


@pytest.mark.parametrize(
    ("sql", "value", "kind", "is_refused"),
    [
        ("select salary + $1 from customers", struct.pack(">i", 500), 0, False),
        ("select salary + $1 from customers", struct.pack(">h", 500), 21, False),
        # As text these bytes are a small number, and as an integer a large one.
        ("select salary + $1 from customers", b"0012", 0, True),
        ("select salary * $1 from customers", struct.pack(">d", 1e-320), 701, True),
        ("select 1 from leads where email ilike $1", rb"a\_b@example.com", 0, False),
        ("select 1 from leads where email ilike $1", b"a\1%%", 0, True),
        ("select 1 from leads where email ilike $1::text", b"a%", 17, True),
    ],
)
def test_a_binary_parameter_is_read_as_the_server_reads_it(shared, sql, value, kind, is_refused):
    analysis = shared.describe(sql)
    assert analysis.action.leak is None
    assert bool(analysis.bound([b"1"], [(value, True, kind)]).leak) == is_refused


def test_only_a_kind_of_digits_may_be_searched_by_its_digits(session):
    sql = r"select 1 from leads where regexp_replace(email, '\D', '', 'g') = '52998224725'"
    assert session.describe(sql).action.leak
    session.fields = replace(session.fields, masked=(("leads.email", "cpf"),), searchable=frozenset({"cpf"}))
    action = session.describe(sql).action
    assert (action.leak, action.sought) == (None, (("cpf", "52998224725"),))
    assert "529" not in action.text
    assert session.describe(sql.replace(r"\D", "[^5]")).action.leak


def test_a_json_table_has_its_columns(shared):
    columns = "n for ordinality, nested path '$.b' columns (b int), a text path '$.a' default 'x' on empty"
    analysis = shared.describe(
        f"select j.*, name from customers, json_table(profile -> 'plan', '$' columns ({columns})) j"
    )
    assert (analysis.action.leak, analysis.action.doubt) == (None, None)
    assert [(each.name, bool(each.kinds)) for each in analysis.columns] == [
        ("n", False),
        ("a", False),
        ("b", False),
        ("name", True),
    ]


def test_a_flat_case_is_not_deep():
    [flat] = split(f"select case {'when id = 1 then 2 ' * 16_000} end from orders")
    assert flat.error is None
    for link in ("t.when + ", "t. /**/ end + ", "case when true then 1 end + "):
        [chain] = split(f"select case when true then {link * 12_000} 1 end")
        assert "nested more than" in chain.error


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("update t set a = 1 returning with (old as o) o.a", "PostgreSQL 18's syntax for RETURNING WITH"),
        ("create table é (a int, b int generated always as (a) virtual)", "a virtual generated column"),
        ("create table t (a int, b int generated always as (a))", "a virtual generated column"),
        ("alter table t add b int generated always as (a + 1)", "a virtual generated column"),
        ("select with", "syntax error"),
    ],
)
def test_newer_syntax_is_named(sql, words):
    assert words in split(sql)[0].error


def test_a_search_by_digits_cannot_keep_chosen_letters(session):
    sql = "select 1 from leads where regexp_replace(email, '{}', '', 'g') = 'aa'"
    for kind, pattern in (("cpf", "[^0-9a]"), ("cardholder", "[^0-9]")):
        session.fields = replace(session.fields, masked=(("leads.email", kind),), searchable=frozenset({kind}))
        assert session.describe(sql.format(pattern)).action.leak
