"""One database, reached through a target for each style and one with detectors alone."""

import contextlib
import json

import psycopg
import pymysql

from tests.harness import mysql, postgres

CPF = "529.982.247-25"
NOTE = f"CPF {CPF} was checked, and mail goes to zuleica@example.com"
PROFILE = {"mother": "Odete Quaresma", "income": 5200, "plan": "gold", "contact": f"ask for {CPF}"}
STYLES = ("redact", "partial", "token")
TARGETS = (*STYLES, "detect")
ERRORS = (psycopg.Error, pymysql.Error)
COLUMNS = "id, name, email, cpf, birth, salary, note, profile, city"
FIELDS = {
    "customers.name": "name",
    "customers.email": "email",
    "customers.cpf": "cpf",
    "customers.birth": "birth",
    "customers.salary": "salary",
    "customers.profile.mother": "name",
    "customers.profile.income": "salary",
    "patients.birth": "birth",
    # No test reads these through the bastion, so nothing is remembered of them.
    "unread.holder": "name",
    "unread.issued": "birth",
    # For the generated tables.
    "*.hidden_*": "hidden",
}
SPARE = [f"eng{number}" for number in range(400)]
USERS = {name: ["staff"] for name in SPARE} | {
    "rita": ["security"],
    "clerk": ["staff", "clerks"],
    "caller": ["callers"],
}
_SCHEMA = """
create table customers (id int primary key, name varchar(80), email varchar(80), cpf varchar(80), birth date,
    salary decimal(10, 2), note text, profile {json}, city varchar(80));
create table patients (id int primary key, birth date, ward varchar(80));
create table payers (id int primary key, cpf bigint, city varchar(80));
create table staging (id int, name varchar(80), birth date);
create table posts (id int primary key, body text, birth date);
create table unread (holder varchar(80), issued date);
create table ledger (id int primary key, cpf varchar(80), total int);
create view remarks as select id, email as contact, note as remark from customers;
"""
_ROWS = f"""
delete from customers; delete from patients; delete from payers; delete from staging; delete from posts;
delete from ledger;
insert into customers values
    (1, 'Zuleica Quaresma', 'zuleica@example.com', '{CPF}', '1984-02-29', 5200.5, '{NOTE}',
    '{json.dumps(PROFILE)}', 'Recife');
insert into patients values (1, '1984-02-29', 'east'), (2, '1990-01-02', 'west');
insert into payers values (1, 52998224725, 'Recife');
insert into ledger values {", ".join(f"({n}, '{CPF}', 0)" for n in range(1, 41))};
"""


def policy(revealed=()):
    on = {"groups": ["staff"], "targets": [*TARGETS, "ruled", "all"]}
    reveal = {"id": "see", "users": list(revealed), "targets": list(TARGETS), "reveal": sorted({*FIELDS.values()})}
    return {
        "roles": {"auditor": ["security"]},
        "grant": [
            {"id": "all", **on, "logins": ["app"], "verbs": ["read", "write", "admin", "upload", "opaque"]},
            # Routines' bodies are read only for a user who lacks `opaque`.
            {"id": "calls", **on, "groups": ["callers"], "logins": ["app"], "verbs": ["read", "write"]},
            *([reveal] if revealed else []),
        ],
        "mask": [
            *({"id": s, "targets": [s], "style": s, "detect": ["cpf", "email"], "fields": FIELDS} for s in STYLES),
            {"id": "all", "targets": ["all"], "detect": ["all"]},
            {"id": "detect", "targets": ["detect", "ruled"], "detect": ["cpf", "email"]},
        ],
        "rule": [
            {"id": "no-names", "groups": ["clerks"], "targets": ["redact"], "then": "deny"}
            | {"when": {"verbs": ["insert", "update"], "touches": ["name"]}},
            {"id": "bulk", "targets": ["ruled"], "when": {"returns": ["cpf"], "more_than": 10}, "then": "deny"},
        ],
    }


class Shop:
    """The database, and each user's way to it, whichever its server is."""

    def __init__(self, server):
        self.is_postgres = isinstance(server, postgres.Postgres)
        self.harness = postgres if self.is_postgres else mysql
        self.database = server.database(_SCHEMA.format(json="jsonb" if self.is_postgres else "json"))
        if not self.is_postgres:
            self.database.run("create procedure pay() begin update ledger set total = 1; select cpf from ledger; end")
        self._direct = self.database.connect(**({"prepare_threshold": None} if self.is_postgres else {}))

    def reset(self):
        self.database.run(_ROWS)

    def row(self, table="customers"):
        """The first, as the server itself has it."""
        with contextlib.closing(self.database.connect()) as connection:
            [row, *_] = rows_of(connection, f"select * from {table} order by id")
        return row

    def guarded_rows(self):
        """Every row of the tables that have masks, over one connection that all tests share."""
        tables = ("customers", "patients", "payers")
        return [run(self._direct, f"select * from {table} order by id").fetchall() for table in tables]

    def close(self):
        self._direct.close()

    def count(self, sql):
        return self.database.run(f"select count(*) from {sql}")[0][0]

    def way(self, bastion, client, target):
        return self.harness.by_listener(bastion, target, postgres.token(client, target))

    def connect(self, way, **options):
        if self.is_postgres:
            return psycopg.connect(way, **{"autocommit": True} | options)
        return way.connect(local_infile=True, **options)


def run(connection, sql, parameters=None):
    cursor = connection.cursor()
    cursor.execute(sql, parameters)
    return cursor


def rows_of(connection, sql, parameters=None):
    """Each as a dict, with its JSON read."""
    cursor = run(connection, sql, parameters)
    rows = [dict(zip((each[0] for each in cursor.description), row, strict=True)) for row in cursor.fetchall()]
    return [
        row | {"profile": json.loads(row["profile"])} if isinstance(row.get("profile"), str) else row for row in rows
    ]


def as_parameter(value):
    return json.dumps(value) if isinstance(value, dict | list) else value


def only(shop, both):
    """Statements in the dialect of the shop's server: the first for PostgreSQL, the second for the others."""
    return both[0] if shop.is_postgres else both[1]


def masked_cells(shop, connection):
    [row], real = rows_of(connection, "select * from customers"), shop.row()
    return {name: as_parameter(value) for name, value in row.items() if value != real[name]}
