"""`filter` from end to end: asking for it, using it in open sessions, losing it, and what the evidence says."""

from contextlib import ExitStack, closing

import psycopg
import pymysql
import pytest

from tests.harness import mysql as my
from tests.harness import postgres as pg
from tests.harness.console import rows_of
from tests.harness.people import listed
from tests.harness.samples import CPFS
from tests.harness.waiting import DEADLINE

SHOP = f"""
create table customers (id int primary key, name varchar(40), email varchar(40), cpf varchar(14), city varchar(20));
insert into customers values (1, 'Zuleica Vaz', 'zvaz@example.org', '{CPFS[0]}', 'Natal'),
    (2, 'Yolanda Luz', 'yluz@example.org', '{CPFS[1]}', 'Recife');
"""
ON = {"groups": ["engineering"], "targets": ["shop", "maria"]}
ASKED = {"on_request": {"approvers": ["dpo"]}}
POLICY = {
    "roles": {"auditor": ["security"], "admin": ["platform"]},
    "grant": [
        {"id": "data", **ON, "logins": ["app"], "verbs": ["read", "write"]},
        {"id": "by-email", **ON, "filter": ["email"], "purpose": "support"},
        {"id": "find", **ON, "filter": ["name", "email"], **ASKED},
        {"id": "glass", **ON, "filter": ["name", "cpf"], "on_request": {"approvers": ["dpo"], "emergency": True}},
        {"id": "a-look", **ON, "reveal": ["name"], **ASKED},
    ],
    "mask": [
        {"id": "plain", "targets": ON["targets"], "fields": {"customers.name": "name", "customers.cpf": "cpf"}},
        {"id": "partly", "targets": ON["targets"], "fields": {"customers.email": "email"}, "style": "partial"},
    ],
}
USERS = {f"eng{number}": ["engineering"] for number in range(20)} | {"rita": ["security"]}
BY_NAME = "select id, name from customers where name like %s"
DENIED = psycopg.errors.InsufficientPrivilege


@pytest.fixture(scope="module")
def shop(postgres):
    return postgres.database(SHOP)


@pytest.fixture(scope="module")
def bastion(bastions, people, shop, mariadb):
    targets = {"shop": shop.target(), "maria": mariadb.database(SHOP).target()}
    listeners = {"listen": pg.listener()["listen"] | my.listener()["listen"]}
    with bastions() as start:
        server = start(pg.listener() | listeners | people.config | {"targets": targets}, POLICY, users=USERS)
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="module")
def staff(bastion, people):
    with ExitStack() as stack:
        yield {name: stack.enter_context(closing(people.client(bastion, name))) for name in ("petra", "adam")}


@pytest.fixture(scope="module")
def spare():
    return iter(USERS)


def granted(client, staff, grant="find"):
    request = client.verb("request", grant, "--no-wait", "--reason", "a lost order").strip()
    staff["petra"].verb("approve", request, "--reason", "ok")
    return request


def test_it_begins_and_ends_in_an_open_session_and_the_evidence_says_so(bastion, client, connect, staff, user):
    connection = connect()
    with pytest.raises(DENIED, match=r"ask with `ssh bastion request find --reason TEXT`; in an emergency.* glass "):
        connection.execute(BY_NAME, ["Zuleica%"], prepare=True)
    request = granted(client, staff)
    assert "name, email. It stays masked, but they can infer" in staff["petra"].verb("requests", request)
    for _ in range(2):
        assert connection.execute(BY_NAME, ["Zuleica%"], prepare=True).fetchall() == [(1, "***")]
    assert connection.execute("select id from customers where email like 'yluz%'").fetchall() == [(2,)]
    connection.execute("select name from customers")
    staff["petra"].verb("revoke", request)
    with pytest.raises(DENIED, match="request find"):
        connection.execute(BY_NAME, ["Zuleica%"], prepare=True)

    steps = [event for event in bastion.events("action", user=user) if "customers" in event["text"]]
    said = [(event["decision"], event.get("filtered"), event["grants"], event.get("approver")) for event in steps]
    assert said == [
        ("deny", None, ["data"], None),
        *[("allow", ["name"], ["data", "find"], ["petra"])] * 2,
        ("allow", ["email"], ["data", "by-email"], None),
        ("allow", None, ["data"], None),
        ("deny", None, ["data"], None),
    ]
    assert steps[3]["purpose"] == ["support"]
    connection.close()
    bastion.event("session.end", session=steps[0]["session"])
    replayed = bastion.auditor.verb("replay", steps[0]["session"], "--text")
    assert replayed.count("-- Filtered by: name") == 2 and replayed.count("-- Filtered by: email") == 1
    assert replayed.count(f"Approved by petra: request {request} to filter by name (grant find)") == 2
    counted = rows_of(bastion.audit("audit", "report"), "Filtering by masked data")
    assert [row for row in counted if user in row] == [["email", user, "1"], ["name", user, "2"]]
    assert not [path for path, data in bastion.stored().items() if b"Zuleica" in data or b"yluz" in data]


