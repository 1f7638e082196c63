"""The queries that PostgreSQL is asked differently, or might plan differently."""

import asyncio

import pytest
from sqlalchemy import insert

from bastion.approvals import tallies
from bastion.audit import event
from bastion.audit.subjects import SubjectHasher, SubjectHashes
from bastion.base.clock import Clock
from bastion.loader import load
from bastion.operations import browsing, requests, sessions, subjects
from bastion.operations.caller import Caller
from bastion.operations.filters import EventFilter
from bastion.services import open_services
from bastion.store import tables
from tests.harness.place import KEY, Place
from tests.harness.postgres import Database


@pytest.fixture
def run(tmp_path, database):
    files, _ = load(Place(tmp_path / "a", database=database.dsn(), key=KEY).path)

    async def within(test):
        async with open_services(files, Clock()) as services:
            await test(Caller(services))

    return lambda test: asyncio.run(within(test))


def test_a_nul_in_what_someone_ran_breaks_no_listing(run):
    async def test(caller):
        storage, where = caller.services.storage, {"session": "s", "text": "a\0b", "user": "ana"}
        hers = SubjectHashes("returned", "cpf", SubjectHasher(storage.authorities.token_key)(b"42"))
        nobodys = SubjectHashes("unattributed", "", b"")
        ends = [(1, hers), (2, nobodys), (2, nobodys), (3, nobodys)]
        storage.sealer.add(
            [event.encode_unmasked("action.end", 1, where | {"step": n, "subjects": [part]}) for n, part in ends]
        )
        found = await subjects.look_up(caller, "42")
        assert ([read["id"] for read in found.reads], found.unattributed) == (["s.1"], 2)

        row = {"kind": "action", "state": "waiting", "user": "ana", "identity": {}, "entry": "", "approvers": []}
        row |= {"length": 1, "created": 1, "expires": 2**62, "abandoned": True, "unreviewed": False}
        details = {"kept": {"text": "a\0b", "handle": "h"}, "left": {"text": '\0 "handle": "h"'}}
        asked = [row | {"id": name, "details": each} for name, each in details.items()]
        await storage.store.write(lambda db: db.execute(insert(tables.requests), asked))
        assert [row.id for row in await requests.listing(caller, everything=False)] == ["kept"]
        assert len((await browsing.page(caller, EventFilter("ana"), None)).rows) == 4

    run(test)


def test_prefixes_are_found_in_a_database_that_sorts_as_people_do(tmp_path, postgres):
    made = Database(postgres, "sorted_for_people", "app")
    locale = "template template0 locale_provider icu icu_locale 'en-US-u-ka-shifted'"
    postgres.maintenance.run(f"create database {made.name} owner app {locale}")
    files, _ = load(Place(tmp_path / "a", database=made.dsn(), key=KEY).path)

    async def test():
        async with open_services(files, Clock()) as services:
            start = {"session": "abcdefgh23456722", "user": "ana", "target": "web-1", "protocol": "ssh"}
            services.storage.sealer.add([event.encode_unmasked("session.start", 1, start)])
            assert (await sessions.one_session(Caller(services), "abcd", everyones=True)).id == start["session"]
            with services.storage.store.writing() as db:
                for name, now in (("old", 1), ("new", 10**6)):
                    tallies.add_named(db, "ana", "paging", name, 1, now, 10)
            assert made.run("select rule from tallies") == [("paging new",)]

    asyncio.run(test())
