"""Events as 0.1.0 sealed them."""

import csv
import io

import orjson

from bastion.audit import formats
from bastion.audit.step_record import StepRecord

REVEAL = {"request": "aa", "grant": "see", "approver": "dpo"}
BEGAN = {
    "type": "action",
    "decision": "allow",
    "grants": ["data", "see"],
    "reveals": ["see"],
    "pairs": [{"verb": "update"}],
}
BEGAN |= {"approvals": [REVEAL], "approver": ["dpo"]}
READ = BEGAN | {"pairs": [{"verb": "select"}], "touches": ["cpf"]}
DENIED = BEGAN | {"decision": "deny", "requests": ["bb"], "reason": "refused by rule deletes"}
WITHHELD = {"type": "action.end", "outcome": "ok", "withheld": True, "tag": "SELECT 15"}


def test_a_reveal_counts_only_where_something_was_revealed():
    assert StepRecord(BEGAN, {"outcome": "ok"}).verdicts == []
    assert StepRecord(READ, {"outcome": "ok", "masked": {"email": 1}}).verdicts == []
    [verdict] = StepRecord(READ, {"outcome": "ok", "revealed": {"cpf": 2}}).verdicts
    assert str(verdict) == "Approved by dpo: request aa to reveal (grant see)"


def test_a_grant_that_also_gave_access_counts_for_that():
    assert [each.purpose for each in StepRecord(BEGAN | {"grants": ["see", "see"]}, {}).verdicts] == ["access"]


def test_a_denial_shows_no_approval():
    assert [(each.request, each.state) for each in StepRecord(DENIED).verdicts] == [("bb", "not approved")]


def test_a_withheld_result_is_refused_with_the_reason_of_its_refusal():
    account = StepRecord(READ, WITHHELD, {"code": "denied", "reason": "dpo denied it", "rules": ["bulk"]})
    assert (account.summary, account.rules) == ("refused: dpo denied it", ["bulk"])


def test_the_csv_says_the_same():
    events = [(seq, 0, orjson.dumps(each).decode()) for seq, each in enumerate((BEGAN, READ, DENIED, WITHHELD))]
    rows = csv.DictReader(io.StringIO((formats.CSV_HEADER + b"".join(formats.csv_rows(events, None))).decode()))
    assert [(row["approver"], row["outcome"]) for row in rows] == [("", ""), ('["dpo"]', ""), ("", ""), ("", "failed")]


def test_a_withheld_result_leads_to_its_request():
    reason = "the result was withheld, and nothing was undone; refused by rule bulk, request 25164e364d: dpo denied it"
    [verdict] = StepRecord(READ, WITHHELD, {"reason": reason}).verdicts
    assert (verdict.request, verdict.purpose) == ("25164e364d", "result")
