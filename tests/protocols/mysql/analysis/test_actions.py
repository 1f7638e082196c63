"""What the gate and the log are told of a statement."""

from dataclasses import replace

from tests.protocols.mysql.analysis.conftest import FIELDS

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
            "/*!40101 SET SQL_MODE=@OLD */",
            "set sql_mode = concat(@@sql_mode, ',STRICT_ALL_TABLES')",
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


def test_effects(session):
    assert {sql: session.pairs(sql) for sql in EFFECTS} == EFFECTS


def test_a_password_among_settings_needs_a_grant(session):
    action = session.describe("set @a = 1, password = '*00'").action
    assert [pair.verb for pair in action.pairs] == ["alter"] and "*00" not in action.text


def test_literals_and_parameters(session):
    analysis = session.describe("update customers set name = 'A' 'na', city = ?, email = ? where email = 'a\\'b'")
    assert analysis.action.text == "update customers set name = '***' '***', city = ?, email = ? where email = '***'"
    assert (analysis.hidden_parameters, analysis.action.sought) == ({2}, (("email", "a'b"),))
    session.fields = replace(FIELDS, masked=())
    for sql in (
        "create user u identified by 's3cret'",
        "set password = 's3cret'",
        "alter user u /*!99999 identified by 's3cret' */",
        "execute immediate 'create user u identified by ''s3cret'''",
    ):
        action = session.describe(sql, requires_analysis=False).action
        assert "s3cret" not in action.text and not action.leak
    assert not session.describe("set names gbk", requires_analysis=False).action.leak
