"""A request's life. Every step names the state that it starts from, so of two at once only one happens.

    waiting --> denied | withdrawn | expired | revoked
       `------> approved --> used (an action or a result) | withdrawn | expired | revoked
                              `--> revoked, while it may still be running

An action whose client has left is *abandoned*. It can still be decided, but an approval then runs nothing.
"""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import ColumnElement, Row, func, insert, select, update

from bastion.approvals.wording import one_line
from bastion.audit.logger import Fields
from bastion.audit.transactions import AuditedTransaction
from bastion.base.clock import stamp
from bastion.identity.model import Identity
from bastion.store.tables import requests
from protocols.contract import Code, Refused

OPEN = requests.c.state.in_(("waiting", "approved"))
MOST_PER_USER = 100
Kind = Literal["action", "result", "grant"]


@dataclass(frozen=True)
class RequestDraft:
    kind: Kind
    entry: str
    approvers: tuple[str, ...]
    # Seconds: for an answer, and then for the approval to last.
    wait: float
    length: float
    details: Fields
    fingerprint: str | None = None
    # Of a client that will try again if it stops waiting.
    handle: str | None = None

    @property
    def stored(self) -> Fields:
        return {**self.details, "handle": self.handle} if self.handle else self.details


@dataclass(frozen=True)
class Approval:
    """As it goes into the events of what it allowed. Emergency access has no approver."""

    request: str
    kind: Kind
    entry: str
    approver: str | None
    time: str
    reason: str | None

    @classmethod
    def of(cls, row: Row[Any]) -> "Approval":
        return cls(row.id, row.kind, row.entry, row.approver, stamp((row.decided or row.created) / 1e6), row.verdict)

    def facts(self) -> dict[str, object]:
        found = {"approver": self.approver, "time": self.time, "reason": self.reason}
        return {"request": self.request, **_entry(self.kind, self.entry), **{k: v for k, v in found.items() if v}}


def _entry(kind: str, entry: str) -> dict[str, str]:
    return {"grant" if kind == "grant" else "rule": entry}


def about(row: Row[Any]) -> dict[str, object]:
    """For each of a request's events."""
    place = {"target": row.details.get("target"), "session": row.session}
    return {"request": row.id, "kind": row.kind, **_entry(row.kind, row.entry), **place}


def _requester(row: Row[Any]) -> dict[str, object]:
    return {key: row.identity[key] for key in ("user", "provider", "subject")}


def _set(change: AuditedTransaction, row: Row[Any], **values: object) -> Row[Any]:
    return change.db.execute(update(requests).filter_by(id=row.id).values(**values).returning(requests)).one()


def create(
    change: AuditedTransaction, draft: RequestDraft, who: Identity, context: Fields, **columns: object
) -> Row[Any]:
    user, session = who.user.casefold(), context.get("session")
    waiting = select(func.count()).select_from(requests).filter_by(user=user, state="waiting")
    if (change.db.scalar(waiting) or 0) >= MOST_PER_USER:
        raise Refused(Code.TOO_MANY, f"you have {MOST_PER_USER} requests open; `revoke ID` withdraws one")
    values = {
        **{key: getattr(draft, key) for key in ("kind", "entry", "approvers", "fingerprint")},
        "details": draft.stored,
        "length": int(draft.length * 1e6),
        "expires": change.now + int(draft.wait * 1e6),
        "state": "waiting",
        "abandoned": False,
        "unreviewed": False,
        "session": session,
        **columns,
    }
    new = insert(requests).values(id=secrets.token_hex(5), user=user, identity=who.stored(), created=change.now)
    row = change.db.execute(new.values(**values).returning(requests)).one()
    facts = {**draft.details, **about(row), "approvers": draft.approvers, "expires": stamp(row.expires / 1e6)}
    # They may hold secrets, which the log would keep for good. The action's own event has the log's form of them.
    change.note("request", context, **{**facts, "arguments": None})
    return row


