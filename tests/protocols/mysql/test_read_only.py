"""Under a grant to read, the database's own routines run, and the server keeps them from changing anything."""

import pymysql
import pytest

from tests.harness.grants import grant
from tests.harness.mysql import by_listener, listener, token
from tests.harness.samples import CPF, NAME

LIFT = "set session transaction read write"
# Dynamic SQL keeps the bastion from reading the bodies.
DELETE = "prepare s from 'delete from t'; execute s"
# A function can have none, so it names a built-in function that is not understood.
UNREAD = "if false then do load_file(''); end if"
WRITES = {
    "plain": DELETE,
    "commits": f"{LIFT}; commit; {DELETE}",
    "rolls_back": f"{LIFT}; rollback; {DELETE}",
    "starts": f"start transaction read write; {DELETE}; commit",
    "next_one": f"set transaction read write; {DELETE}",
    "defines": f"{LIFT}; prepare s from 'truncate t'; execute s",
    "autocommits": f"{LIFT}; set autocommit = 0; set autocommit = 1; {DELETE}",
    "goes_on": f"declare continue handler for sqlexception begin end; {LIFT}; commit; analyze table t; {DELETE}",
}
SCHEMA = f"""
create table t (n int) engine MyISAM; insert into t values (1);
create table orders (n int); insert into orders values (1);
create table customers (id int, full_name text, cpf text); insert into customers values (1, '{NAME}', '{CPF}');
create procedure dynamic(q text) begin set @q = q; prepare s from @q; execute s; end;
create function counted() returns int deterministic begin
    {UNREAD}; return (select count(*) from orders); end;
create function deletes() returns int deterministic begin
    {UNREAD}; {LIFT}; delete from t; return 1; end;
create view unpacked as
    select n, full_name from customers, json_table('[7]', '$[*]' columns (n int path '$')) j;
create procedure report() begin create temporary table r select 5; select * from r; drop table r; end;
create view v as select counted() as n;
{"".join(f"create procedure {name}() begin {body}; end;" for name, body in WRITES.items())}
"""


def policy(*more):
    masks = [{"id": "found", "targets": ["db"], "detect": ["cpf", "name"]}]
    return {
        "roles": {"auditor": ["security"]},
        "grant": [grant("reader", ["db", "vouching"]), grant("writer", ["db"], verbs=["read", "write"]), *more],
        "mask": masks,
    }


@pytest.fixture(scope="module")
def database(server):
    return server.database(SCHEMA)


@pytest.fixture(scope="module")
def bastion(bastions, database):
    with bastions() as start:
        config = listener() | {"targets": {"db": database.target(), "vouching": database.target(harmless=["report"])}}
        made = start(config, policy(), users={"reader": ["staff"], "writer": ["staff"], "rita": ["security"]})
        made.auditor = made.user("rita")
        yield made


@pytest.fixture(scope="module")
def reader(bastion):
    return by_listener(bastion, "db", token(bastion.user("reader"), "db"))


def rows(connection, *statements):
    with connection.cursor() as cursor:
        for sql in statements:
            cursor.execute(sql)
        return list(cursor.fetchall())


@pytest.mark.parametrize("sql", [*(f"call {name}()" for name in WRITES), "select deletes()", "set @a = deletes()"])
@pytest.mark.sample(4)
def test_a_routine_changes_nothing(database, reader, sql):
    with reader.connect() as connection:
        for before in (
            [],
            [LIFT, "start transaction read write"],
            ["commit", "set autocommit = 0", "select n from orders"],
        ):
            try:
                rows(connection, *before, sql)
            except pymysql.Error as error:
                assert error.args[0] in (1792, 1399, 1568)
            assert rows(connection, "select n from t") == [(1,)]
    database.run(sql, "app")
    assert database.run("select n from t") == []
    database.run("insert into t values (1)")


