"""From the journal to the log, with each write failed before and after it takes effect."""

import asyncio
import errno
import os
import shutil
import sqlite3

import pytest

from bastion.audit import journal as journals
from bastion.audit.journal import JournalError, frame
from bastion.audit.log import LogError
from bastion.audit.verify import verify
from bastion.store.database import StoreError


def texts(events):
    return [event.get("text") for event in events if event["type"] == "login"]


def test_events_are_sealed_once_in_order_across_segments(with_journal, make, sealed, monkeypatch, tmp_path):
    monkeypatch.setattr(journals, "SEGMENT_BYTES", 300)

    async def work(journal):
        for number in range(30):
            journal.append(make(text=str(number)))
            await journal.sync()
            if number % 7 == 0:
                assert len(sealed()) == number + 1

    with_journal(work)
    assert texts(sealed()) == [str(number) for number in range(30)]
    assert not list((tmp_path / "journal").glob("*.lo*"))


def test_callers_that_come_together_share_a_sync_and_wait_for_it(with_journal, make, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_size))
    monkeypatch.setattr(journals, "sync_folder", lambda folder: None)

    async def commit(journal):
        journal.append(make())
        await journal.sync()
        return list(synced)

    async def work(journal):
        return await asyncio.gather(*(commit(journal) for _ in range(20)))

    assert with_journal(work) == [[20 * len(frame(make()))]] * 20


def test_what_nobody_waits_for_is_synced_too(with_journal, make, monkeypatch):
    async def work(journal):
        synced, loop = asyncio.Event(), asyncio.get_running_loop()
        monkeypatch.setattr(os, "fsync", lambda file: loop.call_soon_threadsafe(synced.set))
        journal.append(make())
        return await asyncio.wait_for(synced.wait(), 30)

    assert with_journal(work)


@pytest.mark.parametrize("written", [0, 20])
def test_a_full_disk_refuses_then_recovers_and_loses_nothing(with_journal, make, sealed, monkeypatch, written):
    write = os.write

    def full(file, data):
        write(file, data[:written])
        raise OSError(errno.ENOSPC, "No space left on device")

    async def work(journal):
        journal.append(make(text="before"))
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", full)
            with pytest.raises(JournalError, match="No space"):
                journal.append(make(text="refused"))
            journal.keep(make(text="had happened"))
            with pytest.raises(JournalError):
                await journal.sync()
        journal.append(make(text="after"))
        assert journal.failure is None

    with_journal(work)
    assert texts(sealed()) == ["before", "had happened", "after"]


@pytest.mark.parametrize("lost", [True, False])
def test_what_a_failed_sync_may_have_lost_is_written_again(with_journal, make, sealed, monkeypatch, lost):
    def failing(file):
        if lost:
            os.ftruncate(file, 0)
        raise OSError(errno.EIO, "Input/output error")

    async def work(journal):
        journal.append(make(text="one"))
        with monkeypatch.context() as patch, pytest.raises(JournalError):
            patch.setattr(os, "fsync", failing)
            await journal.sync()
        await journal.sync()

    with_journal(work)
    assert texts(sealed()) == ["one"]


@pytest.mark.parametrize("fails", [None, "fsync", "write", "rename"])
def test_a_draft_is_logged_where_it_is_appended_whatever_fails(
    with_journal, make, sealed, monkeypatch, tmp_path, fails
):
    def failing(*_):
        raise OSError(errno.EIO, "Input/output error")

    async def work(journal):
        journal.append(make(text="one"))
        with monkeypatch.context() as patch:
            if fails:
                patch.setattr(os, fails, failing)
            draft = journal.draft(body := make(text="long"))
            journal.draft(make(text="dropped"))
            if fails == "write":
                patch.undo()
            journal.append(make(text="two"))
            if not fails:
                assert texts(sealed()) == ["one", "two"]
            journal.append(body, draft)
            journal.append(make(text="three"))
            if fails == "fsync":
                with pytest.raises(JournalError):
                    await journal.sync()
        await journal.sync()
        assert not list((tmp_path / "journal").glob("*.draft"))

    with_journal(work)
    assert texts(sealed()) == ["one", "two", "long", "three"]


def test_a_sync_includes_the_segment_before_a_draft(with_journal, make, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_size))
    monkeypatch.setattr(journals, "sync_folder", lambda folder: None)

    async def work(journal):
        journal.append(first := make(text="one"))
        journal.append(second := make(text="long"), journal.draft(second))
        await journal.sync()
        assert synced == [len(frame(first)), len(frame(second))]

    with_journal(work)