def test_it_holds_for_statements_that_were_prepared_in_sql_and_for_cursors(client, connect, staff):
    connection, request = connect(), granted(client, staff)
    connection.execute("prepare found (text) as select id from customers where name like $1")
    connection.execute("declare held cursor with hold for select id from customers where name > 'A' order by id")
    assert connection.execute("execute found ('Y%')").fetchall() == [(2,)]
    assert connection.execute("fetch held").fetchall() == [(1,)]
    client.verb("revoke", request)
    for sql in ("execute found ('Y%')", "fetch held"):
        with pytest.raises(DENIED):
            connection.execute(sql)


def test_it_begins_and_ends_on_mysql(bastion, client, staff, user):
    way = my.by_listener(bastion, "maria", pg.token(client, "maria"))
    with closing(way.connect()) as plain, closing(way.connector()) as binary:
        with pytest.raises(pymysql.OperationalError, match=r"request find --reason TEXT.*request glass --reason TEXT`"):
            plain.cursor().execute(BY_NAME, ["Y%"])
        request, prepared = granted(client, staff), binary.cursor(prepared=True)
        prepared.execute(BY_NAME, ["Y%"])
        assert prepared.fetchall() == [(2, "***")]
        client.verb("revoke", request)
        with pytest.raises(Exception, match="request find"):
            prepared.execute(BY_NAME, ["Y%"])
    assert bastion.event("action", user=user, filtered=["name"])["approver"] == ["petra"]


def test_losing_it_ends_only_a_statement_that_needs_it(client, connect, shop, staff, user, background):
    request, lock = granted(client, staff), shop.connect()
    with closing(lock):
        lock.execute("select pg_advisory_lock(17)")
        other = background(connect().execute, "select name, pg_advisory_xact_lock(17) from customers")
        slow = f"select pg_sleep(600) as {user}_slow from customers where name like 'Y%'"
        needing = background(connect().execute, slow)
        pg.sleeping(shop, f"{user}_slow")
        client.verb("revoke", request)
        assert isinstance(needing.exception(DEADLINE), psycopg.errors.AdminShutdown)
    assert len(other.result(DEADLINE).fetchall()) == 2


def test_a_look_up_lists_a_search_for_its_person_and_counts_the_rest(bastion, client, connect, user):
    client.verb("request", "glass", "--reason", "an outage")
    connection = connect()
    connection.execute("select city from customers where cpf = %s", [CPFS[0]])
    connection.execute("select count(*) from customers where cpf like '5%'")
    connection.execute("select city from customers")

    def reads(*words):
        found = listed(bastion.auditor, "audit", "subject", CPFS[0], *words)
        return [(read["how"], read["shown"], read["filtered"]) for read in found if read["user"] == user]

    assert reads() == [("asked", "filtered", ["cpf"])]
    assert reads("--unattributed") == [("unattributed", "filtered", ["cpf"])]


def test_an_update_in_place_cannot_move_a_value_into_what_its_mask_shows(connect):
    connection = connect()
    with connection.transaction(force_rollback=True):
        tidied = connection.execute("update customers set email = upper(trim(email)) where id = 1 returning email")
        assert tidied.fetchall() == [("****@EXAMPLE.ORG",)]
    for value in ("'a@' || replace(email, '@', '.')", "reverse(email)", "lower(moved)"):
        with pytest.raises(DENIED):
            connection.execute(
                f"update customers set email = {value} from (select reverse(email) moved from customers) other"
            )


def test_commands_describe_it(client, staff, user):
    assert {(row["target"], *row["filter"]) for row in listed(client, "ls")} == {("maria", "email"), ("shop", "email")}
    assert {row["id"]: row["filter"] for row in listed(client, "request")}["find"] == ["name", "email"]
    explained = staff["adam"].verb("explain", user, "shop", "--group", "engineering")
    assert "filter    email" in explained and "askable   a-look,find,glass" in explained
