"""Columns that are renamed behind a running bastion, on real servers."""

import json
import secrets
import sqlite3
from contextlib import ExitStack, closing
from functools import partial

import psycopg
import pymysql
import pytest

from tests.harness import mysql, postgres
from tests.harness.connector import Connector
from tests.harness.daemon import free_port
from tests.harness.waiting import until

SCHEMA = """
create table customers (id int, name varchar(40), city varchar(40), email varchar(40), doc json);
insert into customers values (1, 'Zilda', 'Olinda', 'z-at-home', '{"ssn": "S-77", "plan": "gold"}');
"""
FIELDS = {"customers.name": "name", "*.e*il": "email", "customers.doc.ssn": "id"}
SECRETS = ("Zilda", "z-at-home", "S-77")
ERRORS = (psycopg.Error, pymysql.Error)


def policy(fields=FIELDS):
    searchable = ["email"] if "email" in fields.values() else None
    return {
        "roles": {"auditor": ["security"]},
        "grant": [
            {
                "id": "all",
                "groups": ["engineering"],
                "targets": ["shop"],
                "logins": ["app"],
                "verbs": ["read", "admin"],
            },
            {"id": "reveal", "users": ["bruno"], "targets": ["shop"], "reveal": sorted(set(fields.values()))},
        ],
        "mask": [{"id": "people", "targets": ["shop"], "fields": fields, "searchable": searchable}],
        "subjects": {"fields": ["customers.id"]},
    }


class Shop:
    """A database behind a bastion of its own."""

    def __init__(self, server, start_bastion, stack, schema=SCHEMA, fields=FIELDS, **config):
        self.is_postgres = isinstance(server, postgres.Postgres)
        self.harness = postgres if self.is_postgres else mysql
        self.database, self.stack = server.database(schema), stack
        if not self.is_postgres:
            # A MySQL login lists all its databases, so a later test's fields would match this one's columns.
            stack.callback(server.maintenance.run, f"drop database if exists {self.database.name}")
        self.run = partial(self.database.run, login="app")
        config |= self.harness.listener() | {"targets": {"shop": self.database.target("app")}}
        self.bastion = start_bastion(config, policy(fields))
        self.bastion.auditor = self.bastion.user("rita")
        self.tokens = {}
        until(self.remembered, "the first listing")

    def remembered(self):
        with closing(sqlite3.connect(self.bastion.state / "bastion.db")) as db:
            return "".join(body for (body,) in db.execute("select body from catalogues"))

    def former_names(self):
        """On MySQL the listing also has other tests' databases, and their tables of the same names."""
        catalogue = json.loads(self.remembered())
        return [former for *_, former in catalogue["tables"] + catalogue["missing"] + catalogue["declared"] if former]

    def session(self, user="ana"):
        if user not in self.tokens:
            self.tokens[user] = postgres.token(self.bastion.user(user), "shop")
        way = self.harness.by_listener(self.bastion, "shop", self.tokens[user])
        connection = (
            psycopg.connect(way, autocommit=True, prepare_threshold=None) if self.is_postgres else way.connect()
        )
        cursor = self.stack.enter_context(closing(connection)).cursor()

        def ask(sql):
            cursor.execute(sql)
            return str(list(cursor.fetchall())) if cursor.description else None

        return ask

    def alerts(self, code):
        """All that have been raised so far, since `verify` seals the journals first."""
        self.bastion.run("audit", "verify")
        return self.bastion.events("alert", code=code)


def is_masked(rows):
    return "Olinda" in rows and "gold" in rows and not any(secret in rows for secret in SECRETS)


@pytest.fixture(params=["postgres", "mariadb", pytest.param("mysql84", marks=pytest.mark.heavy)])
def server(request, starts_server):
    return request.getfixturevalue(request.param)


@pytest.fixture
def open_shop(start_bastion):
    with ExitStack() as stack:
        yield lambda server, **options: Shop(server, start_bastion, stack, **options)


def rename(table, old, new):
    return f"alter table {table} rename column {old} to {new};"


