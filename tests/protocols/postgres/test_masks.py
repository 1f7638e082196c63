"""Masked answers stay valid for their types, in every driver and format."""

import csv
import io
from datetime import UTC, datetime

import psycopg
import pytest

from tests.harness.postgres import binary as program
from tests.harness.postgres_raw import SYNC, cells, extended, kinds, message, parse, query, strings
from tests.harness.samples import CPF, EMAIL, NAME
from tests.harness.sshd import PROMPT
from tests.protocols.postgres.databases import SAMPLES
from tests.protocols.postgres.programs import jdbc, psql, with_asyncpg

STARS = "***"
NOTE = f"cpf {'*' * len(CPF)}."
MASKED = [STARS if type in ("text", "varchar", "bpchar", "name", "json", "jsonb") else None for type in SAMPLES]
formats = pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])


@pytest.fixture
def ana(connect):
    return connect("ana", "shop")


@formats
def test_psycopg_decodes_every_type(ana, binary):
    assert list(ana.execute("select * from samples", binary=binary).fetchone()) == MASKED


def test_asyncpg_decodes_every_type(dsn_of):
    row = with_asyncpg(dsn_of("ana", "shop"), lambda connection: connection.fetchrow("select * from samples"))
    assert list(row) == ['"***"' if "json" in type else value for type, value in zip(SAMPLES, MASKED, strict=True)]


@pytest.mark.slow
def test_pgjdbc_decodes_every_type(dsn_of):
    row = "".join(
        '"***"|' if "json" in type else f"{value or 'null'}|" for type, value in zip(SAMPLES, MASKED, strict=True)
    )
    assert jdbc("samples", dsn_of("ana", "shop")) == [f"{row}\n{row}\n"]


@formats
@pytest.mark.parametrize(
    "columns", ["id, number, dst_number, seconds", "id, number as a, dst_number as id, seconds as number", "*"]
)
def test_masked_numbers_are_null_and_keep_their_type(ana, shop, binary, columns):
    cursor = ana.execute(f"select {columns} from calls", binary=binary)
    assert cursor.fetchall() == [(1, None, None, 42)]
    assert [column.type_code for column in cursor.description] == [23, 20, 20, 23]


@formats
def test_a_row_of_fields_json_and_free_text(ana, binary):
    seen = datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert ana.execute("select * from customers order by id", binary=binary).fetchall() == [
        (1, STARS, STARS, seen, {"mother": STARS, "plan": "gold"}, NOTE),
        (2, STARS, STARS, None, {"plan": "free"}, "nothing personal"),
    ]


@formats
def test_what_detectors_find_inside_other_values_still_decodes(ana, binary):
    values = "array[note, null], jsonb_build_object('n', note), json_build_array(note), row(id, note)"
    sql = f"select {values} from customers where id = 1"
    array, jsonb, json, record = ana.execute(sql, binary=binary).fetchone()
    assert (jsonb, json) == ({"n": NOTE}, [NOTE])
    assert (array, record) == ((None, None) if binary else ([NOTE, None], ("1", NOTE)))


@formats
def test_a_number_that_looks_personal_still_decodes(ana, binary):
    digits = int(CPF.replace(".", "").replace("-", ""))
    number, document = ana.execute(f"select {digits}::int8, '[{digits}]'::jsonb", binary=binary).fetchone()
    assert number in (digits, None) and len(document) == 1


@pytest.mark.parametrize("formats", [(1, 0, 1, 0), (0, 1, 0, 1)])
def test_each_column_is_masked_in_its_own_format(shop, raw, dsn_of, formats):
    def row(dsn, email, profile):
        sql = f"select id, {email}, seen, {profile} from customers where id = 1"
        return cells(dict(raw(dsn).ask(extended(sql, formats=formats) + SYNC))["D"])

    expected = row(shop.dsn(), "'***'", "to_jsonb('***'::text)")
    assert row(dsn_of("ana", "shop"), "email", "to_jsonb(name)") == expected


