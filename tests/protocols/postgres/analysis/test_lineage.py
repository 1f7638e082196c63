"""Which columns come back masked, and what is refused."""

from dataclasses import replace

import pytest

COLUMNS = {
    "select * from customers": "- name email - money .home.street+.ssn - ~name",
    "select upper(name), name as n, id + 1, name || city from customers": "~name name - ~name",
    "select b from customers c(a, b)": "name",
    "select x from (select id, name from customers) s(y, x) order by x": "name",
    "select c, to_json(c), (c).city, (c).name from (select city, name from customers) c": "~name ~name - name",
    "select c.to_json, (c).* from (select id, name from customers) c": "~name - name",
    "select (row(id, name)).f2, row(c.*) from (select id, name from customers) c": "name ~name",
    "select count(name), count(distinct name), count(*), name is null from customers group by name": "- - - -",
    "select count(upper(name)), upper(max(name)) is null, sum(salary) from customers": "- - ~money",
    "select array_agg(id order by name), string_agg(name, ','), array(select name from customers) from customers": (
        "- ~name ~name"
    ),
    "select rank('M') within group (order by name) from customers": "~name",
    "select rank() over (partition by email order by name), lag(name) over () from customers": "- ~name",
    "select (select name from customers limit 1), exists (select name from customers)": "name -",
    "select n from customers c, lateral (select c.name as n) l": "name",
    "select u from customers, upper(name) u": "~name",
    "select (select name from (select 1) c(name)) from customers": "-",
    "select (select x from (select 1 as name) a, (select name as x) b) from customers": "name",
    "select (select c.name from ((select 1 as name) c cross join orders) j) from customers c": "name",
    "select (select upper from (select upper(name)::text from customers) i) from (select 1 as upper) o": "~name",
    "select (select value from jsonb_array_elements('[]') e) from (select name as value from customers) o": "-",
    "with customers as (select 1 as name) select name from customers": "-",
    "with customers as (select name from customers) select * from customers": "name",
    "with recursive r(a, b, c) as (select '', '', name from customers union all select b, c, c from r) table r": (
        "~name ~name name"
    ),
    "with recursive a as (table b), b as (select name from customers) table a": "name",
    "select city from customers union all select name from customers": "~name",
    "select email from customers union select email from leads order by 1": "email",
    "select name from customers union all select null order by 1": "name",
    "values ((select name from customers), 1), ('x', 2)": "~name -",
    "select profile -> 'ssn', profile ->> 'plan', profile -> 'home', profile ->> 'home' from customers": (
        "id - .street ~address"
    ),
    "select profile #>> '{home,street}', profile['SSN'], profile -> 0, profile -> city from customers": (
        "address id .home.street+.ssn ~address+id"
    ),
    "select id from customers where profile ->> 'plan' = 'gold' and name is not null": "-",
    "select * from people": "- name email - -",
    "select * from nested where city = 'Rio'": "name -",
    "select * from graded": "- ~money",
    "select * from frozen": "- name",
    "select * from notes": "- memo",
    "select note from orders": "-",
    "select who from events_1": "name",
    "select keeper from animals": "name",
    "select id from customers where email = 'a' or email in ('b', lower('C')) or email = any ('{d}')": "-",
    "select id from people where email::text = 'a' and email in (select email from leads)": "-",
    "select * from (select id, email from customers) c join leads using (email)": "email - -",
    "select distinct name, salary from customers order by 2, name": "name money",
    "select lower(name) as name from customers group by name": "~name",
    "select * from generate_series(1, 2), unnest(array['a'], array[1]) with ordinality, nested": "- - - - name -",
    "select t, e.*, name from customers, unnest(tags) t, json_each('{}') e": "- - - name",
    "select case when id > 1 then name end, coalesce(name, 'x'), nullif(city, 'x') from customers": "~name ~name -",
    "update customers set city = 'x', name = name where id = 1 returning name, id": "name -",
    "with gone as (delete from leads returning *) select * from gone": "email -",
    "insert into leads select email, source from leads returning *": "email -",
    "select query, pid from pg_stat_activity": "~address+email+id+memo+money+name -",
    "select pg_sleep(0), now(), vouched(), 'a'::citext = 'A', pg_catalog.lower('A')": "- - - - -",
}


