"""What the handler itself keeps from the server or from the client."""

import pymysql
import pytest

from tests.harness.people import decide, waiting
from tests.harness.samples import NAME
from tests.harness.waiting import DEADLINE, until
from tests.protocols.mysql import raw
from tests.protocols.mysql.programs import failure, rows
from tests.protocols.mysql.raw import Raw


def test_an_approval_does_not_cover_what_was_redefined_meanwhile(connect, ruled, dba, background, mark):
    ruled.run(f"create view {mark} as select 'one' as word")
    held = background(failure, connect("ana", "ruled"), f"insert into guarded select word from {mark}")
    waiting(dba, rule="guarded")
    ruled.run(f"alter view {mark} as select '{mark}' as word")
    decide(dba, rule="guarded")
    assert "redefined" in held.result(DEADLINE)[1]
    assert not ruled.run(f"select 1 from guarded where word = '{mark}'")


def test_rows_are_withheld_if_their_table_changed_after_it_was_read(connect, shop, background, mark):
    shop.run(f"create table {mark} (word text, email text); insert into {mark} values ('plain', 'hidden')")
    with shop.connect() as other:
        rows(other, f"lock tables {mark} write")
        asked = background(failure, connection := connect("ana", "shop"), f"select word from {mark}")
        until(lambda: shop.run(f"select 1 from information_schema.processlist where info = 'select word from {mark}'"))
        rows(other, f"alter table {mark} drop word, add word text as (email) virtual")
    assert "redefined" in asked.result(DEADLINE)[1]
    assert rows(connection, "select found_rows()") == [(0,)]


def test_a_character_set_that_can_hide_a_backslash_is_refused_at_login(way_of):
    way = way_of("ana", "shop")
    with pytest.raises(pymysql.Error, match="the character set must be one of"):
        way.connect(charset="gbk")


def test_what_could_never_run_is_not_even_prepared(way_of):
    with Raw.logged_in(way_of("ana", "shop")) as client:
        for sql in (b"select id from customers where name < 'K'", b"select load_file('/nothing')"):
            assert raw.error_in(client.ask(raw.PREPARE + sql))[0] == 1227


def test_an_error_that_quotes_a_masked_field_is_withheld(connect, shop):
    sql = "update customers set name = name, id = (select 2) where id = 1"
    with shop.connect() as direct:
        assert "Duplicate entry" in failure(direct, sql)[1]
    code, text = failure(connect("ana", "shop"), sql)
    assert code == 1062 and "withheld" in text and "Duplicate" not in text


def test_a_computed_column_s_description_does_not_tell_its_length(connect):
    with connect("ana", "shop").cursor() as cursor:
        lengths = set()
        for size in (3, len(NAME)):
            cursor.execute(f"select left(name, {size}) from customers")
            lengths.add(cursor.description[0][3])
    assert len(lengths) == 1


def test_an_update_does_not_tell_whether_it_guessed_a_masked_value(connect):
    connection = connect("ana", "shop")
    connection.begin()
    with connection.cursor() as cursor:
        counts = [cursor.execute("update customers set name = %s where id = 1", [name]) for name in (NAME, "Other")]
    connection.rollback()
    assert counts == [1, 1]
