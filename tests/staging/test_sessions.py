"""Who gets stand-ins, for which values, and what stops one from being stored."""

import json
from contextlib import closing

import pytest

from tests.harness.waiting import until
from tests.staging.support import CPFS, ERRORS, person, policy, rows

ONE = "select name, email, cpf, birth, salary, note from customers where id = 1"


def test_both_wire_formats_give_the_same_stand_ins(shop, bastion, client):
    way = shop.way(bastion, client, "listed")
    with closing(shop.connect(way) if shop.is_postgres else way.connector(database=shop.database.name)) as connection:
        # In binary, Connector/Python cannot read a YEAR, and reads a BIT otherwise than in text.
        # A `tsvector` has a stand-in only in text.
        numbers = set(range(25)) - {21} if shop.is_postgres else set(range(17)) - {15}
        columns = ", ".join(f"v_{number}" for number in numbers)
        for sql in ("select * from customers order by id", f"select {columns} from samples"):
            for text, binary in zip(rows(connection, sql), shop.in_binary(way, sql), strict=True):
                assert None not in binary
                for one, other in zip(text, binary, strict=True):
                    # In binary, the drivers leave MySQL's JSON and a database's own types as bytes.
                    if isinstance(other, bytes) and isinstance(one, str):
                        assert one.removeprefix("{").removesuffix(",NULL}").strip('"').encode() in other
                    elif isinstance(one, set):
                        assert one == set(filter(None, other.split(",")))
                    else:
                        assert other == (pytest.approx(one) if isinstance(one, float) else one)


def test_a_document_that_is_masked_whole_keeps_its_shape(connect):
    [[document]] = rows(connect("listed"), "select v_9 from samples")
    document = json.loads(document) if isinstance(document, str) else document
    assert list(map(type, document.pop("floors"))) == [int, float, bool, type(None)]
    assert len(document.pop("city")) == len("Recife") and list(document.values()) == [""] and "Odete" not in document


def test_a_notice_names_the_columns_and_the_recording_has_stars(shop, bastion, client):
    connection, notices = shop.connect(shop.way(bastion, client, "listed")), []
    if shop.is_postgres:
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    [(name, email, *_)] = rows(connection, f"{ONE} and 'noticed' is not null")
    notices += [] if shop.is_postgres else [row[2] for row in rows(connection, "show warnings")]
    assert notices == ["bastion: masked values are made up in the columns name, email, cpf, birth, salary, note"]
    connection.close()
    session = bastion.event("action", text=f"{ONE} and 'noticed' is not null")["session"]
    bastion.event("session.end", session=session)
    stored = bastion.audit("replay", session)
    assert "CPF ************** was checked" in stored and name not in stored and email not in stored


@pytest.mark.parametrize("target", ["listed", "detected"])
def test_a_value_that_the_user_chose_gets_no_stand_in(shop, connect, target):
    connection, email = connect(target), person(1)[2]
    document = f"""'{{"mother": "Odete Quaresma", "email": "{email}"}}'"""
    chosen = [
        f"select '{email}' as email",
        f"select {CPFS[5]} as cpf",
        f"select '{email}' union all select email from customers where id = 1",
        f"select note from customers where id = 0 union all select '{email}'",
        f"select concat(city, ' {email}') from customers where id = 1",
        f"select coalesce(c.profile, {document}) from orders o left join customers c on c.id = 0 where o.id = 1",
        f"with customers (email) as (select '{email}') select email from customers",
        "select upper(email) from customers where id = 1",
    ]
    if shop.is_postgres:
        rows(connection, f"set application_name = '{email}'")
        chosen += [f"select {document}::jsonb ->> 'email'", "select setting from pg_settings where name ~ '^applic'"]
    for sql in chosen:
        shown = str(rows(connection, sql))
        assert ".test" not in shown.lower() and ("*" in shown or "None" in shown), sql


@pytest.mark.parametrize("target", ["listed", "detected"])
def test_a_stored_value_has_its_stand_in_however_it_is_selected(connect, target):
    connection = connect(target)
    [[email]] = rows(connection, "select email from customers where id = 1")
    assert email.endswith(".test")
    for sql in (
        "select e from (select id, email as e from orders) o where id = 1",
        "select email from orders join customers using (email) where orders.id = 1",
        "select email from orders where id = 1 union select email from customers where id = 1",
    ):
        assert rows(connection, sql) == [(email,)], sql


def test_a_setting_cannot_choose_the_value_that_is_replaced(shop, connect):
    connection = connect("listed")
    if shop.is_postgres:
        rows(connection, "set extra_float_digits = 3")
        for sql in ("set extra_float_digits = -14", "select set_config('extra_float_digits', '-' || 5, false)"):
            with pytest.raises(ERRORS, match="extra_float_digits"):
                rows(connection, sql)
        return
    for zone, has_stand_in in (
        ("'-07:31'", False),
        ("'+00:00'", True),
        ("concat('+1', ':00')", False),
        ("default", True),
    ):
        rows(connection, f"set time_zone = {zone}")
        [(day, instant)] = rows(connection, "select v_5, v_10 from samples")
        assert day and (instant is not None) == has_stand_in, zone


def test_any_other_style_is_stronger(connect):
    [(name, email)] = rows(connect("mixed"), "select name, email from customers where id = 1")
    assert email.startswith("email_") and name.istitle()


def test_a_session_that_can_write_gets_stars(connect):
    assert rows(connect("listed", "app"), ONE)[0][:5] == ("***", "***", None, None, None)


@pytest.mark.parametrize("target", ["listed", "detected"])
def test_what_one_login_read_another_cannot_store(shop, connect, target):
    before, [read], writer = shop.database.run(ONE), rows(connect(target), ONE), connect(target, "app")
    values = dict(zip(("name", "email", "cpf", "birth", "salary", "note"), read, strict=True))
    values |= {"name": values["name"] + " Jr", "note": values["note"].replace("checked", "seen")}
    for column in values.keys() - ({"salary"} if target == "detected" else set()):
        with pytest.raises(ERRORS, match="a made-up value"):
            rows(writer, f"update customers set {column} = %s where id = 1", [values[column]])
    with pytest.raises(ERRORS, match="a made-up value"):
        rows(writer, "insert into orders values (99, %s, null)", [values["email"]])
    rows(writer, "update customers set name = %s, city = 'Recife' where id = 1", [before[0][0]])
    assert shop.database.run(ONE) == before


def test_a_column_whose_stand_ins_were_not_noted_cannot_be_written(connect):
    rows(connect("listed"), "select v_7 from samples")
    with pytest.raises(ERRORS, match=r"you were shown made-up values of .*samples.v_7"):
        rows(connect("mixed", "app"), "update samples set v_7 = %s", ["0"])


@pytest.mark.slow
def test_a_write_grant_that_begins_ends_the_stand_ins(bastion, connect):
    connection, wider = connect("listed"), policy()
    [(name, *_)] = rows(connection, ONE)
    wider["grant"][0]["verbs"] = ["read", "write"]
    bastion.reload(policy=wider)
    try:
        until(lambda: rows(connection, ONE)[0][0] == "***", "the grant to begin")
        with pytest.raises(ERRORS, match="a made-up value"):
            rows(connection, "update customers set name = %s where id = 1", [name])
    finally:
        bastion.reload(policy=policy())