@pytest.mark.parametrize(("sql", "masks"), COLUMNS.items())
def test_a_mask_follows_its_column(shared, sql, masks):
    assert shared.masks(sql) == masks
    with shared.connection.transaction(force_rollback=True):
        names = [column.name for column in shared.connection.execute(sql).description]
    assert [column.name for column in shared.guess(sql).columns] == names


LEAKS = """
select id from customers where name = 'Ana'
select id from customers where email like 'a%'
select id from customers where left(email, 1) = 'a'
select id from customers where email::char(1) = 'a'
select id from customers where email = city
select id from customers where email = name
select id from customers where shout = 'ANA'
select id from customers where email in (select 'a' || generate_series(1, 9))
select 1 from customers, (values ('a')) a(x), (values ('b')) b(y) where email = x || y
select id from customers where substring(name from 'A') is null
select id from customers c where c::text like '%A%'
select id from customers where profile ->> 'ssn' = '1'
select id from customers where profile @> '{"ssn": 1}'
select 1 from customers join orders on note = name
select 1 from customers join (select 'Ana' as name) g using (name)
select 1 from customers natural join (select 'Ana' as name) g
select city from customers group by city having max(name) > 'M'
select count(*) filter (where name > 'M') from customers
select case when name > 'M' then 1 / (id - 1) end from customers
select case name when 'Ana' then 1e400 else 0::float8 end from customers
select substr(nullif(name, 'Ana'), 1, -1) from customers
select 1 / (ascii(name) - 65) from customers
select name::early from customers
select pg_sleep(salary) from customers
select 1 from orders limit (select salary from customers)
select id from customers order by name > 'M'
select id, length(name) as id2 from customers order by id2
select count(*) from customers group by rollup (left(name, 1))
select distinct left(name, 1) from customers
select distinct on (left(name, 1)) id from customers
select count(distinct left(name, 1)) from customers
select array_agg(id order by reverse(name)) from customers
select count(*) over (partition by left(name, 1)) from customers
select count(*) over (w range 5 preceding) from customers window w as (order by salary)
select name from customers intersect select 'Ana'
select 'Ana' except select name from customers
select name from customers union select 'Ana'
select id, name from customers union all select 0, 'M' order by 2
select generate_series(1, salary) from customers
select 1 from customers, regexp_matches(name, 'A')
select 1 from customers where exists (select 1 where name > 'M')
select id from nested, orders where l > 'M'
select * from a_names
select id from graded where grade is null
insert into orders (note) select name from customers
insert into orders select 1, 1, 1, name from customers
insert into leads (email) select left(email, 1) from customers
insert into animals select * from cats
insert into events values (1, null, 'Ana') on conflict (who) do nothing
insert into leads values ('a') on conflict (source) do update set source = leads.email
update customers set city = name
update customers set (id, city) = (select 1, name)
update customers set tags[salary] = 'x'
delete from customers where name > 'M'
merge into orders o using customers c on o.id = c.id when not matched then insert (note) values (name)
select name into temp t from customers
create table t as table people
create materialized view m as select name from customers
create view v as select id from customers where name > 'M'
refresh materialized view frozen_people
select set_config('app.x', name, false) from customers
select (select 1 from leads l(a, name) order by set_config(name, 'off', false)) from pg_settings where name = 'jit'
select set_config(city, 'off', false) from customers
select pg_notify('c', name) from customers
select name < 'K' and nextval('customers_id_seq') > 0 from customers
insert into customers (email) select email from leads
select setval('customers_id_seq', salary) from customers
create index on customers (id) where name > 'M'
create unique index on customers (left(name, 1))
alter table customers add check (name > 'M')
alter table customers add g text generated always as (name) stored
alter table customers alter city type text using name
alter table customers alter name type char(1)
alter table customers rename name to n
alter table customers alter shout drop expression
create or replace view people as select id, city as label, city::varchar(80) as email, city, city as plan from customers
alter table customers rename to clients
alter table customers set schema other
alter table events detach partition events_1
alter table cats no inherit animals
alter schema public rename to old
create table t (x text references leads (email))
create table t (g text generated always as (keeper) stored) inherits (cats)
copy (select id from customers where name > 'M') to stdout
copy customers to '/tmp/out'
declare c cursor for select 1 from customers where name > 'M'
prepare p as select 1 from customers where name > $1
select * from pg_stats
select * from pg_catalog.pg_statistic
select pid from pg_stat_activity where query like '%Ana%'
select 1 from pg_stat_statements where query like '%Ana%'
explain select * from customers where email = 'a'
explain analyze select repeat('x', salary) from customers order by id
set standard_conforming_strings = off
set names 'SJIS'
set debug_print_plan = on
"""


