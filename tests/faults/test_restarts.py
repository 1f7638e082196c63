"""What a server finds when it starts again, and how it stops."""

import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from bastion.base.disk import locked
from tests.faults.levers import echoed
from tests.harness.daemon import listening
from tests.harness.waiting import DEADLINE, until

# Each starts the server again. `audit/test_sealing.py` holds the same guards without one.
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def own(start_module_bastion):
    bastion = start_module_bastion({"limits": {"drain": "10m", "notice": "0s"}})
    return bastion, bastion.user("ana")


def copy(source, destination):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(destination)) as new:
        old.backup(new)


def test_a_power_cut_that_tears_the_journal_and_a_recording(own):
    bastion, ana = own
    assert echoed(ana.start("ssh", "web-1@bastion", "cat"), "KEPT")
    action = bastion.event("action", text="cat")
    recording = bastion.state / "recordings" / action["recording"]
    until(lambda: b"KEPT" in bastion.stored()[recording], "the recording to be written")
    with locked(bastion.state / "journal/.sealing"):
        assert ana.ssh("web-1@bastion", "echo unsealed").returncode == 0
        bastion.kill()
    # As after a failed sync, a later segment repeats the first. Then the power goes, in the middle of two writes.
    first = max(bastion.state.glob("journal/*.log"), key=lambda path: path.stat().st_size)
    lines = first.read_bytes()
    first.with_name(first.name.partition(".")[0] + ".000000009.log").write_bytes(lines + b'0badcafe {"v":1,"id":"ha')
    with recording.open("ab") as file:
        file.write(b"\0\0\0\x40torn" + bytes(500))
    bastion.start()

    events = bastion.events()
    journalled = [json.loads(line[9:].partition(b"\t")[0])["id"] for line in lines.splitlines() if line]
    assert [event["id"] for event in events if event["id"] in journalled] == journalled
    assert [event["text"] for event in events if event["type"] == "action"][-2:] == ["cat", "echo unsealed"]
    assert [event["text"] for event in events if event["type"] == "journal.torn"] == ['0badcafe {"v":1,"id":"ha']
    (end,) = [event for event in events if event["type"] == "action.end" and event["session"] == action["session"]]
    assert end["reason"].startswith("outcome unknown")
    assert "KEPT" in bastion.local("replay", action["session"], "--cast")
    assert "ok" in bastion.local("audit", "verify")


def test_an_older_database_is_not_extended_until_its_advice_is_taken(own, tmp_path):
    bastion, ana = own
    database, checkpoint = bastion.state / "bastion.db", bastion.state / "checkpoint"
    copy(database, tmp_path / "backup.db")
    assert ana.ssh("web-1@bastion", "echo after the backup").returncode == 0
    assert bastion.stop() == 0
    signed = checkpoint.read_bytes()
    copy(tmp_path / "backup.db", database)

    refused = bastion.run("serve")
    assert refused.returncode == 1 and "Traceback" not in refused.stderr
    assert "restored from an older backup" in refused.stderr and f"move {checkpoint}" in refused.stderr
    assert checkpoint.read_bytes() == signed

    shutil.move(checkpoint, tmp_path / "proof")
    bastion.start()
    assert ana.ssh("web-1@bastion", "echo again").stdout == b"again\n"


def test_after_sigterm_nobody_new_gets_in_and_a_session_may_finish(own):
    bastion, ana = own
    session = ana.start("ssh", "web-1@bastion", "cat # draining")
    assert echoed(session, "before")
    bastion.process.send_signal(signal.SIGTERM)
    until(lambda: not listening(bastion.port), "the listener to close")
    assert "stopping" in bastion.http.get("/readyz").text
    assert echoed(session, "meanwhile")
    assert session.communicate(b"last words", DEADLINE)[0] == b"last words" and session.returncode == 0
    assert bastion.daemon.process.wait(DEADLINE) == 0
    assert not list(bastion.state.glob("journal/*.log"))
    assert bastion.events("action.end")[-1]["outcome"] == "ok"
    bastion.start()
