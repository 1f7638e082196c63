import errno
import os
import signal
import stat
import subprocess
import sys
import threading

import pytest

from recordings.storage import RecordingFolder
from tests.recordings.support import KEY, digest_of


def no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_only_the_owner_can_read(tmp_path):
    folder = RecordingFolder(tmp_path / "root", KEY)
    folder.create("a/b/one.cast").close()
    folder.put("c/two.json", b"{}")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == dict.fromkeys(["root", "a", "b", "c"], 0o700) | {"one.cast": 0o600, "two.json": 0o600}


@pytest.mark.parametrize("name", ["", ".", "../x", "a/../../x", "{outside}/x", "link/x", "a\0b", "a/"])
def test_a_name_cannot_leave_the_root(tmp_path, name):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/link").symlink_to(tmp_path)
    folder = RecordingFolder(tmp_path / "root", KEY)
    uses = (folder.create, folder.open, folder.exists, folder.digest, folder.remove, folder.compact, folder.salvage)
    for use in (*uses, lambda name: folder.put(name, b"")):
        with pytest.raises(ValueError):
            use(name.format(outside=tmp_path))


def test_a_recording_is_never_overwritten(tmp_path):
    folder = RecordingFolder(tmp_path, KEY)
    assert not folder.exists("a")
    folder.create("a").close()
    assert folder.exists("a")
    with pytest.raises(FileExistsError):
        folder.create("a")


def test_writes_survive_kill_9(tmp_path):
    script = (
        "import os, pathlib, sys; from recordings.storage import RecordingFolder\n"
        "sink = RecordingFolder(pathlib.Path(sys.argv[1]), bytes(32)).create('a')\n"
        "sink.write(b'MARK'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert RecordingFolder(tmp_path, KEY).digest("a") == digest_of(b"MARK")


def test_nothing_follows_a_failed_write_and_the_digest_is_of_what_can_be_read(tmp_path, monkeypatch):
    folder, write = RecordingFolder(tmp_path, KEY), os.write
    sink = folder.create("a")
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda fd, data: write(fd, data[:2]))
        sink.write(b"short")
        patch.setattr(os, "write", lambda fd, data: no_space() if len(data) < 10 else write(fd, data[:2]))
        with pytest.raises(OSError, match="No space"):
            sink.write(b"torn")
    with pytest.raises(OSError, match="No space"):
        sink.write(b"with room again")
    assert sink.close() == sink.close() == folder.digest("a") == digest_of(b"short")
    with pytest.raises(OSError, match="closed"):
        sink.write(b"late")


def test_the_file_and_its_folders_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    RecordingFolder(tmp_path, KEY).create("day/a").close()
    RecordingFolder(tmp_path, KEY).put("day/b", b"")
    assert synced == [(tmp_path / name).stat().st_ino for name in ("day/a", "day", "", "day/b", "day", "")]


def test_a_failed_sync_still_closes(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda fd: no_space(seen.append(fd)))
    with pytest.raises(OSError, match="No space"):
        RecordingFolder(tmp_path, KEY).create("a").close()
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(seen[0])


def test_put_replaces_all_or_nothing(tmp_path, monkeypatch):
    folder = RecordingFolder(tmp_path, KEY)
    folder.put("a", b"first")
    folder.put("a", b"second")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError):
        folder.put("a", b"third")
    with folder.open("a") as file:
        assert (file.read(), os.listdir(tmp_path)) == (b"second", ["a"])


def test_removing_takes_a_draft_that_a_crash_left_too(tmp_path):
    folder = RecordingFolder(tmp_path, KEY)
    folder.put("day/a", b"text")
    (tmp_path / "day/.a.part").write_bytes(b"left")
    assert [folder.remove(name) for name in ("day/a", "day/a", "no-day/a")] == [True, False, False]
    assert os.listdir(tmp_path / "day") == []


def test_a_file_removed_while_it_is_compacted_stays_removed(tmp_path, monkeypatch):
    folder, replace = RecordingFolder(tmp_path, KEY), os.replace
    folder.put("a", os.urandom(10_000))
    remover = threading.Thread(target=folder.remove, args=("a",))

    def late(*paths):
        remover.start()
        remover.join(0.1)
        replace(*paths)

    monkeypatch.setattr(os, "replace", late)
    folder.compact("a")
    remover.join()
    assert os.listdir(tmp_path) == []
