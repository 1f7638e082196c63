"""A session's actions, each with its end and its recording."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import Connection, Row, select

from bastion.audit.event import Event
from bastion.audit.step_record import StepRecord, ending
from bastion.store.tables import events, recordings
from recordings import statement_log

# The events of a step, beside its `action`.
LATER = ("action.end", "late", "refusal")


@dataclass(frozen=True)
class SessionStep(StepRecord):
    """One action of a session."""

    recording: Row[Any] | None = None

    @property
    def number(self) -> int:
        return int(self.began["step"])

    @property
    def has_cast(self) -> bool:
        return self.recording is not None and not self.recording.name.endswith(statement_log.SUFFIX)


def assemble(found: Iterable[Event], kept: Iterable[Row[Any]]) -> list[SessionStep]:
    """From events in the log's order, and the rows of their recordings."""
    began: list[Event] = []
    ends: dict[int, Event] = {}
    refusals: dict[int, Event] = {}
    for event in (each for each in found if "step" in each):
        if event["type"] == "action":
            began.append(event)
        elif event["type"] == "refusal":
            refusals[event["step"]] = event
        else:
            ends[event["step"]] = ending(event, ends.get(event["step"]))
    casts = {row.step: row for row in kept}
    return [
        SessionStep(each, ends.get(each["step"]), refusals.get(each["step"]), casts.get(each["step"])) for each in began
    ]


def steps_of(db: Connection, session: str) -> list[SessionStep]:
    query = select(events.c.body).filter_by(session=session).where(events.c.type.in_(("action", *LATER)))
    found = list(map(orjson.loads, db.scalars(query.order_by(events.c.seq))))
    return assemble(found, db.execute(select(recordings).filter_by(session=session)))
