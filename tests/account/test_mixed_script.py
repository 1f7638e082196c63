"""A seeded script on four protocols. Every view of the evidence must agree with what the client and the target saw."""

import csv
import html
import io
import itertools
import operator
import random
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

import pytest

from tests.account.support import CPFS, TARGETS, Given, decided
from tests.harness.console import rows_of
from tests.harness.people import listed
from tests.harness.waiting import until

pytestmark = pytest.mark.sample(2)

DPO = "dpo@example.com"
FATES = ("approved", "denied", "withdrawn")
KINDS = [("read", None), ("write", None), ("fail", None), *itertools.product(("held", "bulk"), FATES)]
FIRSTS = itertools.count(2, 12)


@dataclass
class Did:
    target: str
    kind: str
    mark: str
    first: int
    given: Given = None
    # Each request that bore on it: how it ended, and what it was for.
    verdicts: set = field(default_factory=set)
    # It read a masked column under the `reveal`, as its first event says before any row has left.
    unmasked: bool = False
    began: dict = None
    ended: dict = None

    @property
    def logged(self):
        return self.verdicts | ({("approved", "reveal")} if self.unmasked else set())

    @property
    def approvers(self):
        return [DPO] if any(state == "approved" for state, _ in self.verdicts) else []


def play(seed, ways, client, dpo, user):
    rng, done = random.Random(seed), []
    script = [(target, *kind) for target in TARGETS for kind in KINDS if (target, kind[0]) != ("web-1", "bulk")]
    rng.shuffle(script)
    # Half of it runs under an approved `reveal`, with one more read on each target.
    script.insert(len(script) // 2, None)
    script += [(target, "read", None) for target in TARGETS]
    for number, line in enumerate(script):
        if line is None:
            dpo.verb("approve", client.verb("request", "see", "--no-wait", "--reason", "x").strip(), "--reason", "y")
            until(lambda: ways["pg"].read("probe", 0, 1).revealed)
            continue
        target, kind, fate = line
        did, way = Did(target, kind, f"mark{seed}x{number}x", next(FIRSTS)), ways[target]
        work = {
            "read": (way.read, did.mark, did.first, rng.randint(1, 10)),
            "bulk": (way.read, did.mark, did.first, 12),
            "write": (way.write, did.mark),
            "held": (way.write, did.mark, "guarded"),
            "fail": (way.fail, did.mark),
        }
        did.unmasked = number > script.index(None) and kind in ("read", "bulk") and target in ("pg", "my")
        if fate:
            did.given = decided(client, dpo, fate, *work[kind])[1]
            did.verdicts.add((fate, "action" if kind == "held" else "result"))
        else:
            did.given = operator.call(*work[kind])
        did.verdicts |= {("approved", "reveal")} if did.given.revealed else set()
        assert did.given.outcome == ("failed" if kind == "fail" else "ok" if fate in (None, "approved") else "refused")
        assert way.kept(did.mark) == (kind in ("write", "held") and did.given.outcome == "ok")
        done.append(did)
    return done


def check_log(bastion, user, done):
    def all_ended():
        events = bastion.events(user=user)
        ends = {(each["session"], each["step"]): each for each in events if each["type"] == "action.end"}
        for did in done:
            [did.began] = [each for each in events if each["type"] == "action" and did.mark in each["text"]]
            did.ended = ends.get((did.began["session"], did.began["step"]), {})
        return all(did.ended or did.began["decision"] == "deny" for did in done)

    until(all_ended)
    for did in done:
        began, ended, given = did.began, did.ended, did.given
        is_refused = began["decision"] == "deny" or ended.get("withheld", False)
        assert (is_refused, ended.get("outcome") == "ok") == (given.outcome == "refused", given.outcome == "ok"), did
        assert [ended.get(how, {}).get("cpf", 0) for how in ("masked", "revealed")] == [given.masked, given.revealed], (
            did
        )
        assert ended.get("sqlstate", "") == given.code, did
        requests = [
            each for event in (began, ended) for key in ("approvals", "unapproved") for each in event.get(key, ())
        ]
        assert {(each.get("state", "approved"), each["for"]) for each in requests} == did.logged, did


def check_timeline(console, done):
    pages = cache(lambda session: console.get(f"/sessions/{session}").text)
    wanted = {"action": "to run this", "result": "to release its result", "reveal": "to reveal cpf"}
    for did in done:
        card = re.search(rf'stack (\w+)" id="step-{did.began["step"]}">(.*?)</li>', pages(did.began["session"]), re.S)
        text = html.unescape(re.sub("<.*?>", "", card[2]))
        assert card[1] == did.given.outcome and did.given.code in text, did
        said = re.findall(r"(\w+)(?: by (\S+))?: request \w+ ([\w ]+) \(", text)
        assert set(said) == {
            (state.capitalize(), "" if state == "withdrawn" else DPO, wanted[purpose])
            for state, purpose in did.verdicts
        }, did
        assert card[2].count('href="/requests/') == len(said)


def check_replay(bastion, done):
    texts = cache(lambda session: bastion.audit("replay", session, "--text"))
    for did in done:
        text = texts(did.began["session"]).partition(did.mark)[2].split("\n-- step ")[0]
        assert (re.findall(r"^(?:--- )?(refused|failed)", text, re.M)[:1] or ["ok"]) == [did.given.outcome], did
        assert len(re.findall(r": request \w+ to ", text)) == len(did.verdicts) and did.given.code in text, did


def check_csv(bastion, user, done):
    rows = list(csv.DictReader(io.StringIO(bastion.audit("audit", "export", "--format", "csv", "--user", user))))
    for did in done:
        step = did.began["session"], str(did.began["step"])
        own = [row for row in rows if (row["session"], row["step"]) == step and row["type"].startswith("action")]
        assert (own[-1]["outcome"] == "ok") == (did.given.outcome == "ok"), did
        assert any(DPO in row["approver"] for row in own) == bool(did.approvers or did.unmasked), did
        assert own[-1]["revealed"] == (f'{{"cpf":{did.given.revealed}}}' if did.given.revealed else ""), did


def check_report(bastion, user, since, done):
    page, outcomes = bastion.audit("audit", "report", "--since", since), Counter(did.given.outcome for did in done)
    probes = [each for each in bastion.events("action", user=user) if "probe" in each["text"]]
    [person] = [row for row in rows_of(page, "Access by person") if row[0] == user]
    masked, revealed = (sum(getattr(did.given, how) for did in done) for how in ("masked", "revealed"))
    assert [int(person[at]) for at in (4, 6, 7)] == [outcomes["refused"], masked + len(probes) - 1, revealed + 1]
    tiles = dict(re.findall(r"<dt>(\w+)</dt><dd>(\d+)", page))
    assert (int(tiles["Refused"]), int(tiles["Failed"])) == (outcomes["refused"], outcomes["failed"])
    marks = sorted(re.search(r"mark\d+x\d+x", row[3])[0] for row in rows_of(page, "Refusals"))
    assert marks == sorted(did.mark for did in done if did.given.outcome == "refused")
    fates = Counter(state for did in done for state, purpose in did.verdicts if purpose != "reveal")
    assert Counter(row[3] for row in rows_of(page, "Approvals")) == fates + Counter(["approved"])


def check_look_up(bastion, done):
    for did in (did for did in done if did.kind in ("read", "bulk")):
        reads = listed(bastion.auditor, "audit", "subject", CPFS[did.first])
        shown = "revealed" if did.given.revealed else "masked"
        expected = [(did.target, shown, did.approvers)] if did.given.outcome == "ok" else []
        assert [(read["target"], read["shown"], read["approver"]) for read in reads] == expected, did


@pytest.mark.parametrize("seed", [1, 2])
def test_every_view_agrees_with_the_clients_and_the_targets(bastion, console, ways, client, dpo, user, seed):
    since = datetime.now(UTC).isoformat()
    done = play(seed, ways, client, dpo, user)
    check_log(bastion, user, done)
    check_timeline(console, done)
    check_replay(bastion, done)
    check_csv(bastion, user, done)
    check_report(bastion, user, since, done)
    check_look_up(bastion, done)
