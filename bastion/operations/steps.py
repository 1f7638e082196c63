"""A session's actions, each with its end and its recording."""

from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import Connection, Row, select

from bastion.audit.event import Event
from bastion.store.tables import events, recordings
from recordings import answers


@dataclass(frozen=True)
class Step:
    """One action of a session."""

    began: Event
    ended: Event | None
    recording: Row[Any] | None

    @property
    def has_cast(self) -> bool:
        return self.recording is not None and not self.recording.name.endswith(answers.SUFFIX)


def steps_of(db: Connection, session: str) -> list[Step]:
    query = select(events.c.body).filter_by(session=session).where(events.c.type.in_(("action", "action.end")))
    found = [orjson.loads(body) for body in db.scalars(query.order_by(events.c.seq))]
    ends = {event["step"]: event for event in found if event["type"] == "action.end"}
    casts = {row.step: row for row in db.execute(select(recordings).filter_by(session=session))}
    return [Step(e, ends.get(e["step"]), casts.get(e["step"])) for e in found if e["type"] == "action"]
