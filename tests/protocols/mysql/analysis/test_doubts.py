"""What cannot be followed is not understood, and the reason is given."""

import asyncio

import pytest

from protocols.contract import FieldMasks
from protocols.mysql.describe import Describer, SessionSettings
from tests.harness.mysql import PASSWORD

DOUBTS = """
select peek(1)
select max (1)
select max/**/(1)
select `max`(1)
select load_file('/tmp/x')
select 1 into outfile '/tmp/x'
select 1.e(name) from customers
select /*!5 name */ from customers
select /*!99999 /* */ 1, */ name from customers
select /*+ SET_VAR(sql_mode = 'ANSI') */ 1
select _rowid from customers
select id from orders where id in (table customers)
select náme from customers
select * from (select 1 k, 'name') l join (select 'name' name, name x from customers) r using (name)
select (select v from hushed right join lateral (select name v) l on true) from customers
with Customers as (select 1 name) select name from customers
prepare s from 'select 1'
execute immediate 'select 1'
handler customers open
checksum table customers
get diagnostics condition 1 @a = message_text
call anything()
set statement sql_mode = '' for select 1
set global general_log = 1
show binlog events
explain for connection 1
create table m (n text) engine = merge union = (customers)
create trigger t before insert on orders for each row set new.note = 'x'
kill user app
select @@session. warning_count
help: loop select 1
select (select x from (select name <=> date '2020-01-01' 'x' from customers) a) from (select 1 x) b
select (select name from (select _utf16 'name' from (select 1 `_utf16`) a) b) from customers
select (select `?` from (select name `😀` from customers) a) from (select 1 `?`) b
alter table orders add constraint versioning foreign key (note) references customers (name)
with customers as (select 1 name) select * from (with a as (select name from customers) select * from a) x
with recursive a as (select name from people), people as (select 1 name) select * from a
with x as (select name from customers) select * from (with x as (select 1 name) select * from x) y
(with x as (select name from customers) select 1) union all select name from x
insert orders (id) with c as (select name from customers) select 1 on duplicate key update note = (select name from c)
"""


def test_what_cannot_be_followed_is_not_understood(session):
    assert [sql for sql in DOUBTS.strip().splitlines() if session.describe(sql).action.understood] == []


def test_a_view_may_not_give_two_common_table_expressions_one_name(session):
    inner = "with x as (select 1 name) select * from x"
    session.rows(f"create view twice as with x as (select name from customers) select 1 from ({inner}) y, x")
    assert "one name" in session.describe("select * from twice").action.doubt


def test_returning_is_a_name_to_mysql(session, shop):
    action = session.describe("insert into orders (id, note) select 2 returning, (select name from customers)").action
    assert action.understood == (shop.server.vendor == "mariadb")


REASONS = {
    "truncate a.b.orders": "a table's name has too many parts",
    "select f(1).name from customers": "a name has too many parts",
    "create table p (n text) partition by key (n) select name n from customers": "cannot follow its partitions",
    "create table p (n int) partition by key (n) (partition a data directory '/a')": "cannot follow its partitions",
    "rename table orders to a, a to b": "renames one table twice",
    "alter table orders add n int default * 2": "*",
    "select json_extract(profile, '$.a') over () from customers": "OVER follows what is not a window function",
    "select rank() over (order by 2), ascii(name) from customers": "ordered or partitioned by a constant",
    "select rank() over (partition by 2), ascii(name) from customers": "ordered or partitioned by a constant",
    "select cast(id as char + name) from customers": "+",
    "delete from customers group by id": "a clause that does not belong there",
    "update customers set id = 1 where id = 1 having name < 'K'": "a clause that does not belong there",
    "set @a = 1) from customers where (name < 'K'": "its brackets do not match",
    "show tables where 1), (select name from customers": "its brackets do not match",
    "with a as (select 1) (with b as (select 2) select * from b) limit 1": "one WITH directly follows another",
    "with recursive a as (select name from customers) (with customers as (select 1 name) select * from a)": (
        "where WITH makes customers visible"
    ),
    "select * from orders join hushed join customers using (name)": "after a JOIN with no condition",
    "set transaction read only, sql_mode = 'ANSI_QUOTES'": "more than the transaction",
    "set password = '*00', sql_mode = 'ANSI_QUOTES'": "more than a password or a role",
    "insert into orders (id) values (1) as orders on duplicate key update id = orders.id": "could also mean a table",
    "insert into orders (id) values (1) as c on duplicate key update note = (select c.name from customers c)": (
        "could also mean a table"
    ),
    "delete from customers order by 2 limit 1": "ordered by a constant",
}


def test_each_doubt_has_its_reason(session):
    doubts = {sql: session.describe(sql).action.doubt or "" for sql in REASONS}
    assert {sql: doubt for sql, doubt in doubts.items() if REASONS[sql] not in doubt} == {}


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("select * from customers right join lateral (select name v) l on true", "which tables LATERAL can see"),
        ("delete from orders returning id", "MySQL has no RETURNING"),
    ],
)
def test_doubts_that_only_mysql_raises(sql, reason):
    describer = Describer(None, SessionSettings("8.4.0", "", "shop", 0))
    analysis = asyncio.run(
        describer.describe(describer.first(sql)[0], FieldMasks(), requires_analysis=False, masked=False)
    )
    assert reason in analysis.action.doubt


def test_returning_reads_no_other_table(session, shop):
    doubt = session.describe("delete from orders returning name from customers").action.doubt
    assert ("RETURNING has a FROM" if shop.server.vendor == "mariadb" else "MySQL has no RETURNING") in doubt


def test_a_view_whose_definition_is_not_shown_is_not_understood(session, shop):
    shop.run(f"create user {shop.name} identified by '{PASSWORD}'; grant select on {shop.name}.* to {shop.name}")
    session.other.close()
    session.other = shop.connect(shop.name)
    assert "needs the SHOW VIEW privilege" in session.describe("select label from people").action.doubt


def test_a_view_whose_definition_cannot_be_read_is_not_understood(session):
    session.rows("create view deep as select " + "upper(" * 61 + "name" + ")" * 61 + " n from customers")
    assert "deep cannot be followed: it is too deeply nested" in session.describe("select n from deep").action.doubt
