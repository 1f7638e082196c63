"""What is masked stays valid and says so, and a write whose result is denied is not committed."""

import json

import psycopg
import pytest

from tests.write_back.support import ERRORS, rows_of, run


def warnings_of(shop, connection, sql):
    if shop.is_postgres:
        notices = []
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        run(connection, sql).fetchall()
        return list(notices)
    count = run(connection, sql).warning_count
    said = [row["Message"] for row in rows_of(connection, "/* why */ show warnings limit 0, 5")] if count else []
    assert count == len(said)
    return said


def test_a_null_that_stands_in_is_announced_once(shop, connect):
    connection, says = connect("redact"), "bastion: masked values are shown as NULL in the "
    many = "select birth, avg(salary) over () as mean, city from customers, ledger a, ledger b"
    assert warnings_of(shop, connection, many) == [says + "columns birth, mean"]
    assert warnings_of(shop, connection, "select profile from customers") == [says + "column profile"]
    assert warnings_of(shop, connection, "select name, city from customers") == []
    assert warnings_of(shop, connect("detect"), "select * from payers") == [says + "column cpf"]
    shop.database.run("update customers set birth = null")
    assert warnings_of(shop, connection, "select birth from customers") == []


def test_json_stays_valid(shop, connect, target):
    shop.database.run("""update customers set profile = '{"cpf":52998224725,"mother":"Odete","plan":"gold"}'""")
    connection, build = connect(target), "json_build_object" if shop.is_postgres else "json_object"
    shown = rows_of(connection, "select profile from customers")[0]["profile"]
    assert shown["cpf"] is None and shown["plan"] == "gold" and (shown["mother"] == "Odete") == (target == "detect")
    built = f"select {build}('name', name, 'cpf', 52998224725) as profile from customers"
    if not shop.is_postgres:
        assert "529" not in str(rows_of(connection, built))
        return
    for query, expected in (("select profile from customers", shown), (built, None)):
        with connection.cursor().copy(f"copy ({query}) to stdout") as copy:
            [(text,)] = copy.rows()
        assert json.loads(text) == (expected or json.loads(text)) and "529" not in text


@pytest.fixture
def denied(shop):
    """A write with 40 rows for a result. MySQL has none but a procedure."""
    if shop.is_postgres:
        return "update ledger set total = 1 returning cpf"
    if shop.database.server.vendor == "mariadb":
        return "replace into ledger select id, cpf, 1 from ledger returning cpf"
    return "call pay()"


def test_a_write_whose_result_is_denied_is_not_committed(shop, bastion, connect, user, denied):
    connection = connect("ruled")
    with pytest.raises(ERRORS, match=r"refused by rule bulk.*(rolled back|nothing that it wrote is kept)"):
        run(connection, denied)
    assert bastion.event("action.end", user=user, withheld=True)["outcome"] == "failed"
    # The next statement commits by itself, and takes nothing along.
    run(connection, "delete from ledger where id = 40" + " returning cpf" * ("returning" in denied))
    assert (shop.count("ledger where total = 1"), shop.count("ledger")) == (0, 39)
    assert connection.info.transaction_status == 0 if shop.is_postgres else connection.get_autocommit()


def test_a_denied_result_leaves_a_transaction_as_an_error_would(shop, connect, denied):
    connection = connect("ruled")
    for sql in ("begin", "insert into posts (id) values (1)"):
        run(connection, sql)
    with pytest.raises(ERRORS, match="refused by rule bulk"):
        run(connection, denied)
    if shop.is_postgres:
        with pytest.raises(psycopg.errors.InFailedSqlTransaction):
            run(connection, "select 1")
    run(connection, "commit")
    assert (shop.count("ledger where total = 1"), shop.count("posts")) == (0, 0 if shop.is_postgres else 1)


@pytest.mark.parametrize("made", ["mariadb", pytest.param("mysql84", marks=pytest.mark.heavy)], indirect=True)
def test_on_mysql_a_routine_keeps_its_own_transaction_and_is_not_said_to_be_undone(shop, connect):
    connection = connect("ruled")
    for name, body in (("opens", "select 1"), ("commits", "commit; select cpf from ledger")):
        shop.database.run(
            f"create procedure {name}() begin start transaction; update ledger set total = 1; {body}; end"
        )
    run(connection, "call opens()").close()
    run(connection, "rollback")
    assert shop.count("ledger where total = 1") == 0
    run(connection, "prepare d from 'call pay()'")
    with pytest.raises(ERRORS, match="what it wrote was rolled back"):
        run(connection, "execute d")
    assert shop.count("ledger where total = 1") == 0 and rows_of(connection, "select @@autocommit as a") == [{"a": 1}]
    connection = connect("ruled")
    run(connection, "lock tables ledger write")
    with pytest.raises(ERRORS, match="what it wrote was rolled back"):
        run(connection, "call pay()")
    with pytest.raises(ERRORS, match="was not locked"):
        run(connection, "select * from posts")
    run(connection, "unlock tables")
    with pytest.raises(ERRORS, match="not all that it wrote could be undone"):
        run(connection, "call commits()")


def test_nothing_that_was_sent_with_the_write_commits_it(shop, connect, way_of, denied):
    if shop.is_postgres:
        connection = connect("ruled")
        for sql in (f"begin; {denied}; commit", "update ledger set total = 1; select cpf from ledger"):
            with pytest.raises(ERRORS, match="refused by rule bulk"):
                run(connection, sql)
            run(connection, "rollback")
        with pytest.raises(ERRORS, match="refused by rule bulk"), connection.pipeline():
            for sql in ("begin", denied, "commit"):
                connection.execute(sql, prepare=True)
        run(connection, "rollback")
        with pytest.raises(ERRORS, match="rule bulk"), connection.cursor().copy(f"copy ({denied}) to stdout") as copy:
            list(copy)
    else:
        with way_of("ruled").connector() as connection, pytest.raises(Exception, match="refused by rule bulk"):
            cursor = connection.cursor(prepared=True)
            cursor.execute(denied)
            cursor.fetchall()
    if denied.startswith("replace"):
        shop.database.run("create table lasting (cpf text) engine myisam")
        with pytest.raises(ERRORS, match="cannot be undone"):
            run(connect("ruled"), "insert into lasting select cpf from ledger returning cpf")
        assert shop.count("lasting") == 0
    assert shop.count("ledger where total = 1") == 0
