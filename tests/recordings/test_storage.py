import errno
import hashlib
import os
import signal
import stat
import subprocess
import sys

import pytest

from recordings.storage import Digest, Folder


def digest_of(data):
    return Digest(len(data), hashlib.sha256(data).hexdigest())


def no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_only_the_owner_can_read(tmp_path):
    folder = Folder(tmp_path / "root")
    folder.create("a/b/one.cast").close()
    folder.put("c/two.json", b"{}")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == dict.fromkeys(["root", "a", "b", "c"], 0o700) | {"one.cast": 0o600, "two.json": 0o600}


@pytest.mark.parametrize("name", ["", ".", "../x", "a/../../x", "{outside}/x", "link/x", "a\0b", "a/"])
def test_a_name_cannot_leave_the_root(tmp_path, name):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/link").symlink_to(tmp_path)
    folder = Folder(tmp_path / "root")
    for use in (folder.create, folder.open, folder.exists, folder.digest, lambda name: folder.put(name, b"")):
        with pytest.raises(ValueError):
            use(name.format(outside=tmp_path))


def test_a_recording_is_never_overwritten(tmp_path):
    folder = Folder(tmp_path)
    assert not folder.exists("a")
    folder.create("a").close()
    assert folder.exists("a")
    with pytest.raises(FileExistsError):
        folder.create("a")


def test_writes_survive_kill_9(tmp_path):
    script = (
        "import os, pathlib, sys; from recordings.storage import Folder\n"
        "sink = Folder(pathlib.Path(sys.argv[1])).create('a'); sink.write(b'MARK'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert (tmp_path / "a").read_bytes() == b"MARK"


def test_the_digest_is_of_what_reached_the_file(tmp_path, monkeypatch):
    folder, write = Folder(tmp_path), os.write
    sink = folder.create("a")
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", lambda fd, data: no_space() if data[0] == ord("!") else write(fd, data[:2]))
        sink.write(b"short")
        with pytest.raises(OSError, match="No space"):
            sink.write(b"ab!cd")
    assert sink.close() == sink.close() == folder.digest("a") == digest_of(b"shortab")
    with pytest.raises(OSError, match="closed"):
        sink.write(b"late")


def test_the_file_and_its_folders_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    Folder(tmp_path).create("day/a").close()
    Folder(tmp_path).put("day/b", b"")
    assert synced == [(tmp_path / name).stat().st_ino for name in ("day/a", "day", "", "day/b", "day", "")]


def test_a_failed_sync_still_closes(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda fd: no_space(seen.append(fd)))
    with pytest.raises(OSError, match="No space"):
        Folder(tmp_path).create("a").close()
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fstat(seen[0])


def test_put_replaces_all_or_nothing(tmp_path, monkeypatch):
    folder = Folder(tmp_path)
    folder.put("a", b"first")
    folder.put("a", b"second")
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError):
        folder.put("a", b"third")
    with folder.open("a") as file:
        assert (file.read(), os.listdir(tmp_path)) == (b"second", ["a"])