def test_masks_follow_renames_until_the_policy_does(server, open_shop):
    shop = open_shop(server)
    ask = shop.session()
    for _ in range(6):
        assert is_masked(ask("select * from customers"))
    shop.run(rename("customers", "name", "holder"))
    assert is_masked(ask("select * from customers"))
    assert is_masked(shop.session()("select * from customers"))
    alert = shop.bastion.event("alert", code="renamed", target="shop")
    assert alert["fields"] == ['"customers.holder" = "name"']
    assert all(part in alert["reason"] for part in ("customers.name", "customers.holder", alert["fields"][0]))
    assert len(shop.alerts("renamed")) == 1

    shop.run(rename("customers", "email", "contact") + rename("customers", "doc", "extra"))
    shop.run(rename("customers", "id", "no") + "alter table customers rename to clients")
    shop.run("create view overview as select holder h, city c, contact k, extra x from clients")
    assert is_masked(ask("select * from overview"))
    assert is_masked(ask("select * from clients where contact = 'z-at-home'"))
    with pytest.raises(ERRORS, match="masked as"):
        ask("select 1 from clients where holder like 'Z%'")
    ask(rename("clients", "holder", "free"))
    assert is_masked(ask("select * from clients"))
    ask(rename("clients", "free", "holder"))
    ask("select no, holder from clients")
    until(lambda: "select no, holder" in shop.bastion.local("audit", "subject", "1", "--json"), "the read")
    assert shop.bastion.event("action", text="select no, holder from clients")["touches"] == ["name"]
    assert not any(secret in shop.remembered() for secret in SECRETS)

    done = shop.bastion.run("check", "--connect")
    assert done.returncode == 1
    assert '"clients.extra.ssn" = "id"' in done.stdout
    followed = {"clients.holder": "name", "clients.contact": "email", "clients.extra.ssn": "id"}
    shop.bastion.reload(policy=policy(followed) | {"subjects": {"fields": ["clients.no"]}})
    until(lambda: not shop.former_names(), "the former names to be forgotten")
    assert is_masked(ask("select * from clients"))
    assert shop.bastion.run("check", "--connect").returncode == 0


@pytest.mark.slow
def test_a_rename_while_the_bastion_is_down_and_a_restart(server, open_shop):
    shop = open_shop(server)
    shop.bastion.stop()
    shop.run(rename("customers", "name", "holder") + "alter table customers rename to clients")
    for _ in range(2):
        shop.bastion.restart()
        shop.bastion.auditor = None
        assert is_masked(shop.session()("select * from clients"))
    assert len(shop.alerts("renamed")) == 1
    assert "clients.doc.ssn" in shop.bastion.event("alert", code="unmatched-field")["reason"]


@pytest.mark.slow
def test_every_worker_follows_and_one_alerts(server, open_shop, background):
    shop = open_shop(server, workers=2)
    until(lambda: shop.bastion.log.count("ssh is listening") == 2, "the second worker")
    sessions = [shop.session() for _ in range(8)]
    assert all(is_masked(ask("select * from customers")) for ask in sessions)
    shop.run(rename("customers", "name", "holder"))
    assert all(is_masked(each.result()) for each in [background(ask, "select * from customers") for ask in sessions])
    shop.bastion.event("alert", code="renamed")
    assert len(shop.alerts("renamed")) == 1


@pytest.mark.slow
def test_swapped_names_uncover_nothing_and_a_dropped_column_masks_nothing(server, open_shop):
    shop = open_shop(server)
    ask = shop.session()
    shop.run(rename("customers", "name", "t") + rename("customers", "city", "name") + rename("customers", "t", "city"))
    assert ask("select name, city from customers") == "[('***', '***')]"
    shop.run("alter table customers drop column email")
    ask("select * from customers")
    shop.run("alter table customers add column note varchar(40) default 'plain'")
    assert ask("select note from customers") == "[('plain',)]"


@pytest.mark.slow
def test_a_table_that_is_replaced_by_an_altered_copy(server, open_shop):
    """This is what gh-ost, pt-online-schema-change and a dump and restore come to."""
    shop = open_shop(server)
    ask = shop.session()
    like = "(like customers)" if shop.is_postgres else "like customers"
    shop.run(f"create table _customers_gho {like};" + rename("_customers_gho", "name", "holder"))
    shop.run("insert into _customers_gho select * from customers")
    shop.run("alter table customers rename to _customers_del; alter table _customers_gho rename to customers")
    assert is_masked(ask("select * from customers"))
    assert is_masked(ask("select * from _customers_del"))
    shop.run("drop table _customers_del")
    assert is_masked(ask("select * from customers"))
    shop.run("create table restored as select * from customers; drop table customers")
    assert ask("select holder, city, email from restored") == "[('***', 'Olinda', '***')]"


@pytest.mark.slow
def test_schemas_partitions_and_a_rename_that_is_not_committed(postgres, open_shop):
    schema = """
    create schema hr;
    create table hr.pay (id int, who text, bank text) partition by range (id);
    create table hr.pay_1 partition of hr.pay default;
    insert into hr.pay values (1, 'Zilda', 'S-77');
    """
    shop = open_shop(postgres, schema=schema, fields={"hr.pay.who": "name", "pay_1.bank": "id"})
    ask, hidden = shop.session(), "[(1, '***', '***')]"
    for change, tables in (
        ("alter table hr.pay_1 rename to early", ["hr.pay", "hr.early"]),
        ("alter schema hr rename to people", ["people.early", "people.pay"]),
        (rename("people.pay", "who", "a") + rename("people.pay", "bank", "b"), ["people.pay", "people.early"]),
        ("alter table people.pay set schema public", ["people.early", "pay"]),
    ):
        shop.run(change)
        assert [ask(f"select * from {table}") for table in tables] == [hidden, hidden], change
    revealed, told = shop.session("bruno"), len(shop.alerts("renamed"))
    revealed("begin")
    revealed(rename("pay", "a", "c"))
    assert "Zilda" in revealed("select c from pay")
    revealed("rollback")
    assert shop.bastion.event("action", text="select c from pay")["touches"] == ["name"]
    assert len(shop.alerts("renamed")) == told


