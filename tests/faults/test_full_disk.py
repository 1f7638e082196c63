"""The state folder is on a real file system of 24 MB, and it fills."""

import json
from contextlib import ExitStack, closing

import httpx
import pytest

from tests.faults.levers import echoed
from tests.harness.daemon import free_port
from tests.harness.small_disk import SmallDisk
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.slow
HOST = "web-1@bastion"
# It cannot be compressed much, and leaves little on a screen.
FLOOD = r"base64 -w 4000 /dev/urandom | sed 's/.*/\x1b]0;&\x07/'"


@pytest.fixture
def start(start_bastion, sshd):
    def started(config=None):
        listen = {"listen": {"metrics": f"127.0.0.1:{free_port()}"}, "limits": {"drain": "0s"}}
        bastion = start_bastion(listen | (config or {}), serve=False)
        bastion.disk = stack.enter_context(closing(SmallDisk(bastion)))
        sshd.trust(bastion.local("ca", "show", "targets"))
        bastion.start()
        return bastion

    with ExitStack() as stack:
        yield started


def recordings(bastion):
    return list(bastion.disk.path.glob("recordings/*/*"))


def test_the_terminal_that_fills_the_disk_ends_alone_and_retention_frees_it(start):
    bastion = start({"retention": {"recordings": "3s"}})
    bastion.auditor, ana = bastion.user("rita"), bastion.user("ana")
    typists = [client.start("ssh", HOST, "cat") for client in (ana, bastion.user("bruno"))]
    assert all(echoed(typist, "before") for typist in typists)

    done = ana.ssh("-tt", HOST, FLOOD)
    assert done.returncode == 255 and len(done.stdout) > 10 << 20
    assert b"disk is nearly full, and this session was filling it" in done.stdout[-500:] + done.stderr
    assert all(echoed(typist, "after") for typist in typists) and bastion.ready()
    # Coming back gives no new share of the disk.
    assert len(ana.ssh("-tt", HOST, FLOOD).stdout) < 100_000
    alert = bastion.event("alert", code="disk-filling", user="ana")
    assert "filling" in bastion.event("session.end", session=alert["session"])["reason"]
    metrics = httpx.get(f"http://{bastion.config['listen']['metrics']}/metrics", trust_env=False).text
    assert 'bastion_session_limits_total{limit="disk-filling",worker="0"} 2.0' in metrics

    until(lambda: bastion.disk.free > 15 << 20, lambda: bastion.log)
    assert all(echoed(typist, "at last") for typist in typists)
    assert not bastion.events("alert", code="disk-full")
    assert bastion.audit("audit", "verify").startswith("ok")


def test_locks_endings_retention_and_a_restart_work_on_a_disk_that_another_program_keeps_full(start):
    bastion = start()
    ana, bruno, disk = bastion.user("ana"), bastion.user("bruno"), bastion.disk
    cat = ana.start("ssh", HOST, "seq -s, 40000; cat")
    assert len(cat.stdout.readline()) > 100_000 and echoed(cat, "before")
    [recording] = recordings(bastion)
    size = recording.stat().st_size

    disk.fill()
    until(lambda: "No space left" in bastion.http.get("/readyz").text, "/readyz to fail")
    refused = bruno.ssh(HOST, "echo ran")
    assert refused.stdout == b"" and b"No space left" in refused.stderr
    disk.fill()
    bastion.local("lock", "ana", "--reason", "left")
    assert cat.wait(DEADLINE) == 255
    until(lambda: recording.stat().st_size < size * 0.7 and len(recordings(bastion)) == 2, lambda: bastion.log)

    bastion.kill()
    disk.fill()
    bastion.configure({"retention": {"recordings": "1s"}})
    bastion.ready = lambda: listening(bastion)
    bastion.start()
    del bastion.ready
    until(lambda: not recordings(bastion), lambda: bastion.log)
    assert not bastion.ready()

    disk.empty()
    until(bastion.ready, "/readyz to recover")
    assert bruno.ssh(HOST, "echo back").stdout == b"back\n"
    until(lambda: len(list(disk.path.glob("reserve/*"))) == 32, "the reserve to be whole")
    events = list(map(json.loads, bastion.local("audit", "export").splitlines()))
    assert {"lock", "session.end", "transcript", "retention", "disk-full"} <= {e.get("code", e["type"]) for e in events}

    bastion.kill()
    disk.remount_read_only()
    done = bastion.run("audit", "verify")
    assert done.stdout.startswith("ok") and "is read-only" in done.stderr


def listening(bastion):
    try:
        return "No space left" in bastion.http.get("/readyz").text
    except httpx.TransportError:
        return False
