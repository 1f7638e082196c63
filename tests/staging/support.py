"""A shop with constraints on its personal columns, and the programs that copy it."""

import json
import subprocess
from contextlib import closing

import psycopg
import pymysql
from stdnum.br import cpf

from tests.harness import mysql, postgres

ERRORS = (psycopg.Error, pymysql.Error)
TARGETS = ("listed", "detected", "mixed")
USERS = {f"eng{number}": ["staff"] for number in range(40)}
COUNT = 40
CPFS = [next(each for n in range(100) if cpf.is_valid(each := f"{7654321 * row:09}{n:02}")) for row in range(1, 41)]
FIELDS = {
    "customers.name": "name",
    "*.email": "email",
    "customers.cpf": "cpf",
    "orders.payer_cpf": "cpf",
    "customers.birth": "birthdate",
    "customers.salary": "salary",
    "customers.profile.mother": "name",
    "customers.profile.income": "salary",
    "samples.v_*": "private",
}
_SCHEMA = """
create table customers (id int primary key, name varchar(20) not null, email varchar(22) not null unique,
    cpf bigint not null unique, birth date not null, salary decimal(6, 2) not null check (salary > 0), note text,
    profile {json} not null, city varchar(20));
create table orders (id int primary key, email varchar(80) not null, payer_cpf char(14),
    foreign key (email) references customers (email));
"""
# Each is a type and a value of it.
_SHARED = [
    ("smallint", "32767"),
    ("bigint", "-9223372036854775808"),
    ("decimal(4, 3)", "9.990"),
    ("float4", "1.1"),
    ("double precision", "123456.789"),
    ("date", "'2000-02-29'"),
    ("time(3)", "'23:59:59.120'"),
    ("boolean", "true"),
    ("char(5)", "'Zoë'"),
    ("json", """'{"city": "Recife", "floors": [7, 2.5, true, null], "Odete": ""}'"""),
]
_POSTGRES = [
    ("timestamptz", "'1999-12-31 23:00:00.5-03'"),
    ("timestamp", "'1999-12-31 23:00:00'"),
    ("uuid", "'f47ac10b-58cc-4372-a567-0e02b2c3d479'"),
    ("mood", "'so so'"),
    ("mood[]", "'{sad,NULL}'"),
    ("code", "'ab-12'"),
    ("text[]", """'{{"a, b",NULL},{c,"d\\"e"}}'"""),
    ("int[]", "'{10,200}'"),
    ("jsonb[]", """array['{"a": 15}'::jsonb]"""),
    ("bytea", r"'\x00ff5c'"),
    ("inet", "'10.1.2.3'"),
    ("tsvector", "'ana:1A souza:2'"),
    ("xml", """'<a b="Ana">Souza &amp; Co</a>'"""),
    ("daterange", "'[1984-02-01,1985-03-04)'"),
    ("interval", "'1 year 2 days 03:04:05'"),
]
_MYSQL = [
    ("timestamp(2)", "'2038-01-18 03:14:07.5'"),
    ("tinyint unsigned", "255"),
    ("enum('sad', 'it''s ok', 'glad')", "'it''s ok'"),
    ("set('a', 'b', 'c')", "'a,c'"),
    ("binary(4)", "0x00ff0027"),
    ("bit(5)", "b'10110'"),
    ("point", "point(12.5, 40.25)"),
    ("year", "2155"),
]
_TYPES = "create type mood as enum ('sad', 'so so', 'glad'); create domain code as varchar(5) check (value ~ '-');"


def person(row):
    name, email = f"Zuleica {('Quaresma', 'Valadão')[row % 2]}", f"zuleica{row}@quaresma.com"
    number = CPFS[row - 1]
    profile = {"mother": "Odete Quaresma", "income": 5200 + row, "plan": "gold", "contact": f"ask for {email}"}
    note = f"CPF {cpf.format(number)} was checked"
    return (
        row,
        name,
        email,
        int(number),
        f"1984-02-{row % 28 + 1:02}",
        9900.5 + row,
        note,
        json.dumps(profile),
        "Recife",
    )


