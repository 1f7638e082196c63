"""What a keeper clears out of its spool, and when. The bucket is in memory."""

import json
from dataclasses import replace
from functools import partial

import pytest
from sqlalchemy import insert, select, update

from bastion.archive import uploads
from bastion.archive.storage import open_storage, pending_hash
from bastion.base.clock import Clock
from bastion.store.tables import events, recordings
from recordings import spool
from recordings.spool import Spool
from recordings.storage import NotYetUploaded
from tests.harness.waiting import until
from tests.recordings.support import NAME, Faulty, Memory, read

TRANSCRIPT = "day/session.1.transcript.json"


@pytest.fixture
def storage(tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "_LEFTOVER_SECONDS", -1)
    monkeypatch.setattr(uploads, "ALERT_SECONDS", 0)
    monkeypatch.setattr(spool, "ARRIVAL_SECONDS", 0)
    with open_storage(tmp_path, Clock()) as plain:
        key, bucket = plain.authorities.recording_key, Faulty(Memory())
        yield replace(plain, recordings=Spool(tmp_path / "recordings", key, bucket, partial(pending_hash, plain.store)))


def listed(storage, state):
    row = {"name": NAME, "terminal": False, "policy": "", "state": state, "sha256": "0" * 64}
    with storage.store.writing() as db:
        if not db.execute(update(recordings).values(row)).rowcount:
            db.execute(insert(recordings).values(session="session", step=1, **row))


def tend(keeper):
    keeper.stream()
    keeper.settle()


def test_files_stay_on_disk_until_they_are_delivered_and_transcribed(storage):
    folder, keeper = storage.recordings, uploads.UploadWorker(storage, Clock())
    for name in (NAME, TRANSCRIPT):
        folder.put(name, b"content")
    folder.deliver([NAME, TRANSCRIPT])
    for state in ("open", "closed"):
        listed(storage, state)
        tend(keeper)
        assert uploads.move(storage) == 0 and folder.is_local(NAME) and folder.is_local(TRANSCRIPT)
    listed(storage, "transcribed")
    tend(keeper)
    assert not list(folder.files()) and read(folder) == read(folder, TRANSCRIPT) == b"content"


def test_only_one_without_a_transcript_can_be_late(storage):
    listed(storage, "closed")
    with pytest.raises(NotYetUploaded):
        storage.recordings.exists(NAME)
    listed(storage, "transcribed")
    assert not storage.recordings.exists(NAME)


def test_files_from_before_the_bucket_are_moved_but_not_one_that_is_being_written(storage):
    folder = storage.recordings
    folder.put(NAME, b"old")
    sink = folder.create("day/live.1.cast")
    sink.write(b"new")
    assert uploads.move(storage) == 1 and read(folder) == b"old"
    keeper = uploads.UploadWorker(storage, Clock())
    for _ in range(3):
        tend(keeper)
    assert [name for name, _ in folder.files()] == ["day/live.1.cast"]
    sink.close()
    until(lambda: tend(keeper) or not list(folder.files()))
    assert sorted(folder.bucket.sizes("")) == ["day/live.1.cast", NAME]


def test_an_outage_raises_one_alert(storage):
    def alerts():
        tend(keeper)
        with storage.store.reading() as db:
            return [json.loads(body)["code"] for body in db.scalars(select(events.c.body).filter_by(type="alert"))]

    folder, keeper = storage.recordings, uploads.UploadWorker(storage, Clock())
    folder.bucket.away = True
    sink = folder.create(NAME)
    sink.write(b"waiting")
    assert until(alerts) == alerts() == alerts() == ["bucket"] and folder.backlog().away
    folder.bucket.away = False
    until(lambda: tend(keeper) or not folder.backlog().files)
    assert alerts() == ["bucket"] and not folder.backlog().away
    sink.close()
