"""Which columns are masked, and the ways round a mask."""

MASKS = {
    "select * from customers": "- name email - . ~name",
    "select NAME n, `Email`, c.city, upper(name) 'u' from customers c order by n limit 1 offset 0": (
        "name email - ~name"
    ),
    "select * from people": "- name -",
    "select (select name from (select 'name' union all select name from customers) a limit 1, 1) "
    "from (select 1 name) b": "~name",
    "select * from spend": "- ~name -",
    "select * from hushed": "- -",
    "select secret, h.* from hushed h": "name - -",
    "select /*!50000 name, */ /*!99999 city, */ 1--1, email # , id\nfrom customers": "name - email",
    "select sql_no_cache distinctrow name from customers": "name",
    "select name n, (select n) from customers": "name name",
    "select (select c.email from orders c limit 1) from customers c": "email",
    "select (select `upper(name)` from (select upper(name) from customers) a) from (select 1 `upper(name)`) b": "~name",
    "select * from (select 1 id, name, city from customers) a join people using (city, id)": "- - name name",
    "select * from (select email, id from customers) a join customers using (id, email)": "email - name - . ~name",
    "select * from orders right join people using (id)": "- name - - - -",
    "select json_extract(profile, '$.ssn'), json_extract(profile, '$.plan') from customers": "id -",
    "with recursive r(n) as (select 1 union all select n + 1 from r where n < 3) select n, label from r, people": (
        "- name"
    ),
    "with customers as (select name, id from customers) select * from customers a, customers b": "name - name -",
    "with a as (select name from customers) select * from (with b as (select 1 n) select n from b) c, a": "- name",
    "select count(name), count(*), group_concat(distinct name order by name separator ',') from customers": "- - ~name",
    "select id from customers where email in ('a', 'b') and name is not null for update": "-",
    "select cast(id as char(3)), trim(both 'x' from city), now() + interval 1 day, extract(year from now()), "
    "case when id > 1 then 1 end, convert(city using utf8mb4) collate utf8mb4_bin, _utf8mb4'a' 'b', vouched(), "
    "city not like 'a' escape '!', id between 1 and 2, city not regexp 'a', id = any (select 1), id is true, "
    "sum(id) over (order by id rows between 1 preceding and current row) from customers use index (primary)": (
        "- - - - - - - - - - - - - -"
    ),
    "(select name from customers) union all (select label from people) order by 1": "name",
    "select table_name, column_name from information_schema.COLUMNS where table_schema = database()": "- -",
}


def test_columns_are_followed(session):
    assert {sql: session.masks(sql) for sql in MASKS} == MASKS


LEAKS = """
select id from customers where name < 'K'
select id from customers where email = 0
select id from customers where !email = '1'
select id from customers where 'K' > email is null
select id from customers /*!50000 where name < 'K' */
select id from customers where 1--ascii(name)
select ascii(name) id from customers having id > 70
select ascii(name) a from customers order by a + 0
select ascii(name) from customers order by (1)
select ascii(name) id from customers group by id
select rank() over (order by id), ascii(name) id from customers
select (select 1 from hushed having name < 'K') from customers
select coalesce(nullif(left(name, 1), 'A'), exp(1000)) from customers
select concat(nullif(left(name, 1), 'A'), e) from (select name, exp(1000 + id) e from customers) t
select ((select id from hushed limit 9) order by name < 'K' limit 1) from customers
select @a := name from customers
select name into @a from customers
set @a = (select name from customers)
do last_insert_id((select ascii(name) from customers))
do sleep((select ascii(name) from customers))
show tables where (select name from customers) < 'K'
show status
select * from mysql.user
select * from performance_schema.events_statements_history
select 1 from information_schema.processlist where info like '%a%'
update customers set city = name
update orders o, customers c set o.note = c.name
insert into orders (note) select name from customers
insert into orders (id) select id from customers c on duplicate key update note = c.name
insert into customers (id) values (1) on duplicate key update name = 'Ana'
create table copy as select name from customers
create index i on customers (name(1))
create table f (n varchar(40), foreign key (n) references customers (name))
alter table customers add c text default name
alter table customers change name other varchar(40)
alter table customers modify shout varchar(40)
alter table customers partition by key (name)
rename table customers to others
explain select id from customers where email = 'a'
set names gbk
set sql_mode = 'ORACLE'
set sql_mode = @unknown
set sql_mode = replace(@@sql_mode, 'STRICT_TRANS_TABLES', 'ANSI_QUOTES')
set @`@sql_mode` = 'ANSI_QUOTES'
set max_sort_length = 4
load data infile '/tmp/x' into table orders
"""


def test_ways_round_a_mask_are_refused(session):
    assert [sql for sql in LEAKS.strip().splitlines() if not session.describe(sql).action.leak] == []


def test_a_view_s_name_with_a_database_may_pass_over_a_derived_table(session):
    inner = f"select {session.name}.customers.name from (select 'x' name) customers"
    session.rows(f"create view passing as select ({inner}) v from customers")
    [(value,)] = session.rows("select v from passing")
    assert value == "x" or "name" in session.masks("select v from passing")


def test_a_table_s_checksum_is_masked(session):
    columns = session.run("show table status like 'customers'").columns
    assert [named[0] for named, each in zip(session.cursor.description, columns, strict=True) if each.kinds] == [
        "Checksum"
    ]
    assert "checksum is computed" in session.describe("show table status where Checksum > 5").action.leak


def test_a_database_s_name_does_not_skip_an_alias(session):
    """MariaDB would take it for the outer table's column."""
    column = f"{session.name}.customers.name"
    assert session.masks(f"select {column} from customers") == "name"
    assert session.describe(f"select (select {column} from (select 1 name) customers) from customers").action.doubt
