"""Each way in which a plain driver can write a value back, and the honest writes that look like them."""

import asyncio
import datetime
import json
import re

import asyncpg
import pytest

from tests.write_back.support import (
    COLUMNS,
    ERRORS,
    NOTE,
    STYLES,
    as_parameter,
    masked_cells,
    only,
    policy,
    rows_of,
    run,
)

pytestmark = pytest.mark.sample(4)

PLACES = ", ".join(["%s"] * 9)


def test_no_statement_puts_a_masked_cell_back(shop, connect, target, refused):
    cells, writer = masked_cells(shop, connect(target)), connect(target)
    assert {"email", "cpf", "note", "profile"} <= cells.keys()
    upserts = (
        [
            "insert into customers (id, {0}) values (1, %s) on conflict (id) do update set {0} = excluded.{0}",
            "insert into customers (id) values (1) on conflict (id) do update set {0} = %s",
            "merge into customers c using (select 1 as id) s on c.id = s.id when matched then update set {0} = %s",
            "with changed as (update customers set ({0}, city) = (%s, 'Olinda') returning id) select * from changed",
        ],
        [
            "insert into customers (id, {0}) values (1, %s) on duplicate key update {0} = values({0})",
            "insert into customers set id = 1 on duplicate key update {0} = %s",
            "replace into customers (id, {0}) values (1, %s)",
            "update customers c join (select 1 as id, %s as given) s using (id) set c.{0} = s.given",
        ],
    )
    for name, value in cells.items():
        for sql in ("update customers set {0} = %s where id = 1", *only(shop, upserts)):
            with refused(name):
                run(writer, sql.format(name), [value])


def test_parameters_are_checked_in_binary_too(shop, connect, way_of, target, refused):
    cells = masked_cells(shop, connect(target))

    async def by_asyncpg(sql, value):
        connection = await asyncpg.connect(way_of(target))
        try:
            await connection.execute(sql, value)
        finally:
            await connection.close()

    for name, value in cells.items():
        if shop.is_postgres:
            kind = {"birth": "date", "salary": "numeric", "profile": "jsonb"}.get(name, "text")
            with refused(name, asyncpg.PostgresError):
                asyncio.run(by_asyncpg(f"update customers set {name} = $1", value))
            with refused(name, asyncpg.PostgresError):
                asyncio.run(by_asyncpg(f"update customers set {name} = v from unnest($1::{kind}[]) v", [value]))
        else:
            with way_of(target).connector() as connection, refused(name, Exception):
                connection.cursor(prepared=True).execute(f"update customers set {name} = ?", [value])


def test_a_mask_is_known_after_the_text_around_it_was_edited(shop, connect, target, refused):
    connection = connect(target)
    cells = masked_cells(shop, connection)
    between = re.fullmatch(r"CPF (\S+) was checked.*", cells["note"])[1]
    edits = [("note", f"Document: {between}; phoned"), ("note", cells["note"].upper())]
    edits += [("name", f"{cells['name']} Jr"), ("name", f"Dr {cells['name']}")] if "name" in cells else []
    edits += [("email", cells["email"].replace("example.com", "example.org"))]
    for name, value in edits:
        with refused(name):
            run(connection, f"update customers set {name} = %s", [value])


def test_a_mask_is_known_under_another_name_and_with_no_name(shop, connect, target, refused):
    connection = connect(target)
    [shown] = rows_of(connection, "select contact as a, remark as b from remarks")
    for sql, value in (("update customers set email = %s", shown["a"]), ("update customers set note = %s", shown["b"])):
        with refused():
            run(connection, sql, [value])
    with refused():
        run(connection, f"insert into customers values ({PLACES})", [2, "Teo", shown["a"], *[None] * 6])


def test_a_mask_that_someone_else_was_shown_is_refused_too(shop, bastion, connect, target, refused):
    cells = masked_cells(shop, connect(target, next(bastion.spare)))
    for name in ("cpf", "note", "profile"):
        with refused(name):
            run(connect(target), f"update customers set {name} = %s", [cells[name]])


