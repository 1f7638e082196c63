"""What needs no server: the policy's mistakes, the reading of `--reason`, and events that ride on a change."""

import asyncio
import json
from contextlib import closing
from dataclasses import replace

import pytest
from alembic import command
from alembic.config import Config
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine, select

from bastion.base.clock import Clock
from bastion.cli.tree import split
from bastion.identity.model import Identity, Login
from bastion.loader import load
from bastion.services import open_services
from bastion.store import tables
from bastion.store.database import Store
from protocols.contract import Refused
from tests.harness.bastion import toml

TARGETS = {
    "shop": {"protocol": "postgres", "address": "127.0.0.1", "database": "shop", "logins": {"app": "x"}},
    "web": {"protocol": "ssh", "address": "127.0.0.1"},
    "cache": {"protocol": "tcp", "address": "127.0.0.1:1"},
}
ISSUER = {"kind": "oidc", "issuer": "http://127.0.0.1:1", "client_id": "bastion"}
CONFIG = {
    "hostnames": ["127.0.0.1"],
    "listen": {"console": "127.0.0.1:1"},
    "identity": {"sso": ISSUER},
    "targets": TARGETS,
}
HOLD = {"then": "approve", "approvers": ["dba"]}


def loaded(folder, policy):
    (folder / "bastion.toml").write_text(toml(CONFIG))
    (folder / "policy.toml").write_text(toml(policy))
    return load(folder / "bastion.toml")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"then": "approve"}, "needs `approvers`"),
        ({"then": "deny", "approvers": ["dba"]}, "`approvers` is only for"),
        (HOLD | {"wait": "0s"}, "greater than 0"),
        (HOLD | {"when": {"more_than": 3}}, "`more_than` needs `returns`"),
        (HOLD | {"when": {"returns": ["cfp"]}}, "did you mean 'cpf'"),
        (HOLD | {"when": {"returns": ["clinic"]}}, "no mask on shop has the kind 'clinic'"),
        (HOLD | {"when": {"returns": ["cpf"]}, "targets": ["web"]}, 'can only say then = "alert"'),
        ({"then": "alert", "when": {"returns": ["cpf"]}, "targets": ["cache"]}, "cannot enforce `returns`"),
    ],
)
def test_a_rule_that_could_not_work_is_a_mistake(tmp_path, rule, message):
    mask = {"id": "m", "targets": ["web"], "fields": {"*.diagnosis": "clinic"}}
    _, problems = loaded(tmp_path, {"rule": [{"id": "r", "targets": ["shop"]} | rule], "mask": [mask]})
    assert [problem for problem in problems if problem.fatal and message in str(problem)]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("deny 1 --reason it's  5 o'clock --json", ["it's  5 o'clock --json"]),
        ("deny 1 --reason=not now", ["not now"]),
        ("deny 1 --reason 'not now' --json", ["not now", "--json"]),
        ('deny 1 --reason "urgent" they said', ['"urgent" they said']),
        ("deny 1 --reason 'tis late", ["'tis late"]),
    ],
)
def test_the_reason_is_the_rest_of_the_line(line, words):
    assert split(line) == ["deny", "1", "--reason", *words]


@settings(derandomize=True, max_examples=200)
@given(st.text(" '\"\\-ab\n"))
def test_any_reason_is_one_word(text):
    words = split(f"deny 1 --reason x{text}")
    assert words == ["deny", "1", "--reason", f"x{text}".strip()]
    assert split(f"deny 1 --reason {text}")[:2] == ["deny", "1"]


def with_core(folder, work):
    async def run():
        async with open_services(loaded(folder, {})[0], Clock()) as services:
            return await work(services)

    return asyncio.run(run())


def test_a_change_is_logged_even_if_its_process_dies_before_the_journal_has_it(tmp_path):
    async def work(services):
        services.audit.journal.keep = lambda body: None
        await services.revocations.lock("ana", "left", {"user": "hr"})
        for _ in range(2):
            services.storage.sealer.seal()
        return await services.storage.store.read(lambda db: list(db.scalars(select(tables.events.c.body))))

    assert [json.loads(body)["of"] for body in with_core(tmp_path, work)] == [{"user": "ana"}]


def test_a_lock_follows_a_person_to_a_new_name(tmp_path):
    async def work(services):
        who = Identity("ana@old.example", "person", "sso", "42", (), services.config.settings.providers["sso"].entry)
        login = Login(who, services.clock.deadline(services.clock.now() + 60), "sign-in")
        await services.logins.enter(login, "127.0.0.1")
        await services.revocations.lock(who.user, "left", {"user": "hr"})
        with pytest.raises(Refused, match="locked"):
            await services.logins.enter(replace(login, identity=replace(who, user="ana@new.example")), "127.0.0.1")

    with_core(tmp_path, work)


def test_a_database_of_the_first_schema_keeps_its_rows(tmp_path):
    with create_engine(f"sqlite:///{tmp_path / 'bastion.db'}").begin() as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "bastion.store:migrations")
        command.upgrade(config, "0001")
        db.exec_driver_sql("insert into certificates values (7, 'key', 'ana', '{}', 1)")
    with closing(Store(tmp_path)) as store, store.reading() as db:
        assert [(row.serial, row.revoked) for row in db.execute(select(tables.certificates))] == [(7, None)]
