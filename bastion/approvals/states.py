"""A request's life. Every step names the state that it starts from, so of two at once only one happens.

    waiting --> denied | withdrawn | expired | revoked
       `------> approved --> used (an action or a result) | withdrawn | expired | revoked
                              `--> revoked, while it may still be running

An action whose client has left is *abandoned*. It can still be decided, but an approval then runs nothing.
"""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, func, insert, select, update

from bastion.approvals.wording import one_line
from bastion.audit.logger import Fields
from bastion.audit.transactions import AuditedTransaction
from bastion.base.clock import stamp
from bastion.identity.model import Identity
from bastion.store.database import Record
from bastion.store.tables import requests
from protocols.contract import Code, Refused

OPEN = requests.c.state.in_(("waiting", "approved"))
MOST_PER_USER = 100
Kind = Literal["action", "result", "grant"]


@dataclass(frozen=True)
class RequestDraft:
    """A request that is yet to be stored."""

    kind: Kind
    entry: str
    approvers: tuple[str, ...]
    # How many seconds to wait for an answer, and how many the approval then lasts.
    wait: float
    length: float
    details: Fields
    fingerprint: str | None = None
    # The name by which a client that stops waiting will retry the action.
    handle: str | None = None


@dataclass(frozen=True)
class Approval:
    """An approval, as it goes into the events of what it allowed. Emergency access has no approver."""

    request: str
    kind: Kind
    entry: str
    approver: str | None
    time: str
    reason: str | None

    @classmethod
    def of(cls, row: Record) -> "Approval":
        return cls(row.id, row.kind, row.entry, row.approver, stamp((row.decided or row.created) / 1e6), row.verdict)

    def facts(self) -> dict[str, object]:
        found = {"approver": self.approver, "time": self.time, "reason": self.reason}
        return {"request": self.request, **_entry(self.kind, self.entry), **{k: v for k, v in found.items() if v}}


def _entry(kind: str, entry: str) -> dict[str, str]:
    return {"grant" if kind == "grant" else "rule": entry}


def about(row: Record) -> dict[str, object]:
    """The fields that each of a request's events has."""
    place = {"target": row.details.get("target"), "session": row.session}
    return {"request": row.id, "kind": row.kind, **_entry(row.kind, row.entry), **place}


def _set(tx: AuditedTransaction, row: Record, **values: object) -> Record:
    return tx.db.execute(update(requests).filter_by(id=row.id).values(**values).returning(requests)).one()


def create(tx: AuditedTransaction, draft: RequestDraft, who: Identity, context: Fields, **columns: object) -> Record:
    user, session = who.user.casefold(), context.get("session")
    waiting = select(func.count()).select_from(requests).filter_by(user=user, state="waiting")
    if (tx.db.scalar(waiting) or 0) >= MOST_PER_USER:
        raise Refused(Code.TOO_MANY, f"you have {MOST_PER_USER} requests open; `revoke ID` withdraws one")
    values = {
        **{key: getattr(draft, key) for key in ("kind", "entry", "approvers", "fingerprint")},
        "details": {**draft.details, "handle": draft.handle} if draft.handle else draft.details,
        "length": int(draft.length * 1e6),
        "expires": tx.now + int(draft.wait * 1e6),
        "state": "waiting",
        "abandoned": False,
        "unreviewed": False,
        "session": session,
        **columns,
    }
    new = insert(requests).values(id=secrets.token_hex(5), user=user, identity=who.stored(), created=tx.now)
    row = tx.db.execute(new.values(**values).returning(requests)).one()
    facts = {**draft.details, **about(row), "approvers": draft.approvers, "expires": stamp(row.expires / 1e6)}
    # The arguments may contain secrets, which the log would keep for good. The action's own event has them masked.
    tx.note("request", context, **{**facts, "arguments": None})
    return row


