"""One bastion, in which a day's work has already been done."""

from contextlib import closing

import psycopg
import pytest

from tests.harness.people import People
from tests.harness.postgres import by_listener, listener, token
from tests.harness.samples import CPFS

SHOP = f"""
create table customers (id int primary key, name text, cpf text, email text);
create view contacts as select id as customer, name from customers;
create view mailing as select id, cpf from customers;
create table notes (id int, body text);
insert into customers select 7000 + n, 'Name ' || n, cpf, 'Client.' || n || '@example.com'
    from unnest(array{CPFS!r}) with ordinality as t(cpf, n);
create table oddities (cpf text, email text);
insert into oddities values ('123.456.789-00', 'Ana <first@example.org>; second@example.org'),
    (U&'111.444.777\\2013' || '35', null);
insert into notes values (7003, 'a call about {CPFS[3]}');
"""
ODD = {"oddities.cpf": "cpf", "oddities.email": "email"}
ON = {"groups": ["engineering"], "targets": ["shop", "web-1"]}
POLICY = {
    "roles": {"auditor": ["security"], "admin": ["dpo"]},
    "subjects": {"fields": ["Customers.id", "customers.cpf"]},
    "grant": [
        {"id": "support", **ON, "logins": ["app", "deploy"], "purpose": "customer support", "basis": "contract"},
        {"id": "files", **ON, "targets": ["web-1"], "logins": ["deploy"], "verbs": ["download"]},
        {"id": "see-email", **ON, "reveal": ["email"], "on_request": {"approvers": ["dpo"]}},
        {"id": "break-glass", **ON, "reveal": ["name"], "on_request": {"approvers": ["dpo"], "emergency": True}},
    ],
    "rule": [
        {"id": "bulk", "targets": ["shop"], "then": "deny"}
        | {"when": {"objects": ["mailing"], "returns": ["cpf"], "more_than": 2}}
    ],
    "mask": [
        {
            "id": "personal",
            "targets": ["shop", "web-1"],
            "detect": ["cpf", "email", "card"],
            "searchable": ["cpf", "email"],
        }
        | {"fields": {"customers.name": "name", "customers.cpf": "cpf", "customers.email": "email"} | ODD}
    ],
}


@pytest.fixture(scope="package")
def people(tmp_path_factory):
    return People(tmp_path_factory.mktemp("people"), {"petra": ["dpo"]})


@pytest.fixture(scope="package")
def bastion(bastions, postgres, people):
    with bastions() as start:
        server = start(listener() | people.config | {"targets": {"shop": postgres.database(SHOP).target()}}, POLICY)
        server.auditor = server.user("rita")
        yield server


@pytest.fixture(scope="package")
def dpo(bastion, people):
    return people.client(bastion, "petra")


@pytest.fixture
def ana(bastion):
    with closing(bastion.user("ana")) as client:
        yield client


@pytest.fixture
def connection(bastion, ana):
    with closing(psycopg.connect(by_listener(bastion, "shop", token(ana, "shop")), autocommit=True)) as made:
        yield made
