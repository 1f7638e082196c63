"""The database answers everything but the poll for revocations."""

import pytest

from tests.faults.levers import echoed
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.sample(3)


@pytest.mark.parametrize("how", ["fails", "crashes", "hangs"])
def test_logins_and_sessions_end_with_the_lease(bastion, ana, how):
    session = ana.start("ssh", "web-1@bastion", "cat")
    assert echoed(session, "before")
    master = ["-S", ana.home / "master", "bastion"]
    idle = ana.start("ssh", "-M", "-N", *master)
    until((ana.home / "master").exists, "a connection with no session")

    with bastion.levers.pulled(poll=how):
        until(lambda: "the database is out of reach" in bastion.http.get("/readyz").text, "/readyz to fail")
        assert echoed(session, "meanwhile")
        assert b"web-1" in ana.ssh(*master, "ls").stdout
        bastion.levers.elapse(30)
        assert session.wait(DEADLINE) == 255
        assert b"the database has been out of reach for 30 seconds" in session.stderr.read()
        assert idle.wait(DEADLINE) == 255
        refused = ana.ssh("web-1@bastion", "echo new")
        assert refused.stdout == b"" and b"out of reach" in refused.stderr
        assert not bastion.ready()

    until(bastion.ready, "/readyz to recover")
    assert ana.ssh("web-1@bastion", "echo back").stdout == b"back\n"


def test_the_lease_also_needs_sight_of_approvals_that_were_taken_back(bastion, ana):
    session = ana.start("ssh", "web-1@bastion", "cat")
    assert echoed(session, "before")
    with bastion.levers.pulled(approvals="refresh"):
        until(lambda: not bastion.ready(), "/readyz to fail")
        bastion.levers.elapse(30)
        assert session.wait(DEADLINE) == 255
    until(bastion.ready, "/readyz to recover")


def test_neither_a_paused_process_nor_a_write_that_fails_costs_a_session(bastion, ana):
    session = ana.start("ssh", "web-1@bastion", "cat")
    assert echoed(session, "before")
    with bastion.levers.pulled(approvals="close_stale"):
        bastion.levers.elapse(31)
        assert ana.ssh("web-1@bastion", "sleep 0.5; echo new").stdout == b"new\n"
        assert bastion.ready() and echoed(session, "after")
