"""Tampering and retention where the log is in PostgreSQL, and recordings in a bucket."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest

from bastion.archive import uploads
from bastion.archive.storage import pending_hash
from bastion.archive.transcripts import TranscriptWorker
from bastion.audit import event
from bastion.audit.retention import RetentionEraser
from bastion.audit.sealer import Sealer
from bastion.audit.verify import verify
from bastion.base.clock import Clock
from recordings.spool import Spool
from tests.harness.history import BLANK, WHERE, History, hold
from tests.harness.waiting import until

pytestmark = pytest.mark.slow

FORGED = "replace(body, 'command of', 'nothing in')"
DIGEST = f"sha256(salt || convert_to({FORGED}, 'UTF8'))"


def beside(past, storage):
    """The same history, as another node sees it."""
    other = object.__new__(History)
    other.storage, other.state, other.now = storage, storage.store.state, past.now
    storage.sealer.seal()
    return other


def spooled(storage, bucket):
    state = storage.store.state
    spool = Spool(state / "recordings", storage.authorities.recording_key, bucket, partial(pending_hash, storage.store))
    return replace(
        storage, recordings=spool, sealer=Sealer(state / "journal", storage.store, storage.log, spool, Clock())
    )


def recorded(storage, session):
    """A session that has ended, and has no transcript yet."""
    name = f"day/{session}.1.cast"
    storage.recordings.put(name, b'{"version":2,"width":80,"height":24}\n[0,"o","hello"]\n')
    action = {"step": 1, "recording": name, "decision": "allow"}
    ending = action | {"recording_sha256": storage.recordings.digest(name).sha256}
    story = {"session.start": {}, "action": action, "action.end": ending, "session.end": {}}
    storage.sealer.add(
        [event.encode_unmasked(kind, 1, WHERE | {"session": session} | more) for kind, more in story.items()]
    )


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (f"update events set body = {FORGED} where seq = 3", "event 3 was changed"),
        (f"update events set body = {FORGED}, digest = {DIGEST} where seq = 3", "one was changed or moved"),
        ("update events set \"user\" = 'bruno' where seq = 3", "the columns of event 3 do not match"),
        ("update events set body = '{', digest = sha256(salt || '{') where seq = 3", "event 3 cannot be read"),
        (f"update events set {BLANK} where seq = 3", "no retention event covers that"),
        ("delete from events where seq = 3", "event 3 is missing"),
        ("delete from events where seq > 6; delete from checkpoints where size > 6", "the log was cut off"),
        ("delete from subject_hashes where seq = 4", "the subject hashes of event 4"),
        ("delete from sessions where id = 'old'", "the listing of session old"),
        ("update policies set text = 'other'", "is changed"),
    ],
)
def test_a_change_in_the_database_is_found_by_a_node_that_wrote_none_of_it(node, database, tmp_path, change, problem):
    past = History(node("a"), tmp_path / "a")
    for name in ("old", "new"):
        past.session(name, 1)
    other = beside(past, replace(node("b"), recordings=past.storage.recordings))
    assert other.store_problems() == ""
    database.run(change)
    assert problem in other.store_problems()


def test_two_nodes_that_erase_at_once_erase_each_thing_once_and_keep_what_is_held(node, s3, tmp_path):
    bucket = s3.bucket()
    a = History(spooled(node("a"), bucket), tmp_path / "a")
    b = beside(a, spooled(node("b"), bucket))
    a.session("first", 90)
    b.session("second", 90)
    b.session("held", 90, user="bruno")
    a.session("recent", 1)
    hold(b, user="bruno")
    assert [uploads.move(each.storage) for each in (a, b)] == [4, 4]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda each: each.erase(recordings=30, events=60), (a, b)))
    told = [(event.get("files"), event.get("events")) for event in a.events("retention")]
    assert told == [([[4, 5], [9, 10]], None), (None, [[2, 11]])]
    assert {key.partition(".")[0] for key in bucket.sizes("")} == {"day/held", "day/recent"}
    assert a.column("SELECT id FROM sessions") == ["held", "recent"]
    assert [each.store_problems() + each.bundle_problems() for each in (a, b)] == ["", ""]


def test_a_recording_that_went_from_the_spool_holds_up_no_other_transcript(node, s3, tmp_path):
    storage = spooled(node("a"), s3.bucket())
    History(storage, tmp_path / "a")
    for name in ("lost", "kept"):
        recorded(storage, name)
    (tmp_path / "a/recordings/day/lost.1.cast").unlink()
    TranscriptWorker(storage, Clock()).catch_up()
    assert storage.recordings.bucket.get("day/kept.1.transcript.json")
    assert "lost.1" in "".join(verify(storage.store, storage.log, storage.recordings).problems)


def test_a_node_that_froze_over_a_transcript_does_not_log_it_after_another_has(node, s3, tmp_path, monkeypatch):
    bucket = s3.bucket()
    a, b = (spooled(node(name), bucket) for name in "ab")
    past, deliver = History(a, tmp_path / "a"), a.recordings.deliver
    recorded(a, "s1")

    def freeze(names):
        deliver(names)
        b.sealer.give_up(a.store.node, {})
        TranscriptWorker(b, Clock()).catch_up()

    monkeypatch.setattr(a.recordings, "deliver", freeze)
    TranscriptWorker(a, Clock()).catch_up()
    assert len(past.events("transcript")) == 1 and past.store_problems() == ""


def test_the_leader_erases_what_another_server_recorded_and_both_verify(start_bastion, postgres, s3):
    bucket, database = s3.bucket(), postgres.database()
    storage = s3.storage(bucket.url) | {"database": database.dsn(), "key": secrets.token_hex(32)}
    a, b = (start_bastion({"storage": storage}) for _ in "ab")
    assert b.user("ana").ssh("deploy+web-1@bastion", "echo hello").stdout == b"hello\n"
    until(lambda: database.run("select from recordings where state = 'transcribed'"), lambda: b.log)
    for server in (a, b):
        server.reload({"retention": {"recordings": "1s"}})
    until(lambda: not (database.run("select from recordings") or bucket.sizes("")), lambda: a.log + b.log)
    until(lambda: not list(b.state.glob("recordings/*/*")), lambda: b.log)
    assert not bucket.sizes("") and len(a.events("retention")) == 1
    assert all(server.local("audit", "verify").startswith("ok") for server in (a, b))
    database.run("update events set body = replace(body, 'echo hello', 'true') where type = 'action'")
    assert (done := a.run("audit", "verify")).returncode and "was changed" in done.stdout + done.stderr
    database.run("delete from events where type = 'action'")
    assert (done := b.run("audit", "verify")).returncode and "is missing" in done.stdout + done.stderr


def test_with_no_bucket_each_node_erases_its_own_files_and_logs_no_others(node, tmp_path):
    a = History(node("a"), tmp_path / "a")
    b = beside(a, node("b"))
    a.session("first", 90)
    b.session("second", 90)
    a.erase(recordings=30, events=60)
    assert (a.files(), b.files()) == ([], ["second"])
    assert [event["files"] for event in a.events("retention") if "files" in event] == [[[4, 5]]]
    assert a.column("SELECT id FROM sessions") == ["second"]

    eraser = RetentionEraser(b.storage.store, b.storage.sealer, b.storage.recordings, Clock())
    eraser.periods = (1, 1)
    eraser.poll(leads=False)
    assert b.files() == [] and a.column("SELECT id FROM sessions") == ["second"]
    assert a.store_problems() == b.store_problems() == ""
