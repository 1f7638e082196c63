"""Statements, with what each does, masks or leaks."""

EFFECTS = {
    "create table t (id int primary key auto_increment, n decimal(5,2) not null default -1, e enum('a') default 'a',"
    " at timestamp default current_timestamp on update current_timestamp, check (n < 9), key (n),"
    " foreign key (id) references orders (id)) engine=InnoDB default charset=utf8mb4": {"create t"},
    "alter table t add column x int default 0, modify n decimal(6,2), add index i (x)": {"alter t"},
    "insert ignore into t (id, n) values (1, 1 + 1) on duplicate key update n = values(n)": {"insert t", "update t"},
    "replace t set id = 1": {"insert t", "delete t"},
    "update t set n = 1 order by id limit 1": {"update! t"},
    "update t join orders o using (id) set t.n = 2 where o.id = 1": {"update t", "select t", "select orders"},
    "delete a from t a join orders o on a.id = o.id where o.id = 5": {"delete t", "select t", "select orders"},
    "delete from t where 1 = 1": {"delete! t"},
    "lock tables t read local": {"lock t"},
    "unlock tables": set(),
    "truncate t": {"truncate! t"},
    "drop table t": {"drop t"},
    "create temporary table mine select id from orders": {"create mine", "select! orders"},
    "select m.id, name from mine m join customers c on c.id = m.id where c.id = 1": {"select mine", "select customers"},
    **{
        sql: set()
        for sql in (
            "select @@version_comment limit 1",
            "set names utf8mb4 collate utf8mb4_bin, autocommit = ON, @@session.time_zone = '+00:00'",
            "/*!40101 SET @OLD=@@SQL_MODE, SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */",
            "set session transaction isolation level repeatable read",
            "start transaction /*!40100 with consistent snapshot */",
            "commit",
            "show full tables where Table_type != 'VIEW'",
            "show create table customers",
            "show status like 'Ssl_cipher'",
            "show full processlist",
            "describe customers",
        )
    },
    "explain select name from customers where id = 1": {"select customers"},
}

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
show status where value > 5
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
set @`@sql_mode` = 'ANSI_QUOTES'
set max_sort_length = 4
load data infile '/tmp/x' into table orders
"""
