"""A look-up says what it cannot have found."""

import asyncio
import hashlib

import pytest
from sqlalchemy import delete, insert

from bastion.audit import event
from bastion.audit.subjects import SubjectHashes
from bastion.base.clock import Clock
from bastion.loader import load
from bastion.operations import subjects
from bastion.operations.caller import Caller
from bastion.operations.errors import BadField
from bastion.services import open_services
from bastion.store import tables
from tests.harness.place import KEY, Place

pytestmark = pytest.mark.sample(2)

CPF = "529.982.247-25"
SECOND = 10**6
MASK = '[[mask]]\nid = "m"\ntargets = ["env=prod"]\ndetect = ["cpf"]\nfields = {"customers.name" = "name"}\n'
SUBJECTS = '[subjects]\nfields = ["customers.id"]\n'


class Log:
    """Events at chosen times, and look-ups over them."""

    def __init__(self, services):
        self.services, self.store = services, services.storage.store

    def add(self, kind, time, **fields):
        self.services.storage.sealer.add([event.encode_unmasked(kind, time, fields)])

    def policy(self, time, text):
        text = f"version = 1\n{text}".encode()
        version = hashlib.sha256(text).hexdigest()
        with self.store.writing() as db:
            db.execute(insert(tables.policies).values(version=version, text=text))
        self.add("policy", time, policy=version, targets={"shop": {"labels": {"env": "prod"}}, "lab": {}})

    def read(self, time, target="shop", **ending):
        where = {"session": f"s{time}", "user": "ana", "target": target, "protocol": "postgres"}
        self.add("session.start", time, **where)
        self.add("action", time, **where, step=1, decision="allow", text="select")
        self.add("action.end", time, **where, step=1, outcome="ok", **ending)
        self.add("session.end", time, **where)

    async def look_up(self, value, since=None, until=None, **options):
        period = (time and time * SECOND for time in (since, until))
        return await subjects.look_up(Caller(self.services), value, *period, **options)

    async def gaps(self, *words):
        return "\n".join((await self.look_up(*words)).gaps)


@pytest.fixture(params=["sqlite", "postgres"])
def run(request, tmp_path, postgres):
    storage = {"database": postgres.database().dsn(), "key": KEY} if request.param == "postgres" else {}
    files, _ = load(Place(tmp_path / "a", **storage).path)

    async def within(test):
        async with open_services(files, Clock()) as services:
            await test(Log(services))

    return lambda test: asyncio.run(within(test))


def test_a_time_before_hashes_were_kept(run):
    async def test(log):
        log.read(100, masked={"cpf": 3})
        log.read(110, masked={"secret": 1})
        log.read(120)
        # As the migration that adds the hashes leaves it.
        with log.store.writing() as db:
            db.execute(delete(tables.activity))
        assert "up to 1970-01-01T00:02:00Z the log has no subject hashes" in await log.gaps(CPF)
        log.read(200)
        log.read(210, masked={"name": 1}, subjects=[SubjectHashes("unattributed", "", b"")])
        assert "up to 1970-01-01T00:02:00Z the log has no subject hashes" in await log.gaps(CPF)
        assert await log.gaps(CPF, 150) == ""
        assert "the log begins at 1970-01-01T00:01:40Z" in await log.gaps(CPF, 50)
        found = await log.look_up(CPF, unattributed=True)
        assert ([read["id"] for read in found.reads], found.unattributed) == (["s100.1", "s210.1"], 2)

    run(test)


@pytest.mark.slow
def test_targets_and_times_that_the_policy_left_out(run):
    async def test(log):
        log.policy(100, "")
        log.read(110)
        with pytest.raises(BadField, match="lists no id"):
            await log.look_up("7001")
        log.policy(200, MASK)
        log.read(210)
        log.policy(300, MASK + SUBJECTS)
        log.read(310)
        log.read(410, "lab")
        assert "did not recognise CPFs on shop," in await log.gaps(CPF, None, 400)
        assert await log.gaps(CPF, 200, 400) == await log.gaps("7001", 300, 400) == ""
        assert "did not recognise CPFs on lab," in await log.gaps(CPF, 200)
        assert "did not recognise ids on shop," in await log.gaps("7001", 200, 400)
        assert "did not recognise e-mail addresses on shop," in await log.gaps("ana@example.com", 300, 400)
        log.read(420, subjects=[SubjectHashes("returned", "customers.id", b"12345678")])
        assert "only by customers.id" in await log.gaps(CPF, 415)
        assert await log.gaps(f"{CPF} 7001", 415) == ""

    run(test)
