"""`audit verify`, on copies of what a real server stored."""

import hashlib
import shutil
import sqlite3

import pytest

from bastion.archive.storage import open_storage
from bastion.audit.verify import verify
from bastion.base.clock import Clock

pytestmark = pytest.mark.sample(2)


@pytest.fixture(scope="module")
def stopped(start_module_bastion):
    bastion = start_module_bastion()
    bastion.auditor = bastion.user("rita")
    assert bastion.user("ana").ssh("web-1@bastion", "echo hello").stdout == b"hello\n"
    bastion.event("transcript")
    assert bastion.stop() == 0
    return bastion


@pytest.fixture
def state(stopped, tmp_path):
    return shutil.copytree(stopped.state, tmp_path / "state")


def problems(state):
    with open_storage(state, Clock()) as storage:
        return "\n".join(verify(storage.store, storage.log, storage.recordings).problems)


def change(state, script):
    db = sqlite3.connect(state / "bastion.db")
    db.create_function("sha", 2, lambda salt, body: hashlib.sha256(salt + body.encode()).digest())
    db.executescript(script)
    db.close()


def rewrite(state, path):
    """As someone who has the key to the recordings."""
    name = str(path.relative_to(state / "recordings"))
    with open_storage(state, Clock()) as storage, storage.recordings.open(name) as file:
        storage.recordings.put(name, file.read().replace(b"hello", b"howdy"))


def test_an_untouched_store_verifies(stopped):
    assert "ok: the log verifies" in stopped.local("audit", "verify")


LAST = "(SELECT max(seq) FROM events)"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("UPDATE events SET body = body || ' ' WHERE seq = 3", "event 3 was changed"),
        ("UPDATE events SET body = body || ' ', digest = sha(salt, body || ' ') WHERE seq = 3", "changed or moved"),
        ("UPDATE events SET body = NULL WHERE seq = 3", "event 3 was erased"),
        ("UPDATE events SET digest = 'text' WHERE seq = 3", "event 3 cannot be read"),
        ("UPDATE events SET user = 'other' WHERE seq = 3", "columns of event 3"),
        ("DELETE FROM events WHERE seq = 3", "event 3 is missing"),
        (
            "UPDATE events SET seq = seq - 99 WHERE seq IN (2, 3); UPDATE events SET seq = -94 - seq WHERE seq < 0",
            "moved",
        ),
        (f"DELETE FROM events WHERE seq = {LAST}", "cut off"),
        ("DELETE FROM events WHERE seq > 1; DELETE FROM checkpoints WHERE size > 1", "cut off"),
        ("DELETE FROM events; DELETE FROM checkpoints; DELETE FROM log_head", "cut off"),
        (f"DELETE FROM checkpoints WHERE size = {LAST}", "not covered"),
        ("UPDATE checkpoints SET note = 'x' || note", "not valid"),
        ("UPDATE policies SET text = CAST('x' AS BLOB)", "is changed"),
        ("DELETE FROM policies", "is missing"),
        ("DELETE FROM sessions", "listing of session"),
        ("UPDATE sessions SET user = 'other'", "listing of session"),
        ("UPDATE recordings SET name = 'other'", "listing of recording"),
    ],
)
def test_a_change_to_the_database_is_named(state, script, said):
    assert problems(state) == ""
    change(state, script)
    assert said in problems(state)


@pytest.mark.parametrize("pattern", ["*.cast", "*.transcript.json"])
def test_a_changed_or_missing_recording_is_named(state, pattern):
    path = next(state.rglob(pattern))
    stored = path.read_bytes()
    for damaged in (stored[:-1], stored[:-20] + bytes([stored[-20] ^ 1]) + stored[-19:]):
        path.write_bytes(damaged)
        assert f"{path.name}) was changed" in problems(state)
    path.write_bytes(stored)
    rewrite(state, path)
    assert f"{path.name}) was changed" in problems(state)
    path.unlink()
    assert f"{path.name}) is missing" in problems(state)


def test_the_kept_checkpoint_is_needed(state):
    (state / "checkpoint").unlink()
    assert "checkpoint beside the database is missing" in problems(state)


def test_the_verbs_say_so_and_fail(stopped, state, tmp_path):
    from tests.harness.bastion import Bastion

    copy = Bastion(tmp_path, stopped.issuer, forks=stopped.forks)
    copy.configure({}, {})
    path = next(state.rglob("*.cast"))
    rewrite(state, path)
    checked, replayed = copy.run("audit", "verify"), copy.run("replay", path.name.partition(".")[0])
    copy.close()
    assert checked.returncode == 1 and checked.stdout.startswith("FAILED: recording")
    assert replayed.returncode == 1 and "was changed" in replayed.stderr and "howdy" not in replayed.stdout
