"""Whole events in batches, and checkpoints."""

import json
import re

import pytest
from sqlalchemy import update

from bastion.store.tables import events


def taken(inbox, kind="events"):
    return [letter.json["data"] for letter in inbox.taken if letter.json["type"] == kind]


def numbers(inbox):
    return [event["seq"] for data in taken(inbox) for event in data["events"]]


def test_every_event_goes_whole_masked_and_in_order_and_an_erased_one_leaves_no_gap(deliver, inbox):
    rounds = deliver(inbox.entry(events=["all"]))
    rounds.log(2500, "login", user="ana")
    rounds.run(rounds.services.audit.commit("refusal", {"user": "ana"}, text="grep 529.982.247-25 \u202e"))
    with rounds.store.writing() as db:
        db.execute(update(events).filter_by(seq=7).values(body=None, salt=None, type="erased"))
    assert rounds.after()["waiting"] == 0
    assert numbers(inbox) == list(range(1, 2502)) and len(taken(inbox)) == 3
    assert taken(inbox)[0]["events"][6] == {"seq": 7, "type": "erased"}
    last = taken(inbox)[-1]["events"][-1]
    assert [last] == rounds.events("refusal") and last["text"] == "grep ************** \u202e"


def test_an_outage_of_any_length_loses_nothing_and_an_id_names_one_set_of_events(deliver, inbox):
    inbox.answer = lambda letter: 200 if letter.json["type"] == "checkpoint" else 503
    rounds = deliver(inbox.entry(events=["all"]))
    for _ in range(4):
        rounds.log(1, "login")
        standing = rounds.after(30 * 86400)
    assert (standing["state"], standing["dropped"]) == ("failing", 0)
    inbox.answer = lambda letter: 200
    assert rounds.after(3600)["waiting"] == 0 and numbers(inbox) == list(range(1, len(numbers(inbox)) + 1))
    assert numbers(inbox)[3:]
    batches = {(each.headers["webhook-id"], each.body) for each in inbox.tried if each.json["type"] == "events"}
    assert len(batches) == len(dict(batches)) > 1


@pytest.mark.slow
def test_batches_fit_the_receiver_and_an_event_that_it_rejects_holds_up_no_other(deliver, inbox):
    inbox.answer = lambda letter: 403 if b"UNION" in letter.body else 413 if len(letter.body) > 3000 else 200
    rounds = deliver(inbox.entry(events=["all"]))
    rounds.log(40, "login")
    rounds.log(1, "refusal", text="UNION")
    rounds.log(40, "login")
    for _ in range(3):
        standing = rounds.after(10)
    assert set(numbers(inbox)) >= set(range(1, 82)) - {41} and standing["set_aside"] == 1
    assert rounds.after(30 * 86400)["dropped"] == 0
    inbox.answer = lambda letter: 200
    assert rounds.after(3600)["waiting"] == 0 and 41 in numbers(inbox)


def test_a_batch_is_limited_in_bytes(deliver, inbox):
    rounds = deliver(inbox.entry(events=["all"]))
    rounds.log(3, "refusal", text="x" * 200_000)
    rounds.log(1, "refusal", text="x" * 600_000)
    rounds.after()
    assert [len(data["events"]) for data in taken(inbox)] == [2, 1, 1]


def test_checkpoints_go_at_their_interval_to_those_who_ask(deliver, inbox):
    rounds = deliver(inbox.entry(events=["checkpoint"], checkpoint_every="10m"))
    for seconds in (0, 500, 101):
        rounds.log(1, "alert")
        standing = rounds.after(seconds)
    verifier = rounds.services.storage.log.verifier
    assert [verifier.open(data["checkpoint"]).size for data in taken(inbox, "checkpoint")] == [1, 3]
    assert len(inbox.tried) == 2 and standing["last_checkpoint"]

    deliver(inbox.entry("slack", events=["checkpoint"])).after()
    assert verifier.open(re.search("```(.*)```", json.loads(inbox.taken[2].body)["text"], re.DOTALL)[1]).size == 3
    deliver(inbox.entry(events=["lock"])).after(86400)
    assert len(inbox.tried) == 3


def test_a_rejected_checkpoint_raises_an_alert_and_lets_events_by(deliver, inbox):
    inbox.answer = lambda letter: 400 if letter.json["type"] == "checkpoint" else 200
    rounds = deliver(inbox.entry(events=["all"]))
    rounds.log(1, "login")
    assert rounds.after()["state"] == "failing" and numbers(inbox) == [1]
    assert "checkpoints are not reaching" in rounds.events("alert")[0]["reason"]
    inbox.answer = lambda letter: 200
    assert rounds.after(301)["state"] == "ok" and taken(inbox, "checkpoint") and numbers(inbox) == [1, 2]