def policy():
    on = {"groups": ["staff"], "targets": list(TARGETS)}
    listed = {"detect": ["cpf", "email"], "fields": FIELDS, "searchable": ["email"]}
    return {
        "grant": [
            {"id": "read", **on, "logins": ["reader"], "verbs": ["read"]},
            {"id": "write", **on, "logins": ["app"], "verbs": ["read", "write", "admin"]},
        ],
        "mask": [
            {"id": "listed", "targets": ["listed", "mixed"], "style": "fake", **listed},
            {"id": "detected", "targets": ["detected"], "style": "fake", "detect": ["all"]},
            {"id": "tokens", "targets": ["mixed"], "style": "token", "detect": ["email"]},
        ],
    }


class Shop:
    def __init__(self, server):
        self.server = server
        self.is_postgres = isinstance(server, postgres.Postgres)
        self.harness = postgres if self.is_postgres else mysql
        types, values = zip(*_SHARED, *(_POSTGRES if self.is_postgres else _MYSQL), strict=True)
        columns = ", ".join(f"v_{number} {each} not null" for number, each in enumerate(types))
        samples = f"create table samples ({columns}); insert into samples values ({', '.join(values)});"
        people = [person(row) for row in range(1, COUNT + 1)]
        orders = [(row[0], row[2], cpf.format(f"{row[3]:011}")) for row in people]
        rows = f"insert into customers values {str(people)[1:-1]}; insert into orders values {str(orders)[1:-1]};"
        schema = _SCHEMA.format(json="jsonb" if self.is_postgres else "json")
        if self.is_postgres:
            # The detectors take what follows this word for a secret.
            samples += "create table films (words tsvector not null); insert into films values ('secret:12 shark:3A');"
        self.database = server.database(_TYPES * self.is_postgres + schema + rows + samples)

    def way(self, bastion, client, target, login="reader"):
        return self.harness.by_listener(bastion, f"{login}+{target}", postgres.token(client, f"{login}+{target}"))

    def connect(self, way):
        return psycopg.connect(way, autocommit=True) if self.is_postgres else way.connect()

    def in_binary(self, way, sql):
        if self.is_postgres:
            with self.connect(way) as connection:
                return connection.execute(sql, binary=True).fetchall()
        with closing(way.connector(database=self.database.name)) as connection:
            cursor = connection.cursor(prepared=True)
            cursor.execute(sql)
            return cursor.fetchall()


def dump(database, way, *options):
    if isinstance(database, postgres.Database):
        command = [postgres.binary("pg_dump"), way, "--no-owner", *options]
    else:
        vendor = database.server.vendor
        command = [*way.command(vendor, "mysqldump"), "--single-transaction", "--no-tablespaces", *options]
        command += [*["--set-gtid-purged=OFF", "--column-statistics=0"] * (vendor == "mysql"), database.name]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, (done.returncode, done.stderr, done.stdout[-300:])
    return done.stdout


def restored(server, script):
    """A new database with the dump in it. Any error on the way fails the test."""
    copy = server.database()
    if isinstance(server, mysql.Server):
        command = [*copy.direct(mysql.SUPERUSER).command(server.vendor), copy.name]
    elif script.startswith(b"PGDMP"):
        command = [postgres.binary("pg_restore"), "--exit-on-error", "--no-owner", "-d", copy.dsn(postgres.SUPERUSER)]
    else:
        command = [postgres.binary("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", copy.dsn(postgres.SUPERUSER)]
    done = subprocess.run(command, input=script, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return copy


def rows(connection, sql, parameters=None):
    cursor = connection.cursor()
    cursor.execute(sql, parameters)
    return list(cursor.fetchall()) if cursor.description else None
