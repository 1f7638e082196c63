"""`check --connect`, against a real sshd and PostgreSQL. The server need not be running."""

from contextlib import closing

import pytest

from tests.harness.client import make_key
from tests.harness.daemon import free_port
from tests.harness.postgres import PASSWORD
from tests.harness.sockets import Server, echo_at_end

SCHEMA = """
create table customers (name text, email text, email_verified bool, address_id int, "birthDate" date, doc jsonb);
create table products (id int, name text, cardinality int);
create view contacts as select email from customers;
create schema rh;
create table rh.folha (nome text, "endereço" text, nr_cpf text, salario int) partition by range (salario);
create table rh.folha_1 partition of rh.folha default;
create table people (ssn text);
create table staff () inherits (people);
create function plain() returns bigint language sql as 'select count(*) from products';
create function dynamic(q text) returns void language plpgsql as 'begin execute q; end';
"""
FIELDS = ["customers.email", "customers.nmae", "rh.folha.salario", "customers.doc.tax", "people.ssn", "*.nowhere"]


@pytest.fixture(scope="module")
def database(postgres):
    made = postgres.database(SCHEMA)
    made.run(f"create role {made.name}_group createrole")
    made.run(f"create role {made.name} login bypassrls password '{PASSWORD}' in role pg_read_server_files")
    made.run(f"grant {made.name}_group to {made.name}")
    return made


@pytest.fixture(scope="module")
def report(start_module_bastion, database, postgres, sshd):
    policy = {
        "grant": [{"id": "hosts", "groups": ["engineering"], "targets": ["web-*"], "logins": ["deploy"]}],
        "mask": [
            {"id": "db", "targets": ["shop", "empty"], "fields": dict.fromkeys(FIELDS, "personal")},
            {"id": "logs", "targets": ["shop", "web-1"], "fields": {"*.diagnosis": "health"}},
        ],
    }
    with closing(Server(echo_at_end)) as echo:
        targets = {
            "shop": database.target("app", database.name),
            "empty": postgres.maintenance.target("reader"),
            "echo": {"protocol": "tcp", "address": echo.address},
            "spare": sshd.target(),
        }
        bastion = start_module_bastion({"targets": targets}, policy, serve=False)
        sshd.trust(bastion.local("ca", "show", "targets"))
        done = bastion.run("check", "--connect")
        assert (done.returncode, done.stderr.strip()) == (1, "Error: 1 field matches no column")
        return done.stdout.splitlines()


def test_each_target_is_reached_under_each_login(report, database):
    assert {line for line in report[1:] if line.startswith("ok: ")} == {
        "ok: echo: connected",
        "ok: empty as reader: logged in",
        "ok: shop as app: logged in",
        f"ok: shop as {database.name}: logged in",
        "ok: web-1 as deploy: logged in, with its host key verified",
    }
    assert any(line.startswith("warning: spare: connected, but no grant") for line in report)


def test_routines_that_are_not_understood_are_listed(report):
    assert [line for line in report if "as app: the routine" in line] == [
        "hint: shop as app: the routine public.dynamic is not known to be harmless: it has dynamic SQL"
    ]


def test_a_powerful_role_is_named(report, database):
    (warning,) = (line for line in report if "the role has" in line)
    assert f"shop as {database.name}: the role has BYPASSRLS, CREATEROLE, pg_read_server_files;" in warning


def test_fields_that_match_nothing_are_named(report):
    assert [line for line in report if "matches no column" in line] == [
        "failed: mask db: 'customers.nmae' matches no column in shop, empty; did you mean 'customers.name'?",
        "warning: mask db: '*.nowhere' matches no column in shop, empty",
    ]


def test_unmasked_columns_that_look_personal_are_suggested(report):
    (hint,) = (line for line in report if line.startswith("hint: ") and "look personal" in line)
    assert set(hint.rpartition(": ")[2].split(", ")) == {
        "public.customers.name",
        "public.customers.birthDate",
        "rh.folha.nome",
        "rh.folha.endereço",
        "rh.folha.nr_cpf",
    }


def test_every_failure_is_explained(start_bastion, database, sshd, tmp_path):
    targets = {
        "web-2": sshd.target(host_key=make_key(tmp_path / "other")),
        "gone": {"protocol": "tcp", "address": f"127.0.0.1:{free_port()}"},
        "wrong": database.target(logins={"app": "not the password"}),
        "untrusted": database.target(ca_file=None),
    }
    done = start_bastion({"targets": targets}, serve=False).run("check", "--connect")
    failed = {line.split()[1].rstrip(":"): line for line in done.stdout.splitlines() if line.startswith("failed: ")}
    assert done.returncode == 1
    assert "5 connections failed" in done.stderr
    assert "refused the bastion's login as deploy" in failed["web-1"]
    assert "not the one on file" in failed["web-2"]
    assert "connection refused" in failed["gone"]
    assert "password authentication failed" in failed["wrong"]
    assert "cannot be verified" in failed["untrusted"]
    assert "not the password" not in done.stdout + done.stderr
