"""How changes to the table of hosts are numbered."""

from types import SimpleNamespace

import pytest
from sqlalchemy import create_engine

from bastion.config.fleet import JoinEntry
from bastion.fleet import rows
from bastion.fleet.rules import Registration
from bastion.store.tables import hosts

ENTRY = JoinEntry.model_construct()


def enrol(change, name):
    return rows.enrol(change, Registration(name, "apps", "key", "10.1.0.5", 22, {}), name, ENTRY, None)


@pytest.mark.parametrize(
    ("act", "heard"),
    [
        (lambda change: rows.remove(change, "kept", {}, None), ("kept", "removed")),
        (lambda change: enrol(change, "new"), ("new", "live")),
    ],
)
def test_a_relay_hears_of_a_change_after_the_database_has_gone_back(act, heard):
    with create_engine("sqlite://").connect() as db:
        hosts.create(db)
        change = SimpleNamespace(db=db, now=10**15, note=lambda *_, **__: None)
        enrol(change, "kept")
        db.commit()
        seen = enrol(change, "lost").seq
        db.rollback()
        change.now += 10**6
        act(change)
        assert [(row.name, row.state) for row in rows.since(db, seen)] == [heard]
