"""The log a page at a time, its state, and what it adds up to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import orjson
from sqlalchemy import Connection, select

from bastion.audit.event import Event
from bastion.audit.index import HOUR
from bastion.audit.step_record import StepRecord
from bastion.base.clock import stamp
from bastion.operations import paging
from bastion.operations.caller import Caller
from bastion.operations.filters import EventFilter, check_period, select_events
from bastion.operations.paging import Page
from bastion.operations.sessions import resolved
from bastion.operations.steps import assemble, later_events
from bastion.store.database import Record
from bastion.store.tables import activity, checkpoints, events, open_actions


@dataclass(frozen=True)
class LogRow:
    """An event as a row of the log. The row of an action, or of its end, has what its `StepRecord` says."""

    event: Event
    outcome: str | None = None
    summary: str | None = None
    verdicts: Sequence[str] = ()


@dataclass(frozen=True)
class LogState:
    """The log's latest checkpoint with its size, and the event of its latest verification."""

    size: int
    checkpoint: str | None
    verified: Event | None


@dataclass(frozen=True)
class Activity:
    """Counts of activity by name, for periods of `hours` each. The first begins at `start`, in seconds."""

    start: int
    hours: int
    periods: list[Counter[str]]

    @property
    def total(self) -> Counter[str]:
        return sum(self.periods, Counter())


def _event(row: Record) -> Event:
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


def _log_rows(db: Connection, rows: Sequence[Record]) -> list[LogRow]:
    found = [(row.session, _event(row)) for row in rows]
    actions: dict[str, dict[int, Event]] = {}
    for session, event in found:
        if event["type"] == "action" and session and isinstance(event.get("step"), int):
            actions.setdefault(session, {})[event["step"]] = event
    records = {session: _step_records(db, session, began) for session, began in actions.items()}

    def log_row(session: str, event: Event) -> LogRow:
        if event["type"] not in ("action", "action.end"):
            return LogRow(event)
        try:
            alone = StepRecord(event) if event["type"] == "action" else StepRecord({}, event)
            record = records.get(session, {}).get(event["step"], alone)
            verdicts = list(map(str, record.verdicts)) if event["type"] == "action" else []
            return LogRow(event, record.outcome, record.summary, verdicts)
        except (AttributeError, LookupError, TypeError, ValueError):
            # A damaged log must still be open to the auditor.
            return LogRow(event)

    return [log_row(*each) for each in found]


def _step_records(db: Connection, session: str, began: Mapping[int, Event]) -> Mapping[int, StepRecord]:
    """Reads only as much of the session as contains the ends of these steps."""
    running = set(db.scalars(select(open_actions.c.step).filter_by(session=session)))
    pending = {step for step, event in began.items() if event.get("decision") == "allow"} - running
    later = select(events).filter_by(session=session).where(events.c.seq > min(e["seq"] for e in began.values()))
    found = {event["seq"]: event for event in began.values()} | later_events(db, later, pending, _event, {"action.end"})
    return {step.number: step for step in assemble((found[seq] for seq in sorted(found)), ())}


async def page(caller: Caller, wanted: EventFilter, before: int | None) -> Page[LogRow]:
    caller.require("auditor", "reading the log")
    check_period(wanted.since, wanted.until)
    await caller.seal_log()
    wanted = await resolved(caller, wanted)
    await caller.commit("browse", filters=wanted.facts | ({"before": before} if before else {}))

    def read() -> Page[LogRow]:
        with caller.store.reading() as db:
            span = paging.span(db, wanted.since, wanted.until, before)
            found = paging.read(db, select(events), events.c.seq, select_events(db, wanted), span)
            return Page(_log_rows(db, found.rows), found.before)

    return await caller.in_thread(read)


async def state(caller: Caller) -> LogState:
    caller.require("auditor", "reading the log")

    def read(db: Connection) -> LogState:
        last = db.execute(select(checkpoints).order_by(checkpoints.c.size.desc()).limit(1)).first()
        verified = next(iter(_latest(db, "verify", 1)), None)
        return LogState(last.size, last.note, verified) if last else LogState(0, None, verified)

    return await caller.store.read(read)


async def alerts(caller: Caller, count: int) -> list[Event]:
    caller.require("auditor", "reading the log")
    return await caller.store.read(lambda db: _latest(db, "alert", count))


async def recent_activity(caller: Caller, periods: int, hours: int) -> Activity:
    """The last period is the one that is running. The counts name nobody, so administrators see them too."""
    caller.require("auditor", "seeing everyone's activity", or_admin=True)
    first = (int(caller.services.clock.now() * 1e6) // HOUR // hours - periods + 1) * hours
    query = select(activity.c.hour, activity.c.name, activity.c.count.label("number"))
    query = query.where(activity.c.hour.between(first, first + periods * hours - 1))
    counts = [Counter[str]() for _ in range(periods)]
    for row in await caller.rows(query):
        counts[(row.hour - first) // hours][row.name] += row.number
    return Activity(first * 3600, hours, counts)
