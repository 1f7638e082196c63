"""Masks in text and in binary, and what is kept of a masked session."""

import json

import pytest

from tests.harness.people import listed
from tests.protocols.mysql import raw
from tests.protocols.mysql.databases import CPF, EMAIL, NAME, SAMPLES
from tests.protocols.mysql.programs import failure, in_binary, in_text, prepared, rows
from tests.protocols.mysql.raw import Raw

pytestmark = pytest.mark.sample(2)


@pytest.fixture(params=[in_text, in_binary])
def fetch(request, way_of):
    return lambda sql: request.param(way_of("ana", "shop"), sql)


def test_fields_keys_and_free_text(fetch):
    [(number, name, email, profile, note)] = fetch("select * from customers where id = 1")
    assert (number, set(name), set(email), note) == (1, {"*"}, {"*"}, f"cpf {'*' * len(CPF)}.")
    assert json.loads(profile)["plan"] == "gold" and set(json.loads(profile)["mother"]) == {"*"}


@pytest.mark.parametrize("columns", ["*", "id, number, dst_number, seconds", "id, number as a, dst_number b, seconds"])
def test_a_masked_number_is_null(fetch, columns):
    assert fetch(f"select {columns} from calls") == [(1, None, None, 42)]


def test_every_type_still_decodes(fetch):
    [row] = fetch("select * from samples")
    assert len(row) == len(SAMPLES)
    for value in row:
        text = value.decode() if isinstance(value, bytes | bytearray) else "".join(value or "")
        assert not text.strip('*"'), row


def test_a_year_keeps_its_width_in_binary(way_of):
    """Connector/Python cannot read one."""
    with Raw.logged_in(way_of("ana", "shop")) as client:
        [(row, _)] = client.results(raw.execute(client.prepare("select * from years")))
    assert row == b"\0\4" + (2001).to_bytes(2, "little") + b"\5after"


def test_a_searchable_field_can_be_looked_up_and_no_other(connect):
    ana = connect("ana", "shop")
    assert rows(ana, "select id from customers where email = %s", (EMAIL,)) == [(1,)]
    assert failure(ana, "select id from customers where name like 'Z%'")[1].startswith("bastion: ")


def test_both_of_a_procedure_s_results_are_masked(way_of):
    with Raw.logged_in(way_of("caller", "shop")) as client:
        for command in (raw.QUERY + b"call both_ways()", raw.execute(client.prepare("call both_ways()"))):
            (name, _), (note, _), (ok,) = client.results(command)
            assert b"***" in name and b"***" in note and ok[:1] == b"\0"
            assert b"Zuleica" not in name and b"529" not in note
            assert client.results(raw.QUERY + b"select 7")[0][0] == b"\x017"


def test_a_cursor_s_rows_are_masked(way_of):
    with Raw.logged_in(way_of("ana", "shop")) as client:
        statement = client.prepare("select name, note from customers order by id")
        client.results(raw.execute(statement, cursor=True))
        first, second = (client.fetch(statement, 1)[0] for _ in range(2))
    assert b"cpf ***" in first and b"Zuleica" not in first
    assert b"nothing personal" in second and b"Teobaldo" not in second


def ended(bastion, mark):
    session = bastion.event("action", text=f"select 1 as {mark}")["session"]
    bastion.event("session.end", session=session)
    return session


def stored(bastion, *values):
    return [(path, value) for path, data in bastion.stored().items() for value in values if value.encode() in data]


def test_a_read_through_an_expression_is_found_by_subject(bastion, way_of, shop, mark):
    items = ["concat(name, ' ', note)", "group_concat(email)", "upper(email)", "json_object('id', id, 'n', name)"]
    with way_of("ana", "shop").connector() as connection:
        rows(connection, f"select 1 as {mark}")
        for number, item in enumerate(items):
            assert "***" in str(rows(connection, f"select {item} as {mark}{number} from customers where id < 2"))
        rows(connection, f"select upper(name) as {mark}4 from customers where id = 1")
        rows(connection, f"select md5(name) as {mark}5 from customers")
    ended(bastion, mark)

    def found(*words):
        texts = (read["text"] for read in listed(bastion.auditor, "audit", "subject", *words))
        return [int(text.partition(mark)[2][0]) for text in texts if mark in text]

    assert (found(CPF), found(EMAIL), found("1")) == ([0], [1, 2], [3, 4])
    assert found(EMAIL, "--unattributed") == [5]


def test_executions_are_logged_recorded_and_found_by_subject(bastion, way_of, shop, mark):
    sql = "select id, name, note from customers where id = ?"
    with way_of("ana", "shop").connector() as connection:
        rows(connection, f"select 1 as {mark}")
        prepared(connection, sql, (1,))
    session = ended(bastion, mark)
    action = bastion.event("action", session=session, text=sql)
    assert action["arguments"] == ["1"] and {"verb": "select", "object": f"{shop.name}.customers"} in action["pairs"]
    end = bastion.event("action.end", session=session, step=action["step"])
    assert (end["rows"], end["masked"]) == (1, {"name": 1, "cpf": 1})
    replay = bastion.audit("replay", session)
    assert sql in replay and "cpf ***" in replay
    for value in (CPF, "1"):
        assert [read for read in listed(bastion.auditor, "audit", "subject", value) if read["id"].startswith(session)]
    assert stored(bastion, NAME, CPF) == []


def test_neither_errors_nor_the_log_hold_a_masked_value(bastion, way_of, connect, mark):
    email, names, ana = f"{mark}@example.com", [f"Person {n}{mark}" for n in range(2)], connect("ana", "shop")
    rows(ana, f"select 1 as {mark}")
    for sql in (
        f"selec {email} from",
        f"select 1 1 '{email}'",
        f"insert into customers (id, email) values (3, '{EMAIL}')",
    ):
        code, text = failure(ana, sql)
        assert email not in text and EMAIL not in text
    assert code == 1062
    # The server names this column by its literal.
    assert rows(ana, f"select '{email}'") == [("*" * len(email),)]
    with way_of("ana", "shop").connector(autocommit=False) as connection:
        rows(connection, f"insert into customers (id, name) values (10, '{names[0]}')")
        prepared(connection, "insert into customers (id, name) values (?, ?)", (11, names[1]))
    ana.close()
    ended(bastion, mark)
    assert stored(bastion, email, EMAIL, *names) == []


def test_a_latin1_login_is_read_as_latin1(connect):
    sql = "select (select Ú from (select name Ê from customers limit 1) a) from (select 1 Ú) b"
    assert "not ASCII" in failure(connect("ana", "shop", charset="latin1"), sql.encode())[1]


def test_a_database_s_name_in_latin1_is_followed(server, shop, connect, mark):
    """The second name is what the server makes of the first one's UTF-8."""
    for name in (f"{mark}é", f"{mark}Ã©"):
        server.database(f"create view v as select name from {shop.name}.customers where id = 1", name=name)
    server.maintenance.run(f"alter view `{mark}é`.v as select 'x' name")
    connection = connect("ana", "shop", charset="latin1")
    connection.select_db(f"{mark}é".encode())
    assert rows(connection, "select name from v") == [("***",)]
    at_login = connect("ana", "shop", charset="latin1", database=f"{mark}é".encode())
    assert rows(at_login, "select name from v") == [("***",)]