@pytest.mark.parametrize("sql", LEAKS.strip().splitlines())
def test_a_way_round_a_mask_is_refused(shared, sql):
    assert shared.describe(sql).action.leak


DOUBTS = {
    "select peek(1)": "public.peek",
    "select o.dump from orders o": "public.dump",
    "select 'a'::probe": "public.peek",
    "select ('a'::text).probe": "public.peek",
    "select ### 1": "public.peek",
    "select other.lower('a')": "other.lower",
    "select query_to_xml('select 1', true, true, '')": "query_to_xml",
    "select table_to_xml('customers', true, true, '')": "table_to_xml",
    "select * from ts_stat('select 1')": "ts_stat",
    "select * from crosstab('select 1') t(a text)": "crosstab",
    "select pg_read_file('x')": "pg_read_file",
    "select setseed(0)": "setseed",
    "select lo_get(1)": "lo_get",
    "select * from pg_stat_get_activity(null)": "pg_stat_get_activity",
    "select ('customers_id_seq'::regclass).nextval": "nextval",
    "select nothing(1)": "no function nothing",
    "update pg_settings set setting = 'off'": "pg_settings",
    "do 'begin end'": "DO block",
    "call peek(1)": "public.peek",
    "create function f() returns int return 1": "body",
    "create table t (x text default peek(1))": "public.peek",
    "alter role app set standard_conforming_strings = off": "ALTER ROLE SET",
    "select * from xmltable('a' passing '<a/>' columns b text)": "RangeTableFunc",
    "alter table leads of orders": "cannot follow this change to a table (AddOf)",
    "alter type pair rename attribute a to b cascade": "may rename columns of tables",
    "drop domain early cascade": "what CASCADE would drop",
    "select nextval(note) from orders": "nextval is not given its sequence as a constant",
    "commit prepared 'x'": "ends a prepared transaction",
    "rollback prepared 'x'": "ends a prepared transaction",
    "execute nothing": "nothing",
    "fetch nothing": "nothing",
    "select from from": "cannot be parsed",
}


@pytest.mark.parametrize(("sql", "cause"), DOUBTS.items())
def test_what_cannot_be_followed_is_not_understood(shared, sql, cause):
    analysis = shared.describe(sql)
    assert not analysis.action.understood
    assert cause in analysis.action.doubt
    assert (analysis.columns, analysis.sensitive) == (None, True)


def test_toast_is_a_side_door(shared, shop):
    [(toast,)] = shop.run("select reltoastrelid::regclass::text from pg_class where relname = 'customers'")
    session = type(shared)(shop.connect("postgres"))
    assert "pieces of other tables" in session.describe(f"select * from {toast}").action.leak
    session.close()


def test_columns_of_unknown_number_are_not_counted_past(shared):
    rows = "select * from unnest(array[]::orders[]), nested"
    analysis = shared.describe(rows)
    assert (analysis.columns, analysis.sensitive) == (None, True)
    assert shared.masks(f"select a, e from ({rows}) s(a, b, c, d, e)") == "~name ~name"


def test_copy_leaves_generated_columns_out(shared):
    assert shared.masks("copy customers to stdout") == "- name email - money .home.street+.ssn -"
    assert shared.masks("copy customers (city, name) to stdout") == "- name"


def test_a_revealed_kind_is_followed_but_not_limited(session):
    session.fields = replace(session.fields, revealed=frozenset({"name"}))
    sql = "select upper(name) from customers where name like 'Ana%' and id = 3"
    assert session.masks(sql) == "~name"
    assert session.describe(sql).action.text == "select upper(name) from customers where name like '***' and id = 3"
    assert session.masks(f"explain {sql}") == "~name"
    assert session.describe("select 1 from customers where salary > 1").action.leak


def test_a_key_that_is_masked_anywhere_is_masked_when_picked_out(session):
    session.fields = replace(session.fields, masked=(("*.ssn", "id"),))
    assert session.masks("select profile -> 'a' ->> 'SSN', profile ->> 'plan' from customers") == "id -"
