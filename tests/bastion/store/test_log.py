"""One log from several nodes' journals."""

import asyncio
from contextlib import aclosing

import orjson
import pytest
from sqlalchemy import func, select

from bastion.archive.transcripts import TranscriptWorker
from bastion.audit import dead_nodes, event, orphans
from bastion.audit.journal import Journal
from bastion.audit.log import LogError
from bastion.audit.log_checker import VerificationReport
from bastion.audit.subjects import SubjectHashes
from bastion.audit.verify import verify
from bastion.base.clock import Clock
from bastion.store import tables
from bastion.store.relays import RelayRegistry
from tests.harness.history import WHERE, History

BEGINNINGS = [("session.start", {}), ("action", {"step": 1, "decision": "allow"})]
SEEN = [SubjectHashes("returned", "cpf", b"12345678")]
ENDINGS = [("action.end", {"step": 1, "outcome": "ok", "subjects": SEEN}), ("session.end", {"reason": "closed"})]


def journal(storage, sealed, unsealed=()):
    """One relay's life. Nothing seals after it."""

    async def live():
        async with aclosing(Journal(storage.store.state / "journal")) as writer:
            for kind, fields in sealed:
                writer.append(event.encode_unmasked(kind, Clock().now(), WHERE | fields))
            storage.sealer.seal()
            for kind, fields in unsealed:
                writer.append(event.encode_unmasked(kind, Clock().now(), WHERE | fields))

    asyncio.run(live())


def story(storage):
    storage.sealer.seal()
    assert verify(storage.store, storage.log, storage.recordings).problems == []
    with storage.store.reading() as db:
        found = map(orjson.loads, db.scalars(select(tables.events.c.body).order_by(tables.events.c.seq)))
        return [(each["type"], each.get("outcome") or each.get("code") or each.get("reason")) for each in found][2:]


def test_a_node_ends_its_own_orphans_and_no_other_does(node):
    a, b = node("a"), node("b")
    journal(a, BEGINNINGS)
    assert story(b) == []
    assert story(a) == [("action.end", "unknown"), ("session.end", "interrupted")]


@pytest.mark.parametrize(("unsealed", "late"), [((), []), (ENDINGS, [("late", "ok"), ("late", "closed")])])
def test_a_node_that_was_given_up_comes_back_and_nothing_ends_twice(node, unsealed, late):
    a, b = node("a"), node("b")
    journal(a, BEGINNINGS, unsealed)
    assert [b.sealer.give_up(a.store.node, {}) for _ in range(2)] == [2, 0]
    assert story(a) == [("alert", "node-lost"), ("action.end", "unknown"), ("session.end", "interrupted"), *late]
    with b.store.reading() as db:
        assert db.scalar(select(func.min(tables.events.c.time))) > 0


def test_a_node_that_comes_back_while_it_is_being_given_up_keeps_its_own_endings(node, monkeypatch):
    a, b, ending = node("a"), node("b"), orphans.ending
    journal(a, BEGINNINGS, ENDINGS)
    monkeypatch.setattr(orphans, "ending", lambda *arguments: a.sealer.seal() or ending(*arguments))
    assert b.sealer.give_up(a.store.node, {}) == 0
    assert story(b) == [("action.end", "ok"), ("session.end", "closed")]


class Stepped(Clock):
    time = 1000.0

    def monotonic(self):
        return self.time


def test_a_node_is_given_up_only_once_it_is_silent_and_has_been_watched(node, database):
    a, b, clock = node("a"), node("b"), Stepped()
    absences = dead_nodes.DeadNodeReaper(b.store, b.sealer, clock, 8)

    def watch(*gaps):
        for gap in gaps:
            clock.time += gap
            absences.poll()
        return story(b)

    journal(a, BEGINNINGS)
    asyncio.run(RelayRegistry(a.store, clock).heartbeat())
    database.run("update nodes set seen = seen + 600e6")
    assert watch(0, 4, 4, 4) == []
    # An outage of the database is no evidence against a node.
    database.run("update nodes set seen = seen - 3600e6")
    assert watch(0, 3600, 4) == []
    assert ("action.end", "unknown") in watch(4)


def test_a_quiet_node_too_refuses_a_database_that_went_back(node, database):
    a, b = node("a"), node("b")
    a.sealer.add([event.encode_unmasked("login", 0, {})])
    b.sealer.seal()
    database.run("delete from events; delete from checkpoints; delete from log_head")
    with pytest.raises(LogError, match="older backup"):
        b.sealer.seal()


def test_a_transcript_is_made_by_the_node_that_has_the_recording(node, tmp_path):
    a, b = node("a"), node("b")
    History(a, tmp_path)
    a.recordings.put("day/s1.1.cast", b'{"version":2,"width":80,"height":24}\n[0,"o","hello"]\n')
    made = {"step": 1, "recording": "day/s1.1.cast"}
    ended = made | {"recording_sha256": a.recordings.digest("day/s1.1.cast").sha256}
    journal(a, [BEGINNINGS[0], ("action", made | {"decision": "allow"}), ("action.end", ended), ENDINGS[1]])
    for storage in (b, a, b):
        TranscriptWorker(storage, Clock()).catch_up()
    assert story(a)[-2:] == [("session.end", "closed"), ("transcript", None)]


def test_a_node_that_was_given_up_is_unaccounted_for_until_it_seals_again(node):
    a, b = node("a"), node("b")

    def unaccounted():
        dead_nodes.report_lost(b.store, report := VerificationReport())
        return report.unaccounted

    journal(a, BEGINNINGS, ENDINGS)
    b.sealer.give_up(a.store.node, {})
    assert a.store.node in unaccounted()[0]
    a.sealer.seal()
    assert unaccounted() == []