def test_a_cursor_and_a_suspended_portal(ana, dsn_of):
    with ana.transaction(), ana.cursor("walk", binary=True) as cursor:
        cursor.execute("select id, name from customers order by id")
        assert [cursor.fetchone(), cursor.fetchone()] == [(1, STARS), (2, STARS)]

    async def work(connection):
        async with connection.transaction():
            return [tuple(row) async for row in connection.cursor("select id, name from customers", prefetch=1)]

    assert with_asyncpg(dsn_of("ana", "shop"), work) == [(1, STARS), (2, STARS)]


def test_copy_out_in_binary_is_refused(dsn_of):
    _, out, err = psql(dsn_of("ana", "shop"), "copy customers to stdout (format binary)")
    assert out == "" and "use the text or csv format" in err


def test_copy_out_is_masked(ana):
    with ana.cursor().copy("copy customers (id, name, note) to stdout") as out:
        out.set_types(["int4", "text", "text"])
        assert list(out.rows()) == [(1, STARS, NOTE), (2, STARS, "nothing personal")]


def test_copy_out_as_csv_keeps_its_shape(dsn_of):
    select = "select E'a;\"b\\n' as odd, name, '' as empty, number from customers join calls using (id)"
    _, out, err = psql(
        dsn_of("ana", "shop"), f"copy ({select}) to stdout (format csv, header, delimiter ';', null 'nil')"
    )
    rows = list(csv.reader(io.StringIO(out), delimiter=";"))
    assert rows == [["odd", "name", "empty", "number"], ['a;"b\n', STARS, "", "nil"]], err


@pytest.mark.parametrize("way", ["sql", "protocol"])
def test_the_bastion_s_own_prepared_check_cannot_be_replaced(shop, raw, dsn_of, mark, way):
    shop.run(f"create view {mark} as select note from customers where id = 2", "app")
    client = raw(dsn_of("ana", "shop"))

    def rows(sql):
        return [cells(body) for kind, body in client.ask(query(sql)) if kind == "D"]

    assert rows(f"table {mark}") == [[b"nothing personal"]]
    ours = rows("select name, statement from pg_prepared_statements where name ~ '_[0-9]+$'")
    [(name, check)] = [(name.decode(), sql.decode()) for name, sql in ours if mark.encode() in sql]
    answer = ", ".join(f"($${a}$$, $${b}$$, $${c}$$, null)" for a, b, c, _ in shop.run(check, "app"))
    dropping = query(f"deallocate {name}") if way == "sql" else message("C", b"S" + strings(name)) + SYNC
    assert "E" not in kinds(client.ask(dropping) + client.ask(parse(f"values {answer}", name) + SYNC))
    shop.run(f"create or replace view {mark} as select name as note from customers where id = 2", "app")
    assert rows(f"table {mark}") == [[b"***"]]


def test_a_searchable_column_can_be_looked_up(ana):
    assert ana.execute("select id, name from customers where email = %s", (EMAIL,)).fetchall() == [(1, STARS)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege, match=r"^bastion: .*name"):
        ana.execute("select id from customers where name = %s", (NAME,))


def test_psql_s_own_table_in_an_ssh_terminal_keeps_its_layout(client_of, shop):
    sql = "select id, email, note, 'end' as last from customers order by id"
    table = psql(shop.dsn(), sql)[1].rstrip()
    for value in (EMAIL, "teobaldo@example.com", CPF):
        assert value in table
        table = table.replace(value, "*" * len(value))
    terminal = client_of("ana").terminal("ssh", "deploy+web-1@bastion", width=120)
    terminal.expect(PROMPT)
    terminal.type(f"{program('psql')} -X -n -P pager=off '{shop.dsn()}'\r")
    terminal.expect("=> ")
    terminal.type(f"{sql};\r")
    terminal.expect("(2 rows)")
    assert "\n".join(line.rstrip() for line in table.splitlines()) in terminal.screen()
