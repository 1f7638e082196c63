"""A database with personal data under plain and under meaningless names, and masks that name none of it."""

import json

import psycopg
import pymysql

from tests.harness import mysql, postgres

ERRORS = (psycopg.Error, pymysql.Error)
NAME, MOTHER, SSN = "Qorvath Zelnik", "Xantippe Vrolk", "k7-secret-id"
PROFILE = {"plan": "gold", "age": 41, "ssn": SSN, "family": {"mother_name": MOTHER}}
USERS = {name: ["staff"] for name in ("owner", "limited", "dpo")} | {"rita": ["security"]}
MASKS = {
    "all": {"detect": ["all"]},
    "emails": {"detect": ["email"], "allow": ["*@example.org"], "style": "partial"},
    "tokens": {"detect": ["all"], "style": "token"},
    "keys": {"fields": {"*.ssn": "id"}},
    "mixed": {"detect": ["all"], "fields": {"customers.email": "contact"}, "style": "partial"},
    "ruled": {"detect": ["all"]},
}


def cpf(base):
    digits = [int(each) for each in f"{base:09}"]
    for _ in range(2):
        digits.append(sum(digit * weight for weight, digit in enumerate(reversed(digits), 2)) * 10 % 11 % 10)
    return int("".join(map(str, digits)))


# Every third has lost leading zeros. The first reference passes as a CPF by chance.
CPFS = [cpf(529_982_247 + 7919 * n if n % 3 else 1_234_567 + 7919 * n) for n in range(30)]
REFERENCES = [cpf(111_444_777), *(cpf(300_000_001 + 104_729 * n) ^ 1 for n in range(29))]
_PAYMENTS = ", ".join(
    f"({n + 1}, {CPFS[n]}, {CPFS[n]}, {REFERENCES[n]}, 'payer{n}@example.com', 'paid on time')" for n in range(30)
)
_SCHEMA = f"""
create table customers (id int primary key, name varchar(80) unique, email varchar(80), email_verified boolean,
    birthdate date, city varchar(80), note text, profile JSON_TYPE);
insert into customers values
    (1, '{NAME}', 'qorvath@example.com', true, '1984-02-29', 'Recife', 'write to qz@example.com at noon',
    '{json.dumps(PROFILE)}'),
    (2, 'Wuxley Brandt', 'desk@example.org', false, null, 'Natal', 'no news', '{{"plan": "free"}}');
create table products (id int primary key, name varchar(80), settings JSON_TYPE);
insert into products values (1, 'Blue Kettle', '{{"colour": "blue"}}');
create table payments (id int primary key, payer_cpf bigint, document bigint, reference bigint, c3 varchar(80),
    remark varchar(80));
insert into payments values {_PAYMENTS};
create table single (id int, document bigint);
insert into single values (1, {CPFS[1]});
create view directory as select id, name as label, city from customers;
"""
_POSTGRES = """
create function shout(text) returns text language sql as 'select upper($1)';
create function nth(n int) returns text language plpgsql
    as 'begin return (select name from customers where id = n); end';
create function everyone() returns setof customers language sql as 'select * from customers order by id';
"""
_MYSQL = """
create function shout(t text) returns text deterministic return upper(t);
create function nth(n int) returns text reads sql data return (select name from customers where id = n);
create procedure everyone() select id, name as label, city from customers order by id;
"""


def policy():
    on = {"targets": list(MASKS), "logins": ["app"]}
    return {
        "roles": {"auditor": ["security"]},
        "grant": [
            {"id": "all", "users": ["owner", "dpo"], **on, "verbs": ["read", "write", "admin", "upload"]},
            {"id": "some", "users": ["limited"], **on, "verbs": ["read", "write"]},
            {"id": "see", "users": ["dpo"], "targets": ["all"], "reveal": ["name"]},
        ],
        "mask": [{"id": name, "targets": [name], **mask} for name, mask in MASKS.items()],
        "rule": [{"id": "bulk", "targets": ["ruled"], "when": {"returns": ["cpf"], "more_than": 10}, "then": "deny"}],
    }


class Unseen:
    """The database, and each user's way to it, whichever its server is."""

    def __init__(self, server):
        self.is_postgres = isinstance(server, postgres.Postgres)
        self.harness = postgres if self.is_postgres else mysql
        schema = _SCHEMA.replace("JSON_TYPE", "jsonb" if self.is_postgres else "json")
        self.database = server.database(schema + (_POSTGRES if self.is_postgres else _MYSQL))

    def way(self, bastion, client, target):
        return self.harness.by_listener(bastion, target, postgres.token(client, target))

    def connect(self, way):
        return psycopg.connect(way, autocommit=True, prepare_threshold=None) if self.is_postgres else way.connect()

    def own(self, both):
        """Of what is given for PostgreSQL and for the others, this server's."""
        return both[0] if self.is_postgres else both[1]


def rows(connection, sql, parameters=None):
    cursor = connection.cursor()
    cursor.execute(sql, parameters)
    return [tuple(row) for row in cursor.fetchall()] if cursor.description else []


def one(connection, sql, parameters=None):
    return rows(connection, sql, parameters)[0][0]


def document(value):
    return json.loads(value) if isinstance(value, str) else value