def adopt(change: AuditedTransaction, draft: RequestDraft, context: Fields) -> Row[Any] | None:
    """Takes over what an identical action left behind, so that it is neither asked nor approved twice."""
    left = select(requests).where(OPEN, requests.c.expires > change.now)
    left = left.filter_by(abandoned=True, fingerprint=draft.fingerprint).order_by(requests.c.state)
    if (row := change.db.execute(left).first()) is None:
        return None
    expires = change.now + int(draft.wait * 1e6) if row.state == "waiting" else row.expires
    details = {**row.details, "handle": draft.handle} if draft.handle else row.details
    row = _set(change, row, abandoned=False, session=context["session"], expires=expires, details=details)
    change.note("request.resume", context, **about(row))
    return row


def decide(change: AuditedTransaction, row: Row[Any], context: Fields, *, approve: bool, reason: str) -> Row[Any]:
    """The caller has checked the approver. Denying emergency access ends it."""
    values = {"approver": context["user"], "decided": change.now, "verdict": reason, "unreviewed": False}
    if not row.unreviewed:
        if row.state != "waiting" or row.expires <= change.now:
            raise Refused(Code.DECIDED, f"request {row.id} is no longer waiting: {outcome(row)}")
        values.update({"state": "approved", "expires": change.now + row.length} if approve else {"state": "denied"})
    elif not approve:
        values.update(state="denied")
    facts = {"requester": row.identity["user"], "approver": context["user"], "review": row.unreviewed or None}
    change.note("approval", context, **about(row), **facts, decision="approve" if approve else "deny", reason=reason)
    return _set(change, row, **values)


def outcome(row: Row[Any]) -> str:
    if row.state in ("approved", "used", "denied") and row.approver:
        return f"{row.approver} {'denied' if row.state == 'denied' else 'approved'} it"
    if ended := row.details.get("ended"):
        return f"it was {row.state} by {ended['by']}"
    return "it has expired" if row.state in ("waiting", "expired") else f"it was {row.state}"


def end(change: AuditedTransaction, state: str, *conditions: ColumnElement[bool]) -> list[Row[Any]]:
    """Withdraws, expires or revokes the open requests that match."""
    rows = list(change.db.execute(update(requests).where(OPEN, *conditions).values(state=state).returning(requests)))
    for row in rows:
        change.note("request.end", _requester(row), **about(row), state=state)
    return rows


def cancel(change: AuditedTransaction, row: Row[Any], state: str, by: str, reason: str | None) -> None:
    """Withdraws or revokes a request that is open or used, and keeps who did so, when and why."""
    end(change, state, requests.c.id == row.id)
    ended = {"by": by, "time": stamp(change.now / 1e6), "reason": reason}
    _set(change, row, state=state, details={**row.details, "ended": ended})


def other_approvals(change: AuditedTransaction, row: Row[Any]) -> list[Row[Any]]:
    """The other requests by which the same user holds the same grant now."""
    same = select(requests).filter_by(kind="grant", state="approved", user=row.user, entry=row.entry)
    others = same.where(requests.c.id != row.id, requests.c.expires > change.now).order_by(requests.c.created)
    return list(change.db.execute(others)) if row.kind == "grant" else []


def explained(row: Row[Any]) -> str:
    """Its outcome, with the reason for a denial or a revocation, in one line."""
    why = row.verdict if row.state == "denied" else row.details.get("ended", {}).get("reason")
    return f"{outcome(row)}: {one_line(why)}" if why else outcome(row)


def abandon(change: AuditedTransaction, *conditions: ColumnElement[bool]) -> None:
    left = update(requests).where(OPEN, *conditions).filter_by(abandoned=False).values(abandoned=True)
    for row in change.db.execute(left.returning(requests)).all():
        change.note("request.end", _requester(row), **about(row), state="abandoned")


def use(change: AuditedTransaction, ids: list[str], session: str, step: object) -> bool:
    """All of them or none. By `step` it can be told whether what was approved is still running."""
    ready = (requests.c.id.in_(ids), requests.c.state == "approved", requests.c.expires > change.now)
    theirs = select(func.count()).select_from(requests).filter_by(session=session, abandoned=False)
    if change.db.scalar(theirs.where(*ready)) != len(ids):
        return False
    for row in change.db.execute(select(requests).where(*ready)).all():
        _set(change, row, state="used", details={**row.details, "step": step})
    return True


def revoke_all(change: AuditedTransaction, users: Collection[str], by: str, cause: str) -> None:
    for row in change.db.execute(select(requests).where(OPEN, requests.c.user.in_(users))).all():
        cancel(change, row, "revoked", by, cause)