@pytest.mark.parametrize(
    "sql",
    [
        "select counted(), load_file('absent')",
        "select counted() into outfile 'absent'",
        "set global max_connections = counted()",
        "call sys.execute_prepared_stmt('select 1')",
    ],
)
def test_what_a_read_only_transaction_permits_is_still_refused(reader, sql):
    with reader.connect() as connection, pytest.raises(pymysql.Error, match="bastion: "):
        rows(connection, sql)


def test_a_routine_that_changes_the_character_set_ends_the_session(reader):
    connection = reader.connect()
    with pytest.raises(pymysql.Error, match="role or character set"):
        rows(connection, "call dynamic('set character_set_results = gbk')")
    with pytest.raises(pymysql.OperationalError):
        rows(connection, "select 1")


def test_a_view_that_cannot_be_followed_is_read_like_a_routine(reader):
    with reader.connect() as connection:
        [row] = rows(connection, "select * from unpacked")
    assert row[0] == 7 and NAME not in row


def test_routines_read_and_what_they_return_is_masked(bastion, reader, mark):
    with reader.connect() as connection:
        assert rows(connection, f"select n as {mark} from v") == [(1,)]
        [row] = rows(connection, "call dynamic('select * from customers')")
        assert row[0] == 1 and NAME not in row and CPF not in row
        assert rows(connection, "select sql_calc_found_rows counted() from t limit 0", "select found_rows()") == [(1,)]
        assert not connection.server_status & 1
        assert (
            NAME
            not in rows(
                connection, "call dynamic('select full_name into @a from customers')", "select @a as full_name"
            )[0]
        )
    event = bastion.event("action", text=f"select n as {mark} from v")
    assert event["kept_read_only"] and event["opaque"]
    with reader.connector() as connection, connection.cursor(prepared=True) as cursor:
        cursor.execute("select counted() + %s", [1])
        assert cursor.fetchall() == [(2,)] and not connection.in_transaction


@pytest.mark.parametrize("begin", ["begin", "set autocommit = 0"])
def test_a_function_keeps_the_transactions_snapshot(database, reader, begin):
    with reader.connect() as connection:
        rows(connection, begin, "select * from orders")
        database.run("insert into orders values (2)")
        seen = rows(connection, "select n from v"), rows(connection, "commit", "select n from v")
        database.run("delete from orders where n = 2")
        assert seen == ([(1,)], [(2,)])


def test_a_procedure_that_is_vouched_for_makes_its_temporary_table(bastion):
    with by_listener(bastion, "vouching", token(bastion.user("reader"), "vouching")).connect(
        autocommit=False
    ) as reader:
        assert rows(reader, "select n from v", "call report()") == [(5,)]


def test_a_writer_writes_after_a_routine_and_not_through_it(bastion):
    with by_listener(bastion, "db", token(bastion.user("writer"), "db")).connect(autocommit=False) as writer:
        assert rows(writer, "select n from v", "insert into orders values (2)", "select sum(n) from orders") == [(3,)]
        with pytest.raises(pymysql.Error, match="end this one"):
            rows(writer, "select deletes()")
        with pytest.raises(pymysql.Error, match="READ ONLY"):
            rows(writer, "rollback", "select deletes()")
        assert rows(writer, "select n from orders union all select n from t") == [(1,), (1,)]


@pytest.mark.slow
def test_a_grant_that_changes_takes_effect_both_ways(database, bastion, reader):
    with reader.connect(autocommit=False) as connection, reader.connect(autocommit=False) as other:
        rows(connection, "select n from v")
        bastion.reload(policy=policy(grant("reader", ["db"], id="more", verbs=["write", "opaque"])))
        rows(connection, "insert into orders values (2)", "rollback")
        # A session that has used a grant's verbs ends with it, so another one stays.
        rows(other, "call dynamic('insert into orders values (3)')")
        bastion.reload(policy=policy())
        with pytest.raises(pymysql.Error, match="end this one"):
            rows(other, "call plain()")
        with pytest.raises(pymysql.Error, match="READ ONLY"):
            rows(other, "rollback", "call plain()")
    assert database.run("select n from orders union all select n from t") == [(1,), (1,)]