def test_values_that_pass_through_the_session_are_followed(shop, connect, refused):
    connection = connect("redact")
    cells = masked_cells(shop, connection)
    scripts = (
        [
            ["prepare s as update customers set name = $1", "execute s('***')"],
            ["prepare t as update customers set birth = $1", "execute t(null)"],
            ["explain analyze update customers set birth = null::date"],
            [r"update customers set name = E'line\n***'"],
            ["update customers set name = $$***$$"],
            [f"update customers set note = r.note from json_to_record('{json.dumps(cells)}') r(note text)"],
        ],
        [
            ["set @name = '***'", "update customers set name = @name"],
            ["set @birth = null", "update customers set birth = @birth"],
            ["update customers set name = x'2a2a2a'"],
            ["update customers set name = '*' '**'"],
            ["update ignore customers set birth = ''"],
        ],
    )
    for script in only(shop, scripts):
        with refused():
            for sql in script:
                run(connection, sql)


def test_a_routine_is_not_handed_a_mask(shop, connect, refused):
    connection = connect("detect")
    note = masked_cells(shop, connection)["note"]
    scripts = ([f"do $$ begin update customers set note = '{note}'; end $$", f"select save('{note}')"], [])
    for sql in (f"call save('{note}')", *only(shop, scripts)):
        with refused():
            run(connection, sql)


def test_honest_writes_pass(shop, connect, target):
    connection = connect(target)
    masked_cells(shop, connection)
    stars = ["**VIP** 5* client", "*** URGENT ***", "***bold*** and 2 * 3", "rated *****", "/* x */", "a@b.*", "* * *"]
    for text in (*stars, "-- " + "*" * 40):
        run(connection, "update customers set name = %s, note = %s, city = %s", [text] * 3)
        assert [shop.row()[name] for name in ("name", "note", "city")] == [text] * 3
    run(connection, "insert into posts values (1, '***', null), (2, 'card ************1234', null)")
    run(connection, "update posts set birth = null")
    run(connection, f"insert into customers values ({PLACES})", [2, "Teo", "t@example.com", *[None] * 6])
    run(connection, "update customers set email = null, birth = '2001-02-03', salary = 7, note = %s", [NOTE])
    run(connection, "update customers set name = coalesce(%s, name), birth = coalesce(%s, birth)", [None, None])
    run(
        connection,
        "update patients set birth = nullif(replace('2001-02-03', ' ', ''), '')" + only(shop, ("::date", "")),
    )
    if shop.is_postgres:
        rows = """json_populate_recordset(null::patients, '[{"birth": null, "ward": "north"}]')"""
        run(connection, f"update patients set ward = v.ward from {rows} v")
    row = shop.row()
    assert (row["email"], row["birth"], row["salary"], row["note"]) == (None, datetime.date(2001, 2, 3), 7, NOTE)
    assert row["name"] == text and shop.count("posts") == 2 and shop.count("customers") == 2


@pytest.mark.parametrize(("target", "table", "column"), [("redact", "patients", "birth"), ("detect", "payers", "cpf")])
def test_the_refusal_of_a_null_spells_an_erasure_that_works(shop, connect, refused, target, table, column):
    connection = connect(target)
    assert rows_of(connection, f"select p.{column} as shown from {table} p")[0]["shown"] is None
    with refused(f"{table}.{column} would become NULL"):
        run(connection, f"update {table} set {column} = null")
    with pytest.raises(ERRORS) as caught:
        run(connection, f"update {table} set {column} = %s", [None])
    [spelling] = re.findall(r"on purpose, write `(.*?)`", str(caught.value))
    joined = only(shop, (f"{table} set {spelling} from {table} b", f"{table}, {table} b set {table}.{spelling}"))
    run(connection, f"update {joined} where {table}.id = 1")
    assert shop.row(table)[column] is None


