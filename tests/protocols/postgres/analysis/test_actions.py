"""What the gate and the log are told of a statement."""

import pytest

from protocols.contract import FieldMasks, Pair

EFFECTS = {
    "select 1": "",
    "select * from pg_class, information_schema.columns": "",
    "select * from pg_largeobject": "select:pg_catalog.pg_largeobject",
    "with d as (delete from orders returning id) select * from d": "delete:orders select:orders",
    "update orders set total = 0 from customers c where c.id = 1": "update:orders select:customers",
    "insert into orders values (1) on conflict (id) do update set total = 1": "insert:orders update:orders",
    "merge into orders using leads on true when matched then delete when not matched then insert values (1)": (
        "delete:orders insert:orders select:leads"
    ),
    "select id into temp t from orders": "create:pg_temp.t select:orders",
    "explain analyze delete from orders": "delete:orders",
    "explain delete from orders": "select:orders",
    "select 1 from orders o, leads for update of o": "select:orders lock:orders select:leads",
    "select nextval('customers_id_seq')": "update:customers_id_seq",
    "select pg_notify('c', 'x'), pg_advisory_lock(1)": "notify:c lock:pg_advisory",
    "insert into customers (id) values (nextval('customers_id_seq'::regclass))": (
        "insert:customers update:customers_id_seq"
    ),
    "copy orders from stdin": "insert:orders",
    "delete from notes": "delete:notes delete:orders",
    "truncate customers cascade": "truncate:customers truncate:orders",
    "drop view people cascade": "drop:people drop:nested drop:frozen_people",
    "drop schema other cascade": "drop:other drop:other.orders",
    "drop table if exists nothing": "drop:nothing",
    "create table t (id int primary key references customers, n text check (n <> ''))": "create:t",
    "create view v as select name from customers": "create:v select:customers",
    "create index on customers (city)": "create:customers",
    "alter table customers add column age int default 0": "alter:customers",
    "alter table customers rename city to town": "alter:customers",
    "grant select on orders to reader": "grant:orders",
    "comment on column orders.note is 'x'": "comment:orders",
    "vacuum analyze orders": "maintain:orders",
    "refresh materialized view frozen": "maintain:frozen select:customers",
    "lock orders in access share mode": "",
    "lock orders": "lock:orders",
    "set role reader": "set:role",
    "select set_config('role', 'reader', false)": "set:role",
    "select set_config('search_path', '', false)": "",
    "select set_config(name, 'view', false) from pg_settings where name = 'restrict_nonsystem_relation_kind'": "",
}


@pytest.mark.parametrize(("sql", "effects"), EFFECTS.items())
def test_every_effect_is_a_pair(shared, sql, effects):
    action = shared.describe(sql).action
    assert (action.doubt, action.leak) == (None, None)
    assert {f"{pair.verb}:{pair.object.removeprefix('public.')}" for pair in action.pairs} == set(effects.split())
    assert action.read_only == all(effect.startswith("select:") for effect in effects.split())


def test_views_and_families_are_named(shared):
    assert shared.describe("select l from nested where city = 'Rio'").action.pairs[-1] == Pair(
        "select", "public.customers", via=("public.nested", "public.people")
    )
    assert shared.describe("delete from events_1").action.pairs == (
        Pair("delete", "public.events_1", via=("public.events",), no_where=True),
    )
    assert shared.describe("delete from animals").action.pairs[0].aliases == ("public.cats",)
    assert shared.describe("delete from only animals").action.pairs[0].aliases == ()


@pytest.mark.parametrize(
    ("sql", "whole"),
    [
        ("select * from leads", True),
        ("select to_json(l) from leads l", True),
        ("select source, email from leads", True),
        ("copy leads to stdout", True),
        ("select count(*), max(source) from leads", False),
        ("select exists (select * from leads)", False),
    ],
)
def test_all_columns(shared, sql, whole):
    assert shared.describe(sql).action.pairs[0].all_columns == whole


@pytest.mark.parametrize(
    ("where", "none"),
    [
        ("", True),
        ("where true", True),
        ("where 1 = 1 or id = 2", True),
        ("where id = id", True),
        ("where id = 2", False),
    ],
)
def test_no_where(shared, where, none):
    assert shared.describe(f"delete from orders {where}").action.pairs[0].no_where == none


def test_touches_only_what_is_read(shared):
    assert shared.describe("select city from people").action.touches == set()
    assert shared.describe("select count(label) from people where email = 'a'").action.touches == {"name", "email"}


@pytest.mark.parametrize(
    ("sql", "text"),
    [
        (
            "select 'é' from leads where email = 'a' and source = 'b'",
            "select 'é' from leads where email = '***' and source = 'b'",
        ),
        ("insert into leads values ($$a$$, 'b'), (E'\\'', 'd')", "insert into leads values ('***', 'b'), ('***', 'd')"),
        (
            "insert into leads select lower(x), 'b' from (values ('a')) v(x)",
            "insert into leads select lower(x), 'b' from (values ('***')) v(x)",
        ),
        ("update customers set salary = -5 where id = 7", "update customers set salary = -*** where id = 7"),
        ("update people set label = 'An'\n'a', city = 'Rio'", "update people set label = '***', city = 'Rio'"),
        ("select 1 from customers where name = 'Ana'", "select *** from customers where name = '***'"),
        ("selec 'Ana', 'unclosed", "selec '***', '***'"),
        ("do $x$ Ana $x$", "do '***'"),
    ],
)
def test_literals_for_masked_columns_are_starred(shared, sql, text):
    action = shared.describe(sql).action
    assert (action.text, action.command) == (text, sql)


def test_a_parse_error_does_not_quote_a_literal(shared):
    assert "Ana" not in shared.describe("select 1 'Ana'").action.doubt


def test_parameters_for_masked_columns_are_hidden(shared):
    assert shared.describe("update customers set name = $2, city = $1 where email = $3").hidden_parameters == {2, 3}
    assert shared.describe("select 1 from customers where name = $1").hidden_parameters is None


def test_passwords_are_starred_for_everyone(session):
    session.fields = FieldMasks()
    assert (
        session.guess("alter role a password 'x'", requires_analysis=False).action.text == "alter role a password '***'"
    )


def test_some_statements_ask_nothing(session):
    for sql in ("begin", "rollback to s", "show all", "listen c", "set timezone = 'UTC'", "reset all", "discard all"):
        action = session.describe(sql).action
        assert (action.pairs, action.understood) == ((), True)
    assert session.guess("delete from orders", requires_analysis=False).action.pairs == (
        Pair("delete", "orders", no_where=True),
    )
    assert session.asked == []
