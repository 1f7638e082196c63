"""The limits on one user's sessions, and on one session's recording."""

import asyncio
import multiprocessing
from contextlib import closing
from types import SimpleNamespace

import pytest

from bastion.base.reserve import DiskRoom
from bastion.gate.disk_shares import DiskShares
from bastion.store.session_counts import SessionCounts
from protocols.contract import Action, Code, Column, Outcome, Pair, Refused
from tests.harness.inside import Inside, Screen
from tests.harness.waiting import DEADLINE

TARGETS = {
    "host": {"protocol": "ssh", "address": "127.0.0.1:1"},
    "shop": {"protocol": "postgres", "address": "127.0.0.1:1", "database": "shop", "logins": {"app": {"env": "HOME"}}},
}
GRANT = {"groups": ["engineering"], "logins": ["app"]}
POLICY = {
    "grant": [
        {"id": "host", "targets": ["host"], **GRANT},
        {"id": "shop", "targets": ["shop"], "verbs": ["read"], **GRANT},
    ]
}


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    config = {"targets": TARGETS, "limits": {"sessions_per_user": 2, "recording_per_session": "100KB"}}
    with closing(Inside(tmp_path_factory.mktemp("limits"), config, POLICY)) as made:
        yield made


def test_a_users_sessions_are_counted_over_all_protocols_and_nobody_elses_are_refused(inside, login):
    first = inside.admit(login, "host")
    inside.admit(login, "shop")
    with pytest.raises(Refused, match=r"has 2 sessions open.*limits.sessions_per_user") as refused:
        inside.admit(login, "host")
    assert refused.value.code == Code.TOO_MANY and refused.value.logged
    assert inside.services.health.limits_reached["sessions-per-user"] == 1
    inside.admit(inside.login("someone else"), "host")
    first.close("done")
    inside.run(asyncio.sleep(0.01))
    inside.admit(login, "host")


def _hold(state, pipe):
    counts = SessionCounts(state, 1, 3)
    pipe.send([counts.add("Ana", 5) for _ in range(4)])
    pipe.recv()
    pipe.send(counts.remove("Ana"))
    pipe.recv()


def test_workers_see_each_others_counts_and_those_of_a_dead_one_go(tmp_path):
    pipe, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=_hold, args=(tmp_path, theirs), daemon=True)
    worker.start()
    with closing(SessionCounts(tmp_path, 0, 3)) as counts:
        assert pipe.poll(DEADLINE) and all(pipe.recv())
        assert [counts.add(user, 5) for user in ("ana", "ana", "bruno")] == [True, False, True]
        pipe.send(None)
        pipe.recv()
        assert [counts.add("ana", 5) for _ in range(2)] == [True, False]
        worker.kill()
        worker.join()
        assert [counts.add("ana", 5) for _ in range(4)] == [True, True, True, False]


async def commands(session):
    while True:
        permit = await session.begin(Action((Pair("exec"),), "yes", "yes", recorded=True), Screen())
        await permit.stream.feed(b"y" * 30_000 + b"\n")
        permit.finish(Outcome("ok"))


async def statements(session):
    await session.begin(Action((), "connect to shop", read_only=True, recorded=True), Screen())
    while True:
        permit = await session.begin(Action((Pair("select", "t"),), "select", read_only=True), Screen())
        await permit.table.feed([Column("a")], [[b"y" * 3000]], 1, 3000)
        permit.finish(Outcome("ok"))


@pytest.mark.parametrize(("target", "work"), [("host", commands), ("shop", statements)])
def test_a_session_that_records_too_much_ends_alone(inside, login, target, work):
    session, other = inside.admit(login, target), inside.admit(login, target)
    with pytest.raises(Refused, match=r"limit of 100KB \(limits.recording_per_session\)"):
        inside.run(work(session))
    size = sum(path.stat().st_size for path in inside.state.glob(f"recordings/*/{session.view.id}*"))
    assert 80_000 < size <= 100 << 10
    assert "limit of 100KB" in session.ended.result() and not other.ended.done()
    assert inside.services.health.obstacle is None
    assert inside.services.audit.counts["alert", session.policy.target.protocol, "recording-limit"] == 1


def test_on_a_short_disk_the_session_whose_events_fill_it_ends_alone(inside, login, monkeypatch):
    busy, quiet = inside.admit(login, "host"), inside.admit(login, "host")

    async def act(session, times):
        for _ in range(times):
            action = Action((), "an action with no recording", read_only=True)
            (await session.begin(action, Screen())).finish(Outcome("ok"))
        await inside.gate.sweep()

    inside.run(act(busy, 100))
    short = DiskRoom(free=1 << 20, reserved=0, reserve_size=0, margin=2 << 20)
    monkeypatch.setattr(inside.services.health.reserve, "measure", lambda recount: short)
    inside.run(act(busy, 20))
    assert not busy.ended.done()
    inside.run(act(busy, 20))
    inside.run(act(quiet, 3))
    assert "this session was filling it" in busy.ended.result() and not quiet.ended.done()

    for _ in range(2):
        busy.close("ended")
        inside.run(asyncio.sleep(0.01))
        inside.run(act(busy := inside.admit(login, "host"), 10))
    with pytest.raises(Refused, match="keep filling it; try again"):
        inside.admit(login, "host")
    inside.admit(inside.login("a bystander"), "host")


@pytest.mark.parametrize(("loss", "allowed"), [(0, [True] * 4), (1, [True, False, False, False])])
def test_shares_begin_afresh_only_on_a_disk_that_stays_level(loss, allowed):
    now, taken = 0, []
    shares = DiskShares(SimpleNamespace(monotonic=lambda: now))
    for now in range(0, 2400, 600):
        shares.follow(room := DiskRoom(free=80_000 - loss * now, reserved=0, reserve_size=0, margin=1 << 20))
        taken.append(shares.take("ana", 6000, room.spare))
    assert taken == allowed