def test_a_row_that_is_deleted_and_put_back_loses_nothing_unseen(shop, connect, refused):
    rows, insert = rows_of(connect("redact"), "select * from patients"), "insert into patients values (%s, %s, %s)"
    for removal in ("delete from patients where id = 1", "delete from patients where id < 2"):
        connection = connect("redact", autocommit=False)
        run(connection, removal)
        if "=" in removal:
            run(connection, insert, [3, None, "a new patient"])
        with refused("DEFAULT"):
            run(connection, insert, list(rows[0].values()))
        connection.rollback()
    run(connect("redact"), "insert into patients values (4, default, 'north')")
    run(connect("redact"), "insert into patients (id, birth) values (5, null)")


def test_a_null_is_known_in_a_row_that_names_no_columns(shop, connect, refused):
    connection = connect("detect", autocommit=False)
    [row] = rows_of(connection, "select * from payers")
    run(connection, "insert into payers values (2, null, 'Natal')")
    run(connection, "delete from payers where id = 1")
    with refused("would become NULL"):
        run(connection, "insert into payers values (%s, %s, %s)", list(row.values()))


def test_nothing_masked_comes_back_by_way_of_another_table(shop, connect, refused):
    connection = connect("redact")
    [row] = rows_of(connection, "select id, name, birth from customers")
    with refused("staging.name"):
        run(connection, "insert into staging (id, name) values (1, %s)", [row["name"]])
    copies = (
        "update customers c set birth = s.birth from staging s where s.id = c.id",
        "update customers c join staging s using (id) set c.birth = s.birth",
    )
    run(connection, "insert into staging (id, birth) values (1, '2001-02-03')")
    run(connection, only(shop, copies))
    run(connection, "insert into staging (id, birth) values (1, %s)", [row["birth"]])
    with refused("customers.birth"):
        run(connection, only(shop, copies))


def test_nor_by_way_of_a_temporary_table_whatever_it_calls_the_column(shop, connect, refused):
    connection = connect("redact", autocommit=False)
    rows_of(connection, "select * from patients")
    run(connection, "create temporary table made as select 1 as id, cast(null as date) as born")
    run(connection, "create temporary table filled (id int, born date, ward text)")
    run(connection, "insert into filled values (1, null, 'east')")
    connection.commit()
    put_back = "with gone as (delete from patients returning id) insert into patients select id, null, 'x' from gone"
    for script in (
        ["update patients set birth = (select born from made)"],
        ["delete from patients where id = 1", "insert into patients select * from filled"],
        [only(shop, (put_back, "replace into patients select * from filled"))],
    ):
        with refused("patients.birth"):
            for sql in script:
                run(connection, sql)
        # As pandas does.
        connection.commit()
        assert shop.count("patients where birth is not null") == 2


def test_with_reveal_a_fresh_read_saves_and_a_stale_one_does_not(shop, bastion, connect, user, refused):
    stale = masked_cells(shop, connect("redact"))
    bastion.reload(policy=policy([user]))
    connection = connect("redact")
    for name in ("name", "birth", "note"):
        with refused(name):
            run(connection, f"update customers set {name} = %s", [stale[name]])
    shop.database.run("update customers set birth = null")
    rows_of(connection, "select * from patients")
    [row] = rows_of(connection, "select * from customers")
    saved = row | {"city": "Olinda"}
    assignments = ", ".join(f"{name} = %s" for name in COLUMNS.split(", "))
    run(connection, f"update customers set {assignments}", list(map(as_parameter, saved.values())))
    assert shop.row() == saved


@pytest.mark.parametrize("target", STYLES)
def test_a_masked_field_needs_no_memory_of_the_read(shop, bastion, connect, user, target, refused):
    """As when a dump is loaded months later."""
    value = {"redact": "***", "partial": "***********ilva", "token": "name_abcdefghijk23456"}[target]
    with refused("customers.name"):
        run(connect(target), "update customers set name = %s", [value])
    event = bastion.event("action", user=user, decision="deny")
    assert "customers.name holds a mask" in event["reason"] and event["touches"] == ["name"]


def test_a_token_and_a_null_are_refused_in_a_field_that_nobody_has_read(bastion, connect, refused):
    [shown] = rows_of(connect("token"), "select name from customers")
    writer = connect("redact", next(bastion.spare))
    for column, value in (("holder", shown["name"]), ("issued", None)):
        with refused(column):
            run(writer, f"update unread set {column} = %s", [value])
