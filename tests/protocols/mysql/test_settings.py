"""What clients send by themselves: settings, character sets and SHOW."""

from pathlib import Path

import pymysql
import pytest

from tests.harness.samples import NAME
from tests.protocols.mysql.programs import failure, prepared, rows, run

# Each variable that a session can set on the tested servers. Add a new one only after deciding whether it changes
# parsing or the form of results, or could tell of a masked value: `analysis/settings.py` passes what it does not name.
CLASSIFIED = set(Path(__file__).with_name("session_variables.txt").read_text().split())
UNREADABLE = {"character_set_filesystem", "pseudo_thread_id", "pseudo_slave_mode", "pseudo_replica_mode"}
UNREADABLE |= {"resultset_metadata", "default_storage_engine", "default_tmp_storage_engine", "storage_engine"}
UNREADABLE |= {"enforce_storage_engine"}
TELLING = {"max_sort_length", "max_join_size", "innodb_ft_user_stopword_table", "optimizer_trace"}
NOT_FOR_A_SESSION = (1229, 1238, 1621)

OPENINGS = """
SET NAMES utf8mb3
SET NAMES binary
SET NAMES DEFAULT
SET CHARACTER SET utf8
SET character_set_results = NULL
SET NAMES 'utf8mb4' COLLATE 'utf8mb4_unicode_ci'
SET SQL_BIG_SELECTS=1
SET SQL_SAFE_UPDATES=1, SQL_SELECT_LIMIT=DEFAULT, MAX_JOIN_SIZE=DEFAULT
SET default_storage_engine=INNODB
SET optimizer_trace = 'enabled=off'
SET sql_mode = DEFAULT
SET sql_mode = REPLACE(@@sql_mode, 'ANSI', '')
SET SESSION sql_mode = (SELECT REPLACE(@@GLOBAL.sql_mode, 'ONLY_FULL_GROUP_BY', ''))
SET NAMES utf8mb4, @@SESSION.sql_mode = CONCAT(CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), ',NO_AUTO_VALUE_ON_ZERO')
/*!40101 SET @OLD=@@SQL_MODE, SQL_MODE='NO_AUTO_VALUE_ON_ZERO', @CLIENT=@@character_set_client */
/*!40101 SET SQL_MODE=IFNULL(@OLD, ''), character_set_client = @CLIENT */
SHOW GLOBAL STATUS
SHOW STATUS WHERE Variable_name IN ('Uptime', 'Bytes_sent')
SHOW GRANTS FOR CURRENT_USER()
SHOW OPEN TABLES
""".strip().splitlines()
STATE = "select @@sql_mode, @@character_set_client, @@character_set_results, @@character_set_connection"


def is_refused(connection, sql):
    try:
        rows(connection, sql)
    except pymysql.Error as error:
        return error.args[1].startswith("bastion: ")
    return False


@pytest.mark.slow
def test_every_session_variable_is_classified(plain, connect):
    names = set()
    with plain.connect() as direct:
        for name, _ in rows(direct, "show session variables"):
            try:
                rows(direct, f"set session {name} = @@session.{name}")
            except pymysql.Error as error:
                if error.args[0] in NOT_FOR_A_SESSION:
                    continue
            names.add(name)
    assert names - CLASSIFIED == set()
    for user, target, expected in (("limited", "plain", UNREADABLE), ("ana", "shop", UNREADABLE | TELLING)):
        connection = connect(user, target)
        assert {name for name in names if is_refused(connection, f"set {name} = @@{name}")} == expected & names


@pytest.mark.parametrize(("user", "target"), [("limited", "plain"), ("ana", "shop")])
def test_what_clients_open_with_passes(connect, plain, user, target):
    connection = connect(user, target)
    with plain.connect() as direct:
        for sql in OPENINGS:
            rows(direct, sql), rows(connection, sql)
            assert rows(connection, STATE) == rows(direct, STATE), sql


