"""The keeper's work on a disk that has little room."""

import os

import pytest

from bastion.archive.storage import open_storage
from bastion.archive.transcripts import TranscriptWorker
from bastion.base import reserve
from bastion.base.clock import Clock
from bastion.base.reserve import DiskReserve
from tests.harness.history import DAY, WHERE, History, hold

MIB = 1 << 20


@pytest.fixture
def past(tmp_path):
    with open_storage(tmp_path, Clock()) as storage:
        yield History(storage, tmp_path)


@pytest.fixture
def set_free(monkeypatch):
    return lambda size: monkeypatch.setattr(reserve, "_free", lambda folder: size)


def recorded(past, session, size):
    """A command with output that cannot be compressed much. It ended two days ago, and has no transcript yet."""
    name, files = f"day/{session}.1.cast", past.storage.recordings
    sink = files.create(name)
    sink.write(
        b'{"version":2,"width":80,"height":24}\n[0,"o","%s"]\n'
        % os.urandom(size).hex("\n", 40).encode().replace(b"\n", b"\\n")
    )
    action = {"step": 1, "recording": name, "decision": "allow"}
    ending = action | {"recording_sha256": sink.close().sha256}
    for kind, more in {"session.start": {}, "action": action, "action.end": ending, "session.end": {}}.items():
        past.add(2, kind, **WHERE | {"session": session} | more)


def transcribed(past):
    return {event["session"]: event.get("reason") for event in past.events("transcript")}


def test_a_transcript_that_does_not_fit_waits_for_room_and_holds_up_no_other(past, set_free):
    recorded(past, "a-big", 40_000)
    recorded(past, "b-small", 10)
    file, worker = past.state / "recordings/day/a-big.1.cast", TranscriptWorker(past.storage, Clock())
    size = file.stat().st_size
    set_free(past.storage.store.reserve.measure().reserve_size * 3 // 2 + 20_000)
    worker.catch_up()
    assert transcribed(past) == {"b-small": None} and file.stat().st_size == size
    set_free(1000 * MIB)
    worker.catch_up()
    assert transcribed(past) == {"b-small": None, "a-big": None} and file.stat().st_size < size
    assert past.store_problems() == ""


@pytest.mark.parametrize("is_held", [False, True])
def test_retention_does_not_wait_for_a_transcript_that_does_not_fit(past, set_free, is_held):
    recorded(past, "big", 40_000)
    if is_held:
        hold(past, user=WHERE["user"])
    set_free(past.storage.store.reserve.measure().reserve_size * 3 // 2 + 20_000)
    worker = TranscriptWorker(past.storage, Clock())
    worker.period = DAY
    worker.catch_up()
    past.erase(recordings=1)
    assert (past.files(), transcribed(past)) == (
        (["big"], {}) if is_held else ([], {"big": "the disk had no room for it"})
    )


def test_erased_events_give_their_room_back_to_a_short_disk(past, set_free):
    past.storage.sealer.add([past.encode(9, "login", reason="x" * 900) for _ in range(600)])
    past.storage.store.scrub()
    size = (past.state / "bastion.db").stat().st_size
    set_free(30 * MIB)
    past.erase(events=1)
    assert (past.state / "bastion.db").stat().st_size < size - 600 * 700
    assert past.store_problems() == ""


def test_work_that_can_wait_leaves_the_last_of_the_reserve(tmp_path, set_free):
    kept = DiskReserve(tmp_path)
    kept.fill()
    whole = kept.measure().reserved
    set_free(0)
    with pytest.raises(OSError, match="No space"):
        for _ in range(100):
            kept.make_room_or_raise(1000)
    assert kept.measure().is_exhausted and kept.measure().reserved == whole // 4
    kept.make_room()
    kept.fill()
    assert 0 < kept.measure().reserved < whole // 4
