"""Exports that are loaded again, by COPY FROM and LOAD DATA."""

import asyncio
import csv
import subprocess
from contextlib import closing, nullcontext

import asyncpg
import pymysql
import pytest

from tests.harness.postgres import binary
from tests.write_back.support import COLUMNS, ERRORS, as_parameter, rows_of, run

pytestmark = pytest.mark.sample(4)


@pytest.fixture
def load(shop, tmp_path):
    """Writes rows as CSV, and loads that file into a table."""

    def loading(connection, table, rows, columns=""):
        with (path := tmp_path / "rows.csv").open("w", newline="") as file:
            null = "" if shop.is_postgres else "NULL"
            csv.writer(file).writerows(
                [["a header"], *([null if v is None else as_parameter(v) for v in r] for r in rows)]
            )
        if shop.is_postgres:
            with connection.cursor().copy(f"copy {table} {columns} from stdin (format csv, header)") as copy:
                copy.write(path.read_bytes())
        else:
            format = r"fields terminated by ',' optionally enclosed by '\"' escaped by '' lines terminated by '\r\n'"
            run(connection, f"load data local infile '{path}' into table {table} {format} ignore 1 lines {columns}")

    return loading


def test_no_masked_cell_is_loaded(shop, connect, target, load, refused):
    connection = connect(target)
    [row], real = rows_of(connection, "select * from customers"), shop.row()
    for name in (name for name in row if row[name] != real[name]):
        with refused(name):
            load(connection, "customers", [[2, row[name]]], f"(id, {name})")
    with refused():
        load(connection, "customers", [(row | {"id": 2}).values()])
    honest = real | {"id": 2, "note": 'she said, "**no**"\nand left', "birth": None}
    load(connection, "customers", [honest.values(), (real | {"id": 3}).values()], f"({COLUMNS})")
    assert rows_of(shop.database.connect(), "select * from customers where id = 2") == [honest]


def test_a_mask_far_into_a_file_undoes_the_load(shop, bastion, connect, user, load, refused):
    rows = [[n, "Teobaldo " * 8] for n in range(2, 20_000)]
    with refused("customers.name"):
        load(connect("redact"), "customers", [*rows, [20_000, "***"]], "(id, name)")
    assert "customers.name holds a mask" in bastion.event("refusal", user=user)["reason"]
    bastion.event("action.end", user=user, outcome="failed")
    load(connect("redact"), "customers", rows, "(id, name)")
    assert shop.count("customers") == 19_999


def test_each_format_of_the_servers_own(shop, connect, way_of, refused, tmp_path):
    connection = connect("redact")
    rows = [tuple(row.values()) for row in rows_of(connection, "select id + 2, birth, ward from patients")]
    if not shop.is_postgres:
        (path := tmp_path / "rows").write_text("1\t\\N\teast\n")
        (xml := tmp_path / "rows.xml").write_text("<row id='1' name='***'/>\n")
        rows_of(connection, "select name from customers")
        for sql in (
            f"data local infile '{path}' replace into table patients",
            f"data local infile '{path}' replace into table patients (id, @b, ward) set birth = nullif(@b, '')",
            f"xml local infile '{xml}' replace into table customers",
        ):
            with refused(errors=pymysql.Error):
                run(connection, f"load {sql}")
        return

    async def by_asyncpg(records):
        opened = await asyncpg.connect(way_of("redact"))
        try:
            await opened.copy_records_to_table("patients", records=records)
        finally:
            await opened.close()

    with refused("patients.birth", asyncpg.PostgresError):
        asyncio.run(by_asyncpg(rows))
    asyncio.run(by_asyncpg([*rows, (9, shop.row("patients")["birth"], "north")]))
    assert shop.count("patients") == 5


@pytest.mark.parametrize("drops", [False, True])
def test_a_dump_is_not_restored_over_what_it_hid(shop, way_of, target, drops):
    way, before = way_of(target), shop.row()
    if shop.is_postgres:
        dump = [binary("pg_dump"), way, "--clean" if drops else "--data-only", "--table=payers", "--table=customers"]
        client = [binary("psql"), "-X", way, "--file=-"]
    else:
        vendor, name = shop.database.server.vendor, shop.database.name
        plain = [
            "--add-drop-table" if drops else "--no-create-info",
            "--no-tablespaces",
            "--skip-triggers",
            "--single-transaction",
        ]
        plain += ["--set-gtid-purged=OFF", "--column-statistics=0"] * (vendor == "mysql")
        dump, client = [*way.command(vendor, "mysqldump"), *plain, name, "customers"], [*way.command(vendor), name]
    script = subprocess.run(dump, capture_output=True, check=True).stdout
    script = script if drops else b"begin; delete from customers;\n" + script + b"commit;\n"
    done = subprocess.run(client, input=script, capture_output=True)
    assert b"Write only what you changed" in done.stderr
    assert shop.row() == before and shop.row("payers")["cpf"]
    with closing(shop.connect(way)) as connection:
        for sql in ("truncate table customers", "delete from customers"):
            with pytest.raises(ERRORS, match="first run `DELETE FROM customers WHERE true`"):
                run(connection, sql)
        run(connection, "DELETE FROM customers WHERE true")
        run(connection, "truncate table customers")


def test_a_table_that_was_read_whole_is_not_dropped_where_that_is_final(shop, connect):
    """As by pandas, before it writes a frame. PostgreSQL can undo a DROP, and pandas has it do so."""
    connection = connect("redact", autocommit=False)
    rows_of(connection, "select * from patients")
    with nullcontext() if shop.is_postgres else pytest.raises(ERRORS, match=r"your copy of .*patients holds masks"):
        run(connection, "drop table patients")
    connection.rollback()
    assert shop.count("patients") == 2


def test_a_view_or_a_temporary_table_is_dropped_after_a_read(shop, connect):
    connection = connect("redact")
    shop.database.run("create view wards as select * from patients", "app")
    for name in ("wards", "patients"):
        rows_of(connection, f"select * from {name}")
    run(connection, "drop view wards")
    if not shop.is_postgres:
        run(connection, "drop temporary table if exists patients")
    assert shop.count("patients") == 2


def test_the_session_goes_on_after_a_refused_load(shop, connect, load):
    connection = connect("redact")
    with pytest.raises(ERRORS, match="holds a mask"):
        load(connection, "customers", [[2, "Teo"], [3, "***"]], "(id, name)")
    assert rows_of(connection, "select count(*) as n from customers") == [{"n": 1}]