def test_a_computed_mode_is_followed(way_of, connect):
    connection = connect("ana", "shop")
    rows(connection, "set sql_select_limit = 0, sql_mode = concat('ansi', '_quotes')")
    assert rows(connection, 'select "name" from customers limit 1') == [("***",)]
    rows(connection, "set sql_mode = default")
    assert rows(connection, 'select "name" from customers limit 1') == [("name",)]
    with way_of("ana", "shop").connector() as binary:
        prepared(binary, "set sql_mode = ?", ["ANSI_QUOTES"])
        assert prepared(binary, 'select "name" from customers limit 1') == [("***",)]


def test_a_computed_setting_that_cannot_be_followed_is_put_back(connect, server):
    connection = connect("ana", "shop")
    rows(connection, "set sql_mode = '', character_set_results = null, @wide = 'gbk'")
    before = rows(connection, STATE)
    changes = ["character_set_client = @wide", "character_set_results = concat('utf', '16')"]
    for change in changes + ["sql_mode = concat('ORA', 'CLE')"] * (server.vendor == "mariadb"):
        assert "stayed as before" in failure(connection, f"set {change}")[1]
        assert rows(connection, STATE) == before
    assert failure(connection, "set sql_mode = 'NO_SUCH_MODE'")[0] == 1231
    assert rows(connection, "select name from customers where id = 1") == [("***",)]


def test_binary_is_a_character_set_at_login(way_of):
    options = ("--default-character-set=binary", "-Ne", "select name, @@character_set_client from customers limit 1")
    assert run(way_of("ana", "shop"), "mariadb", "mysql", *options) == (0, b"***\tbinary\n", b"")


def test_settings_that_test_values_are_refused_only_under_masks(connect):
    for sql in ("set max_join_size = 1000000", "set max_sort_length = 2048", "show profiles"):
        assert not is_refused(connect("limited", "plain"), sql)
        assert is_refused(connect("ana", "shop"), sql)


def test_safe_updates_need_no_limit_on_joins_only_where_values_are_searchable(way_of):
    def status(target, *options):
        return run(way_of("ana", target), "mariadb", "mysql", "--safe-updates", *options, "-e", "select 1")[0]

    assert (status("ruled"), status("shop"), status("shop", f"--max-join-size={2**64 - 1}")) == (0, 1, 0)


def test_counters_that_tell_of_values_are_starred(connect, way_of):
    assert dict(rows(connect("limited", "plain"), "show status"))["Bytes_sent"].isdigit()
    with way_of("ana", "shop").connector() as binary:
        for status in (dict(rows(connect("ana", "shop"), "show status")), dict(prepared(binary, "show global status"))):
            assert status["Bytes_sent"] == status["Handler_read_next"] == status["Sort_rows"] == "***"
            assert all(status[name].isdigit() for name in ("Uptime", "Queries", "Threads_connected", "Open_tables"))
    assert is_refused(connect("ana", "shop"), "show status where Variable_name = 'Bytes_sent' and `VALUE` > 900")
    with pytest.raises(pymysql.Error, match=r"has counters .* Use SHOW GLOBAL STATUS"):
        rows(connect("ana", "shop"), "select * from information_schema.GLOBAL_STATUS")


def test_grants_are_shown_without_the_login_s_hash(connect, plain):
    [(stored,)] = plain.run("select hex(authentication_string) from mysql.user where user = 'app'")
    direct = plain.run("show grants", "app")
    for user, target in (("limited", "plain"), ("ana", "shop")):
        shown = rows(connect(user, target), "show grants")
        assert shown[1:] == direct[1:] and shown[0][0].startswith("GRANT USAGE")
        assert bytes.fromhex(stored) not in shown[0][0].encode()


def test_a_driver_s_limit_on_one_statement_is_followed(connect, server):
    connection, limited = connect("ana", "shop"), "set statement max_statement_time = 5 for "
    assert is_refused(connection, f"{limited}select 1 from customers where name = '{NAME}'")
    assert is_refused(connection, f"{limited}set sql_mode = 'ANSI'")
    assert is_refused(connection, "set statement max_sort_length = 8 for select id from customers order by name")
    if server.vendor == "mariadb":
        assert rows(connection, f"{limited}select id, name from customers where id = 1") == [(1, "***")]