def adopt(tx: AuditedTransaction, draft: RequestDraft, context: Fields) -> Record | None:
    """Takes over the request that an identical action abandoned, so that it is neither asked nor approved twice."""
    left = select(requests).where(OPEN, requests.c.expires > tx.now)
    left = left.filter_by(abandoned=True, fingerprint=draft.fingerprint).order_by(requests.c.state)
    if (row := tx.db.execute(left).first()) is None:
        return None
    expires = tx.now + int(draft.wait * 1e6) if row.state == "waiting" else row.expires
    details = {**row.details, "handle": draft.handle} if draft.handle else row.details
    row = _set(tx, row, abandoned=False, session=context["session"], expires=expires, details=details)
    tx.note("request.resume", context, **about(row))
    return row


def decide(tx: AuditedTransaction, row: Record, context: Fields, *, approve: bool, reason: str) -> Record:
    """The caller has checked the approver. Denying emergency access ends it."""
    values = {"approver": context["user"], "decided": tx.now, "verdict": reason, "unreviewed": False}
    if not row.unreviewed:
        if row.state != "waiting" or row.expires <= tx.now:
            raise Refused(Code.DECIDED, f"request {row.id} is no longer waiting: {outcome(row)}")
        values.update({"state": "approved", "expires": tx.now + row.length} if approve else {"state": "denied"})
    elif not approve:
        values.update(state="denied")
    facts = {"requester": row.identity["user"], "approver": context["user"], "review": row.unreviewed or None}
    tx.note("approval", context, **about(row), **facts, decision="approve" if approve else "deny", reason=reason)
    return _set(tx, row, **values)


def outcome(row: Record) -> str:
    if row.state in ("approved", "used", "denied") and row.approver:
        return f"{row.approver} {'denied' if row.state == 'denied' else 'approved'} it"
    if ended := row.details.get("ended"):
        return f"it was {row.state} by {ended['by']}"
    return "it has expired" if row.state in ("waiting", "expired") else f"it was {row.state}"


def end(tx: AuditedTransaction, state: str, *conditions: ColumnElement[bool]) -> None:
    """Withdraws, expires, revokes or abandons the open requests that match."""
    ending = update(requests).where(OPEN, *conditions)
    if state == "abandoned":
        ending = ending.filter_by(abandoned=False).values(abandoned=True)
    else:
        ending = ending.values(state=state)
    for row in tx.db.execute(ending.returning(requests)).all():
        requester = {key: row.identity[key] for key in ("user", "provider", "subject")}
        tx.note("request.end", requester, **about(row), state=state)


def cancel(tx: AuditedTransaction, row: Record, state: str, by: str, reason: str | None) -> None:
    """Withdraws or revokes a request that is open or used, and keeps who did so, when and why."""
    end(tx, state, requests.c.id == row.id)
    ended = {"by": by, "time": stamp(tx.now / 1e6), "reason": reason}
    _set(tx, row, state=state, details={**row.details, "ended": ended})


def other_approvals(tx: AuditedTransaction, row: Record) -> list[Record]:
    """The other requests by which the same user has the same grant now."""
    same = select(requests).filter_by(kind="grant", state="approved", user=row.user, entry=row.entry)
    others = same.where(requests.c.id != row.id, requests.c.expires > tx.now).order_by(requests.c.created)
    return list(tx.db.execute(others)) if row.kind == "grant" else []


def explained(row: Record) -> str:
    """Its outcome, with the reason for a denial or a revocation, in one line."""
    why = row.verdict if row.state == "denied" else row.details.get("ended", {}).get("reason")
    return f"{outcome(row)}: {one_line(why)}" if why else outcome(row)


def use(tx: AuditedTransaction, ids: list[str], session: str, step: object) -> bool:
    """Spends all of the approvals or none. `step` lets others tell whether what was approved is still running."""
    ready = (requests.c.id.in_(ids), requests.c.state == "approved", requests.c.expires > tx.now)
    theirs = select(func.count()).select_from(requests).filter_by(session=session, abandoned=False)
    if tx.db.scalar(theirs.where(*ready)) != len(ids):
        return False
    for row in tx.db.execute(select(requests).where(*ready)).all():
        _set(tx, row, state="used", details={**row.details, "step": step})
    return True


def revoke_all(tx: AuditedTransaction, users: Collection[str], by: str, cause: str) -> None:
    for row in tx.db.execute(select(requests).where(OPEN, requests.c.user.in_(users))).all():
        cancel(tx, row, "revoked", by, cause)
