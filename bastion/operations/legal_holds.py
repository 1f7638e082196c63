"""Legal holds, which keep evidence from retention. Auditors and administrators place them; only the latter lift one."""

import secrets
from typing import Any

from sqlalchemy import Connection, Select, delete, insert, select

from bastion.audit.transactions import AuditedTransaction
from bastion.base.clock import stamp
from bastion.config.providers import user_name
from bastion.operations.caller import Caller
from bastion.operations.errors import blaming
from bastion.operations.filters import EventFilter, check_period, select_events
from bastion.store.database import Record
from bastion.store.tables import events, legal_holds
from protocols.contract import Code, Refused

_LONGEST_TARGET = 253


def _scope(row: Record) -> dict[str, object]:
    times = {"since": row.since, "until": row.until}
    stamps = {key: None if time is None else stamp(time / 1e6, exact=time % 10**6 > 0) for key, time in times.items()}
    return {"user": row.user, "target": row.target, **stamps}


def _of(row: Record) -> dict[str, object]:
    return {key: value for key, value in _scope(row).items() if value}


def _shown(row: Record) -> dict[str, object]:
    return {"id": row.id, **_scope(row), "reason": row.reason, "by": row.by, "time": stamp(row.time / 1e6)}


def _has_events(db: Connection, source: Select[Any]) -> bool:
    """A legal hold's own events say nothing of whether its names are spelt right."""
    seq = source.subquery().c.seq
    others = select(seq).join(events, events.c.seq == seq).where(events.c.type.not_in(("hold", "hold.lift")))
    return db.scalar(others.limit(1)) is not None


async def place(caller: Caller, scope: EventFilter, reason: str) -> dict[str, object]:
    """`known` in the answer says whether the log has each name, since a misspelt one preserves nothing."""
    caller.require("auditor", "placing a legal hold", or_admin=True)
    check_period(scope.since, scope.until)
    if scope.user is not None:
        with blaming("user"):
            user_name(scope.user)
    if scope.target is not None and not (0 < len(scope.target) <= _LONGEST_TARGET and "*" not in scope.target):
        raise Refused(Code.USAGE, "--target takes one target's name; leave it out to hold them all")
    names = {"user": scope.user, "target": scope.target and scope.target.lower()}
    # The period is widened to whole seconds, so that the event records it exactly.
    since, until = scope.since and scope.since // 10**6 * 10**6, scope.until and -(-scope.until // 10**6) * 10**6
    values = {
        "id": secrets.token_hex(5),
        "since": since,
        "until": until,
        "reason": caller.clean_reason(reason),
        **names,
    }

    def work(change: AuditedTransaction) -> Record:
        new = insert(legal_holds).values(by=caller.user, time=change.now, **values)
        row = change.db.execute(new.returning(legal_holds)).one()
        change.note("hold", caller.context, hold=row.id, of=_of(row), reason=row.reason)
        return row

    def names_are_known() -> bool:
        # This waits for any batch of retention that was chosen before the legal hold. The next batch sees the hold.
        with caller.store.preserved(), caller.store.reading() as db:
            filters = EventFilter(scope.user), EventFilter(target=scope.target)
            named = [select_events(db, one) for one in filters if one.facts]
            return all(any(_has_events(db, source) for source in each.sources) for each in named)

    row = await caller.services.transactions.run(work)
    await caller.seal_log()
    return {**_shown(row), "known": await caller.in_thread(names_are_known)}


async def listing(caller: Caller) -> list[dict[str, object]]:
    caller.require("auditor", "listing legal holds", or_admin=True)
    query = select(legal_holds).order_by(legal_holds.c.time)
    return list(map(_shown, await caller.rows(query)))


async def lift(caller: Caller, name: str, reason: str) -> None:
    caller.require("admin", "lifting a legal hold")
    cleaned = caller.clean_reason(reason)

    def work(change: AuditedTransaction) -> None:
        row = change.db.execute(delete(legal_holds).filter_by(id=name.lower()).returning(legal_holds)).first()
        if row is None:
            raise Refused(Code.NOT_FOUND, f"{name[:64]!r} is not a legal hold; `audit holds` lists them")
        change.note("hold.lift", caller.context, hold=row.id, of=_of(row), reason=cleaned)

    await caller.services.transactions.run(work)
