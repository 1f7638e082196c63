"""What stays true while a reload is spread over turns of the loop, under a flood, and in a very long session."""

import asyncio
import json
from contextlib import closing
from functools import partial

import pytest

from protocols.contract import Action, Code, Column, Pair, Refused
from recordings import statement_log
from recordings.transcript import TranscriptLimits
from tests.harness.history import History
from tests.harness.inside import Inside, Screen

GRANT = {"id": "data", "groups": ["engineering"], "targets": ["shop", "host"], "logins": ["app"]}
MASK = {"id": "new", "targets": ["shop"], "fields": {"orders.email": "email"}}
RULE = {"id": "new", "targets": ["shop"], "when": {"verbs": ["select"]}, "then": "deny"}


@pytest.fixture
def core(inside, tmp_path):
    targets = {"shop": inside.config["targets"]["shop"], "host": {"protocol": "ssh", "address": "127.0.0.1:1"}}
    with closing(Inside(tmp_path, {"targets": targets}, {"grant": [GRANT]})) as made:
        yield made


def change_policy(core, **more):
    core.policy = core.policy | more
    core.services.config.snapshot = core.files()


@pytest.mark.parametrize("change", [{"mask": [MASK]}, {"rule": [RULE]}], ids=["mask", "rule"])
def test_a_session_that_acts_before_its_turn_does_not_get_the_old_policy(core, change):
    session = core.admit(core.login(), "shop")
    change_policy(core, **change)
    with pytest.raises(Refused, match=r"the policy changed|refused by rule new"):
        core.run(session.begin(Action((Pair("select", "public.orders"),), "select", "select"), Screen()))


def test_output_that_flows_before_a_session_s_turn_gets_the_new_masks_or_stops(core):
    session = core.admit(core.login(), "host")
    stream = core.run(session.begin(Action((Pair("exec"),), "tail", "tail", recorded=True), Screen())).stream
    assert core.run(stream.feed(b"ana@example.com\n")) == b"ana@example.com\n"
    change_policy(core, mask=[{"id": "new", "targets": ["host"], "detect": ["email"]}])
    assert b"ana@example.com" not in core.run(stream.feed(b"ana@example.com\n")) and not session.ended.done()
    change_policy(core, grant=[])
    with pytest.raises(Refused, match="no longer allows"):
        core.run(stream.feed(b"more\n"))


def test_rows_that_flow_before_a_session_s_turn_stop_at_a_new_mask(core):
    session = core.admit(core.login(), "shop")
    permit = core.run(session.begin(Action((Pair("select", "public.orders"),), "select", "select"), Screen()))
    change_policy(core, mask=[MASK])
    with pytest.raises(Refused, match="the policy changed"):
        core.run(permit.table.feed([Column("email")], [[b"ana@example.com"]], 1, 15))


def test_a_tunnel_that_carries_data_before_its_turn_is_judged(core):
    session = core.admit(core.login(), "host")
    change_policy(core, grant=[])
    session.touch()
    assert session.ended.done()


def test_a_reload_judges_one_session_in_each_turn(core):
    login = core.login()
    sessions = [core.admit(login, "shop") for _ in range(5)]
    change_policy(core, mask=[MASK])

    async def judged_by_turn():
        reloading, counts = asyncio.create_task(core.gate.reloaded()), []
        while not reloading.done():
            await asyncio.sleep(0)
            counts.append(sum(session.view.has_masks for session in sessions))
        return counts

    assert core.run(judged_by_turn())[:5] == [1, 2, 3, 4, 5]


def test_a_flood_from_many_addresses_is_counted_in_few_events(core):
    core.services.config.snapshot = core.files({"limits": {"failures_per_minute": 2}})

    async def flood():
        for number in range(5000):
            core.gate.turn_away(f"10.0.{number // 250}.{number % 250}:1", Refused(Code.EXPIRED, "too old"))
        core.services.refusals.flush()

    core.run(flood())
    events = [json.loads(line) for line in core.verb("audit export --type refusal")[1].splitlines()]
    assert len(events) < 150
    assert sum(event.get("count", 1) for event in events) == core.services.refusals.counts["expired"] == 5000


def test_every_page_of_a_long_session_is_replayed_and_searched(core, monkeypatch):
    monkeypatch.setattr(statement_log, "TranscriptLimits", partial(TranscriptLimits, characters=100))
    past, name, steps = History(core.services.storage, core.state), "day/long.1.answers.jsonl", range(98, 103)
    where = {"user": "ana", "target": "shop", "protocol": "postgres", "session": "long"}
    facts = ({"statement": "select v", "policy": "p"}, {"columns": ["v"], "rows": [["row@"]]}, {"end": "ok"})
    lines = [json.dumps({"step": n, "time": 1, **each}).replace("@", str(n)) for n in steps for each in facts]
    core.services.storage.recordings.put(name, "\n".join(["{}", *lines, ""]).encode())
    past.add(0, "session.start", **where)
    past.add(0, "action", **where, step=1, decision="allow", text="connect", recording=name)
    for step in steps:
        past.add(0, "action", **where, step=step, decision="allow", text="select v")
        past.add(0, "action.end", **where, step=step, outcome="ok", tag=f"TAG {step}")
    whole = core.verb("replay long --text")[1]
    assert all(f"row{step}\nTAG {step}\n" in whole for step in steps)
    assert core.verb("replay long.101 --text")[1].split("\n")[4:6] == [" row101", "TAG 101"]
    assert "long.102" in core.verb("sessions --search row102")[1]