def test_a_dead_writers_draft_is_deleted_and_not_logged(make, sealed, tmp_path):
    (tmp_path / "journal/dead.lock").touch()
    (draft := tmp_path / "journal/dead.0a.draft").write_bytes(frame(make(text="never")))
    assert (texts(sealed()), draft.exists()) == ([], False)


def test_a_torn_tail_and_a_damaged_line_are_cut_and_logged(make, sealed, tmp_path):
    lines = [frame(make(text=text)) for text in ("one", "two", "three", "four")]
    content = lines[0] + lines[1].replace(b"two", b"2wo") + lines[2] + lines[3][:40]
    (tmp_path / "journal/dead.000000001.log").write_bytes(content)
    events = sealed()
    assert [event["type"] for event in events] == ["login", "journal.damaged", "login", "journal.torn"]
    assert (texts(events), events[-1]["size"]) == (["one", "three"], 40)


def test_a_live_writers_half_line_is_left_for_later(with_journal, make, sealed, tmp_path):
    async def work(journal):
        journal.append(make(text="one"))
        line = frame(make(text="two"))
        with next((tmp_path / "journal").glob("*.log")).open("ab", buffering=0) as file:
            file.write(line[:30])
            assert len(sealed()) == 1
            file.write(line[30:])

    with_journal(work)
    assert [event["text"] for event in sealed()] == ["one", "two"]


@pytest.mark.parametrize("step", ["append", "keep"])
def test_a_crash_while_sealing_doubles_nothing(with_journal, make, sealed, storage, monkeypatch, step):
    async def work(journal):
        journal.append(make(text="one"))

    with_journal(work)
    real = getattr(storage.log, step)

    def crash(*arguments):
        real(*arguments)
        raise OSError

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(storage.log, step, crash)
        storage.sealer.seal()
    assert texts(sealed()) == ["one"]
    assert verify(storage.store, storage.log, storage.recordings).problems == []


def test_what_a_dead_process_left_open_is_ended_and_a_live_ones_is_not(with_journal, make, sealed, storage):
    where = {"session": "s", "user": "ana", "target": "web-1", "protocol": "ssh", "policy": "p"}
    storage.recordings.put("s.1.cast", b"up to the cut")

    async def work(journal):
        journal.append(make("session.start", **where))
        journal.append(make("action", step=1, decision="allow", recording="s.1.cast", **where))
        assert len(sealed()) == 2

    with_journal(work)
    action, session = sealed()[2:]
    assert (action["type"], action["outcome"], action["recording_size"]) == ("action.end", "unknown", 13)
    assert (session["type"], session["reason"], session["user"]) == ("session.end", "interrupted", "ana")
    assert len(sealed()) == 4


def test_a_log_restored_from_an_older_backup_is_not_extended(storage, make, tmp_path):
    storage.sealer.add([make()])
    live, backup = sqlite3.connect(tmp_path / "bastion.db"), sqlite3.connect(":memory:")
    live.backup(backup)
    storage.sealer.add([make()])
    backup.backup(live)
    with pytest.raises(LogError, match=r"older backup.*move .*checkpoint"):
        storage.sealer.add([make()])
    shutil.move(tmp_path / "checkpoint", tmp_path / "proof")
    storage.sealer.add([make()])
    assert storage.log.kept().size == 2


def test_a_changed_head_is_not_signed(storage, make, tmp_path):
    storage.sealer.add([make()])
    with sqlite3.connect(tmp_path / "bastion.db") as db:
        db.execute("UPDATE log_head SET frontier = zeroblob(32)")
    with pytest.raises(LogError, match="does not match"):
        storage.sealer.add([make()])


def test_the_migrations_build_todays_schema(storage):
    from alembic.autogenerate import compare_metadata
    from alembic.migration import MigrationContext

    from bastion.store.tables import hosts

    with storage.store.reading() as db:
        assert compare_metadata(MigrationContext.configure(db), hosts.metadata) == []


def test_a_later_releases_database_is_left_alone(storage, tmp_path):
    from bastion.store.database import Store

    with sqlite3.connect(tmp_path / "bastion.db") as db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StoreError, match="later release"):
        Store(tmp_path)