@pytest.mark.slow
def test_a_rename_is_followed_when_the_bastion_cannot_open_another_connection(postgres, open_shop):
    shop = open_shop(postgres)
    ask = shop.session()
    postgres.maintenance.run(f"alter database {shop.database.name} connection limit 1")
    shop.database.run(rename("customers", "name", "holder") + "alter table customers rename to clients")
    assert is_masked(ask("select * from clients"))
    assert "cannot be compared with its masks" in shop.bastion.log


@pytest.mark.slow
def test_a_field_that_matches_nothing_alerts_at_start_and_reload(server, open_shop):
    shop = open_shop(server, fields={"customers.nmae": "name", "*.diagnosis": "health"})
    alert = shop.bastion.event("alert", code="unmatched-field", target="shop")
    assert alert["fields"] == ["customers.nmae"]
    assert "did you mean 'customers.name'?" in alert["reason"]
    address = shop.bastion.config["targets"]["shop"]["address"]
    shop.bastion.reload({"targets": {"shop": {"address": f"127.0.0.1:{free_port()}"}}})
    until(lambda: "cannot be compared with its masks" in shop.bastion.log, "the listing to fail")
    assert len(shop.alerts("unmatched-field")) == 1
    shop.bastion.reload({"targets": {"shop": {"address": address}}})
    until(lambda: len(shop.alerts("unmatched-field")) == 2, "the second alert")


@pytest.mark.slow
def test_a_backup_has_the_former_names(mariadb, open_shop, start_bastion, tmp_path):
    shop = open_shop(mariadb)
    shop.run(rename("customers", "name", "holder"))
    assert is_masked(shop.session()("select * from customers"))
    shop.bastion.local("backup", tmp_path / "backup")
    config = mysql.listener() | {"targets": {"shop": shop.database.target("app")}}
    shop.bastion, shop.tokens = start_bastion(config, policy(), serve=False), {}
    shop.bastion.local("restore", tmp_path / "backup")
    shop.bastion.start()
    assert is_masked(shop.session()("select * from customers"))


@pytest.mark.slow
def test_former_names_move_to_a_shared_database_where_each_node_has_them(postgres, mariadb, open_shop, start_bastion):
    shop = open_shop(mariadb)
    shop.run(rename("customers", "name", "holder"))
    first = shop.bastion
    assert is_masked(shop.session()("select * from customers"))
    storage = {"storage": {"database": postgres.database().dsn(), "key": secrets.token_hex(32)}}
    first.stop()
    first.configure(storage)
    first.local("move")
    first.start()
    here = shop.session()
    config = storage | mysql.listener() | {"targets": {"shop": shop.database.target("app")}}
    shop.bastion = start_bastion(config, policy())
    there = shop.session()
    assert is_masked(there("select * from customers"))
    shop.run("rename table customers to clients")
    assert is_masked(here("select * from clients")) and is_masked(there("select * from clients"))
    until(lambda: len(shop.alerts("renamed")) == 2, "one alert for each rename")


@pytest.mark.slow
def test_a_database_behind_a_connector_is_checked_once_that_is_up(postgres, start_bastion, forks, tmp_path):
    database = postgres.database(SCHEMA)
    with closing(Connector(tmp_path / "office", "office", forks)) as connector:
        targets = {"shop": database.target("app", via="office")}
        config = {"targets": targets, "connectors": {"office": {"keys": [connector.public_key]}}}
        bastion = start_bastion(config, policy({"customers.nmae": "name"}))
        until(lambda: "cannot be compared with its masks" in bastion.log, "the listing to fail")
        connector.aim(bastion).start()
        assert bastion.event("alert", code="unmatched-field")["fields"] == ["customers.nmae"]


@pytest.mark.sample(2)
def test_scan_and_hints_know_that_a_renamed_column_is_masked(server, open_shop):
    shop = open_shop(server)
    shop.run("alter table customers rename column name to full_name")
    found = json.loads(shop.bastion.local("scan", "shop", "--json"))["fields"]
    # A server that has other tables of this name has it listed with its schema.
    field = f"{'public' if shop.is_postgres else shop.database.name}.customers.full_name"
    assert [each["masked_by"] for each in found if each["field"] in (field, "customers.full_name")] == ["rename"]
    hints = [line for line in shop.bastion.run("check", "--connect").stdout.splitlines() if line.startswith("hint")]
    assert field not in str(hints)
