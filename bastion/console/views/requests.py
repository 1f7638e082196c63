"""Requests, and deciding them."""

from typing import Any

from starlette.responses import PlainTextResponse, Response

from bastion.approvals import wording
from bastion.console.page_request import PageRequest, go
from bastion.operations import requests, revoking
from bastion.operations.caller import Caller
from bastion.operations.errors import AlreadyDone, BadField
from bastion.store.database import Record
from protocols.contract import Code, Refused


def described(caller: Caller, row: Record) -> dict[str, Any]:
    facts = requests.shown(row)
    return facts | {
        "summary": wording.summary(facts),
        "own": caller.is_(row.identity),
        "decidable": requests.may_decide(caller, row),
    }


async def active_grants(caller: Caller) -> list[dict[str, Any]]:
    """A grant that its user holds several times is there once, by the request that lasts longest."""
    held: dict[tuple[str, str], list[Record]] = {}
    for row in await requests.active(caller):
        held.setdefault((row.user, row.entry), []).append(row)
    return [described(caller, max(rows, key=lambda row: row.expires)) | {"times": len(rows)} for rows in held.values()]


async def count(visit: PageRequest) -> Response:
    return PlainTextResponse(str(await requests.count_waiting(visit.caller)))


async def listing(visit: PageRequest) -> Response:
    caller, everything = visit.caller, "all" in visit.fields
    found = [described(caller, row) for row in await requests.listing(caller, everything=everything)]
    running = {row.id: described(caller, row) | {"state": "running"} for row in await requests.running(caller)}
    others = [running.get(facts["id"], facts) for facts in reversed(found) if not facts["decidable"]]
    return await visit.page(
        "requests",
        # Oldest first, so that a new one moves no other.
        waiting=[facts for facts in found if facts["decidable"]],
        running=[] if everything else list(running.values()),
        grants=[] if everything else await active_grants(caller),
        others=[facts for facts in others if everything or not (facts["active"] or facts["id"] in running)],
        everything=everything,
        cut=len(found) == requests.MOST_LISTED and len(found),
    )


async def show(visit: PageRequest) -> Response:
    caller = visit.caller
    row = await requests.one(caller, visit.id)
    facts, revocable = described(caller, row), row.state in ("waiting", "approved")
    if row.state == "used":
        if any(each.id == row.id for each in await requests.running(caller)):
            facts["state"] = "running"
        revocable = facts["state"] == "running" or await requests.may_have_cursor(caller, row)
    held = await requests.active(caller) if row.kind == "grant" else []
    return await visit.page(
        "request",
        it=facts,
        stored_state=row.state,
        revocable=revocable and (facts["own"] or caller.approves(row) or "admin" in caller.roles),
        twins=[each.id for each in held if (each.user, each.entry) == (row.user, row.entry) and each.id != row.id],
        release=wording.release(facts),
        exposure=wording.exposure(facts),
    )


async def decide(visit: PageRequest) -> Response:
    caller, choice, reason = visit.caller, visit.text("decision"), visit.fields.get("reason", "").strip()
    row = await requests.one(caller, visit.id)
    try:
        if choice == "revoke":
            if not reason and not caller.is_(row.identity):
                raise BadField("reason", "give a reason for ending someone else's access")
            await revoking.revoke(caller, row.id, reason or None)
        elif choice in ("approve", "deny"):
            await requests.decide(caller, row.id, reason, approve=choice == "approve")
        else:
            raise Refused(Code.USAGE, "choose to approve, deny or revoke")
    except AlreadyDone:
        return go(f"/requests/{row.id}", done="already")
    return go(f"/requests/{row.id}")
