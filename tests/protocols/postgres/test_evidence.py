"""What is logged and recorded of a database session, and what never is."""

import json
import secrets

import psycopg
import pytest

from tests.harness.samples import CPF, EMAIL, NAME
from tests.harness.waiting import until


@pytest.fixture
def ana(connect, mark):
    connection = connect("ana", "shop")
    connection.execute(f"select 1 as {mark}")
    return connection


@pytest.fixture
def finish(bastion, ana, mark):
    """Ends the session, and returns its id once it is sealed."""

    def wait():
        ana.close()
        session = bastion.event("action", text=f"select 1 as {mark}")["session"]
        bastion.event("session.end", session=session)
        return session

    return wait


def stored(bastion, *values):
    return [(path, value) for path, data in bastion.stored().items() for value in values if value.encode() in data]


def test_each_execution_is_logged_with_its_arguments_and_outcome(bastion, ana, finish):
    ana.execute("delete from notes where id = -1")
    for number in (-2, -3):
        ana.execute("delete from notes where id = %b", (number,), prepare=True)
    ana.execute("select name from customers; select 2")
    with pytest.raises(psycopg.errors.DivisionByZero):
        ana.execute("select 1 / 0")
    events = bastion.events(session=finish())
    actions = [event for event in events if event["type"] == "action"][2:]
    ends = [next(e for e in events if e["type"] == "action.end" and e["step"] == action["step"]) for action in actions]
    assert [(action["text"], action.get("arguments") or []) for action in actions] == [
        ("delete from notes where id = -1", []),
        ("delete from notes where id = $1", ["-2"]),
        ("delete from notes where id = $1", ["-3"]),
        ("select name from customers", []),
        ("select 2", []),
        ("select 1 / 0", []),
    ]
    assert all({"verb": "delete", "object": "public.notes"} in action["pairs"] for action in actions[:3])
    assert [end.get("tag") or end["sqlstate"] for end in ends] == ["DELETE 0"] * 3 + ["SELECT 2", "SELECT 1", "22012"]
    assert (ends[3]["rows"], ends[3]["masked"]) == (2, {"name": 2})
    assert {action["policy"] for action in actions} == {bastion.event("policy")["policy"]}


def test_values_bound_for_masked_columns_are_not_stored(bastion, ana, finish, mark):
    names = [f"Person {secrets.token_hex(4)}" for _ in range(5)]
    with ana.transaction(force_rollback=True):
        ana.execute(f"insert into customers (id, name, note) values (10, '{names[0]}', 'kept {mark}')")
        ana.execute("insert into customers (id, name) values (%s, %t)", (11, names[1]))
        ana.execute("update customers set name = %b where id = 11", (names[2],))
        with ana.cursor().copy("copy customers (id, name) from stdin") as into:
            into.write_row((12, names[3]))
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        ana.execute(f"select id from customers where name = '{names[4]}'")
    session = finish()
    assert stored(bastion, *names) == []
    assert f"kept {mark}" in json.dumps(bastion.events("action", session=session))


def test_errors_tell_neither_the_user_nor_the_log_a_masked_value(bastion, shop, ana, finish, mark):
    email = f"{mark}@example.com"
    shop.run(f"insert into notes values ({secrets.randbelow(10**9)}, '{email}')")
    for sql in (
        f"selec {email} from",
        f"select 'a' '{email}'",
        f"select '{email}'::int",
        f"insert into notes values (-1, '{email}')",
        f"insert into customers (id, email) values (3, '{EMAIL}')",
    ):
        with pytest.raises(psycopg.Error) as caught:
            ana.execute(sql)
        told = " ".join(str(getattr(caught.value.diag, f"message_{part}")) for part in ("primary", "detail", "hint"))
        assert email not in told and EMAIL not in told
    assert caught.value.sqlstate == "23505"
    finish()
    assert stored(bastion, email, EMAIL) == []


def test_replay_shows_statements_and_masked_tables(bastion, ana, finish, mark):
    ana.execute("select id, name, seen, note from customers where id = %s", (1,), binary=True)
    with pytest.raises(psycopg.errors.UndefinedColumn):
        ana.execute("select nothing from customers")
    session = finish()
    text = bastion.audit("replay", session)
    lines = text.splitlines()
    assert "select id, name, seen, note from customers where id = $1" in text and "select nothing" in text
    [head] = [
        line for line in lines if line.replace("|", " ").replace("│", " ").split() == ["id", "name", "seen", "note"]
    ]
    [row] = [line for line in lines if "2020-01-02" in line]
    assert row.index("***") == head.index("name") and row.index("cpf ***") == head.index("note")
    assert stored(bastion, NAME, CPF) == []
    until(lambda: [found["id"] for found in bastion.sessions("--search", mark)] == [session], "the search to find it")
