"""What happens while a long action is examined in a thread, and to its evidence."""

import asyncio
import json
import threading
from contextlib import closing, suppress

import pytest

from bastion.audit import event, journal
from protocols.contract import Action, Pair, Refused
from tests.harness.inside import Inside, Screen

TEXT = "select pg_sleep(1) -- " + 'é\u2028"\\' * 40_000
LONG = Action((Pair("select", "public.orders"),), TEXT, TEXT, read_only=True)


@pytest.fixture
def core(inside, tmp_path):
    policy = {
        "grant": [{"id": "data", "groups": ["engineering"], "targets": ["shop"], "logins": ["app"]}],
        "rule": [{"id": "slow", "targets": ["shop"], "when": {"matches": "benchmark"}, "then": "deny"}],
    }
    with closing(Inside(tmp_path, {"targets": {"shop": inside.config["targets"]["shop"]}}, policy)) as made:
        yield made


def events(core, session):
    return [*map(json.loads, core.verb(f"audit export --session {session.view.id}")[1].splitlines())]


def test_rules_that_change_meanwhile_are_applied_before_the_sessions_own_turn(core):
    session = core.admit(core.login(), "shop")
    core.policy["rule"][0]["when"]["matches"] = "pg_sleep"
    core.services.config.snapshot = core.files()
    with pytest.raises(Refused, match="rule slow"):
        core.run(session.begin(LONG, Screen()))
    assert [each["text"] for each in events(core, session) if each["type"] == "action"] == [TEXT]


@pytest.mark.parametrize("change", [None, "before", "meanwhile"])
def test_an_event_of_megabytes_is_written_off_the_loop_and_under_the_latest_rules(core, monkeypatch, change):
    monkeypatch.setattr("bastion.gate.long_action._HUGE", 1000)
    session, threads, frame = core.admit(core.login(), "shop"), [], journal.frame
    core.policy["rule"][0]["when"]["matches"] = "pg_sleep"
    stricter = core.files()
    if change == "before":
        core.services.config.snapshot = stricter

    def framing(body):
        if len(body) > len(TEXT):
            threads.append(threading.current_thread())
            if change == "meanwhile":
                core.services.config.snapshot = stricter
        return frame(body)

    async def begin():
        with monkeypatch.context() as patch, suppress(Refused):
            patch.setattr(journal, "frame", framing)
            await session.begin(LONG, Screen())
        return threading.current_thread()

    assert core.run(begin()) not in threads
    assert len(threads) == 1 + (change == "meanwhile")
    logged = [(each["decision"], each["text"]) for each in events(core, session) if each["type"] == "action"]
    assert logged == [("deny" if change else "allow", TEXT)]


def test_a_text_that_is_encoded_ahead_gives_the_same_event():
    ahead, plain = ({"step": 1, "text": text, "rows": 2} for text in (event.EncodedText(TEXT), TEXT))
    assert event.encode_unmasked("action", 1, ahead, "id") == event.encode_unmasked("action", 1, plain, "id")


def test_many_open_actions_are_ended_in_turns_and_before_their_session(core):
    session, short = core.admit(core.login(), "shop"), Action(LONG.pairs, "select 1", "select 1", read_only=True)

    async def most_in_a_turn():
        for _ in range(350):
            await session.begin(short, Screen())
        left = [len(session.permits)]
        session.close("the client left")
        while left[-1]:
            left.append(len(session.permits))
            await asyncio.sleep(0)
        await core.gate.drained(10)
        return max(map(int.__sub__, left, left[1:]))

    assert core.run(most_in_a_turn()) <= 100
    assert [each["type"] for each in events(core, session)][-351:] == ["action.end"] * 350 + ["session.end"]
