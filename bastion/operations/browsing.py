"""The log a page at a time, its state, and what it adds up to."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import Connection, Row, select

from bastion.audit.event import Event
from bastion.audit.index import HOUR
from bastion.audit.step_record import StepRecord
from bastion.base.clock import stamp
from bastion.operations import paging
from bastion.operations.caller import Caller
from bastion.operations.filters import EventFilter, check_period, select_events
from bastion.operations.paging import Page
from bastion.operations.sessions import resolved
from bastion.operations.steps import LATER, assemble
from bastion.store.queries import streamed
from bastion.store.tables import activity, checkpoints, events, open_actions


@dataclass(frozen=True)
class LogRow:
    """An event as a row of the log. The row of an action, or of its end, has what the step's account says."""

    event: Event
    outcome: str | None = None
    summary: str | None = None
    verdicts: Sequence[str] = ()


@dataclass(frozen=True)
class LogState:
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


def _entries(db: Connection, rows: Sequence[Row[Any]]) -> list[LogRow]:
    found = [(row.session, _event(row)) for row in rows]
    actions: dict[str, dict[int, Event]] = {}
    for session, event in found:
        if event["type"] == "action" and session and isinstance(event.get("step"), int):
            actions.setdefault(session, {})[event["step"]] = event
    accounts = {session: _accounts(db, session, began) for session, began in actions.items()}

    def entry(session: str, event: Event) -> LogRow:
        if event["type"] not in ("action", "action.end"):
            return LogRow(event)
        try:
            alone = StepRecord(event) if event["type"] == "action" else StepRecord({}, event)
            account = accounts.get(session, {}).get(event["step"], alone)
            verdicts = list(map(str, account.verdicts)) if event["type"] == "action" else []
            return LogRow(event, account.outcome, account.summary, verdicts)
        except (AttributeError, LookupError, TypeError, ValueError):
            # A damaged log must still be open to the auditor.
            return LogRow(event)

    return [entry(*each) for each in found]


def _accounts(db: Connection, session: str, began: Mapping[int, Event]) -> Mapping[int, StepRecord]:
    """Reads only as much of the session as holds the ends of these steps."""
    running = set(db.scalars(select(open_actions.c.step).filter_by(session=session)))
    awaited = {step for step, event in began.items() if event.get("decision") == "allow"} - running
    later = select(events).filter_by(session=session).where(events.c.seq > min(e["seq"] for e in began.values()))
    found = {event["seq"]: event for event in began.values()}

    def note(row: Row[Any]) -> None:
        if row.type in LATER and isinstance(step := (event := _event(row)).get("step"), int):
            found[row.seq] = event
            if row.type == "action.end":
                awaited.discard(step)

    # What outlasts its neighbours, such as the connection itself, tends to end with the session.
    for row in db.execute(later.order_by(events.c.seq.desc()).limit(paging.SIZE)) if awaited else ():
        note(row)
    with contextlib.closing(streamed(db, later.order_by(events.c.seq))) as rows:
        while awaited and (following := next(rows, None)):
            note(following)
    return {step.number: step for step in assemble((found[seq] for seq in sorted(found)), ())}


async def page(caller: Caller, wanted: EventFilter, before: int | None) -> Page[LogRow]:
    caller.require("auditor", "reading the log")
    check_period(wanted.since, wanted.until)
    await caller.catch_up()
    wanted = await resolved(caller, wanted)
    await caller.services.audit.commit(
        "browse", caller.context, filters=wanted.facts | ({"before": before} if before else {})
    )

    def read() -> Page[LogRow]:
        with caller.services.storage.store.reading() as db:
            span = paging.span(db, wanted.since, wanted.until, before)
            found = paging.read(db, select(events), events.c.seq, select_events(db, wanted), span)
            return Page(_entries(db, found.rows), found.before)

    return await caller.slowly(read)


async def state(caller: Caller) -> LogState:
    caller.require("auditor", "reading the log")

    def read(db: Connection) -> LogState:
        last = db.execute(select(checkpoints).order_by(checkpoints.c.size.desc()).limit(1)).first()
        return LogState(
            last.size if last else 0, last.note if last else None, next(iter(_latest(db, "verify", 1)), None)
        )

    return await caller.services.storage.store.read(read)


async def alerts(caller: Caller, count: int) -> list[Event]:
    caller.require("auditor", "reading the log")
    return await caller.services.storage.store.read(lambda db: _latest(db, "alert", count))


async def lately(caller: Caller, periods: int, hours: int) -> Activity:
    """The last period is the one that is running. The counts name nobody, so administrators see them too."""
    if "admin" not in caller.roles:
        caller.require("auditor", "seeing everyone's activity")
    first = (int(caller.services.clock.now() * 1e6) // HOUR // hours - periods + 1) * hours
    query = select(activity).where(activity.c.hour.between(first, first + periods * hours - 1))

    def read(db: Connection) -> Activity:
        counts = [Counter[str]() for _ in range(periods)]
        for hour, name, count in db.execute(query):
            counts[(hour - first) // hours][name] += count
        return Activity(first * 3600, hours, counts)

    return await caller.services.storage.store.read(read)
