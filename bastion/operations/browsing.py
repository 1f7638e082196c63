"""The log a page at a time, its state, and what it adds up to."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import orjson
from sqlalchemy import Connection, Row, select

from bastion.audit.event import Event
from bastion.audit.index import HOUR
from bastion.clock import stamp
from bastion.operations import paging
from bastion.operations.caller import Caller
from bastion.operations.filters import Filter
from bastion.operations.paging import Page
from bastion.store.tables import activity, checkpoints, events


@dataclass(frozen=True)
class State:
    size: int
    checkpoint: str | None
    verified: Event | None


@dataclass(frozen=True)
class Activity:
    """Counts by name, for periods of `hours` each. The first begins at `start`, in seconds."""

    start: int
    hours: int
    periods: list[Counter[str]]

    @property
    def total(self) -> Counter[str]:
        return sum(self.periods, Counter())


def _event(row: Row[Any]) -> Event:
    try:
        body = orjson.loads(row.body) if row.body else {}
    except ValueError:
        body = None
    # A damaged log must still be open to the auditor.
    found = body if isinstance(body, dict) else {"reason": "this event is damaged; verify the log"}
    return {"seq": row.seq, **found, "type": row.type, "time": stamp(row.time / 1e6, exact=True)}


def _latest(db: Connection, kind: str, count: int) -> list[Event]:
    query = select(events).filter_by(type=kind).order_by(events.c.seq.desc()).limit(count)
    return [_event(row) for row in db.execute(query)]


async def page(
    caller: Caller, wanted: Filter, kind: str | None, session: str | None, before: int | None
) -> Page[Event]:
    caller.require("auditor", "reading the log")
    await caller.catch_up()
    filters = {**asdict(wanted), "type": kind, "session": session, "before": before}
    await caller.core.trail.commit("browse", caller.context, filters={k: v for k, v in filters.items() if v})

    def read() -> Page[Event]:
        with caller.core.vault.store.reading() as db:
            # In the order of how much each tends to narrow it.
            keys = {
                "session": session and session.lower(),
                "user": wanted.user and paging.spelling(db, wanted.user),
                "target": wanted.target and wanted.target.lower(),
                "type": kind and kind.lower(),
            }
            equal = [events.c[key] == value for key, value in keys.items() if value]
            query = select(events).where(*equal[1:])
            if wanted.since is not None:
                query = query.where(events.c.time + 0 >= wanted.since)
            if wanted.until is not None:
                # Adding nothing keeps the database from preferring the index of times.
                query = query.where(events.c.time + 0 < wanted.until)
            span = paging.span(db, events.c.seq, wanted.since, wanted.until, before)
            found = paging.read(db, events, query, [*equal[:1], *span])
        return Page([_event(row) for row in found.rows], found.before)

    return await caller.slowly(read)


async def state(caller: Caller) -> State:
    caller.require("auditor", "reading the log")

    def read(db: Connection) -> State:
        last = db.execute(select(checkpoints).order_by(checkpoints.c.size.desc()).limit(1)).first()
        return State(last.size if last else 0, last.note if last else None, next(iter(_latest(db, "verify", 1)), None))

    return await caller.core.vault.store.read(read)


async def alerts(caller: Caller, count: int) -> list[Event]:
    caller.require("auditor", "reading the log")
    return await caller.core.vault.store.read(lambda db: _latest(db, "alert", count))


async def lately(caller: Caller, periods: int, hours: int) -> Activity:
    """The last period is the one that is running. The counts name nobody, so administrators see them too."""
    if "admin" not in caller.roles:
        caller.require("auditor", "seeing everyone's activity")
    first = (int(caller.core.clock.now() * 1e6) // HOUR // hours - periods + 1) * hours
    query = select(activity).where(activity.c.hour.between(first, first + periods * hours - 1))

    def read(db: Connection) -> Activity:
        counts = [Counter[str]() for _ in range(periods)]
        for hour, name, count in db.execute(query):
            counts[(hour - first) // hours][name] += count
        return Activity(first * 3600, hours, counts)

    return await caller.core.vault.store.read(read)
