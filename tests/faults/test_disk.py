"""While the evidence cannot be kept, nothing reaches a target. Afterwards all goes on, with no restart."""

import errno
import os

import pytest

from bastion.audit.sealer import HEARTBEAT
from bastion.base.disk import locked
from tests.harness.waiting import until


def assert_refused(bastion, ana, api, web, reason):
    before = len(web.asked)
    for method in ("POST", "GET") * 3:
        answer = api.request(method, "/refused")
        assert answer.status_code == 503 and reason in answer.text
        ready = bastion.http.get("/readyz")
        assert ready.status_code == 503 and reason in ready.text
    assert len(web.asked) == before
    done = ana.ssh("web-1@bastion", "echo ran")
    assert done.stdout == b"" and reason.encode() in done.stderr


def assert_recovered(bastion, api, web, *paths):
    until(bastion.ready, "/readyz to recover")
    after = web.serving("fine")
    assert api.post(after).status_code == 200
    bastion.event("action", text=f"POST {after}")
    texts = [event["text"] for event in bastion.events("action")]
    assert [sum(text.endswith(path) for text in texts) for path in (*paths, after)] == [1] * (len(paths) + 1)
    assert "ok" in bastion.audit("audit", "verify")


@pytest.mark.parametrize(
    "fault", [{"write": errno.ENOSPC}, {"fsync": errno.EIO, "stall": 0.1}], ids=["disk full", "failed sync"]
)
def test_a_journal_that_fails(bastion, ana, api, web, fault):
    before = web.serving("fine")
    assert api.get(before).status_code == 200
    with bastion.levers.pulled(**fault):
        assert_refused(bastion, ana, api, web, os.strerror(fault.get("write") or fault["fsync"]))
    assert_recovered(bastion, api, web, before)


def test_sealing_that_is_far_behind(bastion, ana, api, web):
    meanwhile = web.serving("fine")
    with locked(bastion.state / "journal/.sealing"):
        # Or the server might notice the last pass only after the time has passed.
        (bastion.state / "journal" / HEARTBEAT).unlink()
        assert api.post(meanwhile).status_code == 200
        bastion.levers.elapse(60)
        assert bastion.ready()
        bastion.levers.elapse(61)
        assert_refused(bastion, ana, api, web, "has not been sealed for over 120 seconds")
    assert_recovered(bastion, api, web, meanwhile)
