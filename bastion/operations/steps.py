"""A session's actions, each with its end, its recording and the text of that."""

import asyncio
import contextlib
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
from sqlalchemy import Connection, Select, select

from bastion.archive.transcripts import masked_transcript, transcript_name
from bastion.audit.event import Event
from bastion.audit.step_record import StepRecord, ending
from bastion.operations import paging
from bastion.operations.caller import Caller
from bastion.services import Services
from bastion.store.database import Record
from bastion.store.queries import streamed
from bastion.store.tables import events, recordings
from recordings import statement_log
from recordings.transcript import Transcript

# The events of a step, beside its `action`.
LATER = ("action.end", "late", "refusal")
_KEEPER_POLLS = 100


@dataclass(frozen=True)
class SessionStep(StepRecord):
    """One action of a session, with its recording."""

    recording: Record | None = None

    @property
    def number(self) -> int:
        return int(self.began["step"])

    @property
    def has_cast(self) -> bool:
        return self.recording is not None and not self.recording.name.endswith(statement_log.SUFFIX)


def assemble(found: Iterable[Event], kept: Iterable[Record]) -> list[SessionStep]:
    """Builds steps from events in the log's order, and the rows of their recordings."""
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
    numbered = ((each, each["step"]) for each in began)
    return [SessionStep(each, ends.get(step), refusals.get(step), casts.get(step)) for each, step in numbered]


def later_events(
    db: Connection, query: Select[Any], pending: set[int], parse: Callable[[Record], Event], ends: Container[str]
) -> dict[int, Event]:
    """The `LATER` events in `query`, by `seq`. It reads only until each `pending` step has had one of the `ends`."""
    found: dict[int, Event] = {}

    def note(row: Record) -> None:
        if row.type in LATER and isinstance(step := (event := parse(row)).get("step"), int):
            found[row.seq] = event
            if row.type in ends:
                pending.discard(step)

    # A step that outlasts its neighbours, such as the connection itself, tends to end with the session.
    for row in db.execute(query.order_by(events.c.seq.desc()).limit(paging.SIZE)) if pending else ():
        note(row)
    with contextlib.closing(streamed(db, query.order_by(events.c.seq))) as rows:
        while pending and (following := next(rows, None)):
            note(following)
    return found


def steps_of(db: Connection, session: str) -> list[SessionStep]:
    query = select(events.c.body).filter_by(session=session).where(events.c.type.in_(("action", *LATER)))
    found = list(map(orjson.loads, db.scalars(query.order_by(events.c.seq))))
    return assemble(found, db.execute(select(recordings).filter_by(session=session)))


async def transcript(caller: Caller, recording: Record) -> Transcript | None:
    """The keeper's transcript. Without one, a relay reads the cast as plain lines, as emulating would delay typing."""
    local = caller.login is None
    again = select(recordings).filter_by(session=recording.session, step=recording.step)
    for _ in range(0 if local or not recording.terminal else _KEEPER_POLLS):
        if recording.state != "closed":
            break
        await asyncio.sleep(0.1)
        recording = await caller.store.read(lambda db: db.execute(again).one())
    return await caller.in_thread(partial(read_transcript, caller.services, recording, emulate=local))


def read_transcript(services: Services, recording: Record, *, emulate: bool) -> Transcript | None:
    try:
        if recording.state == "transcribed":
            with services.storage.recordings.open(transcript_name(recording.name)) as file:
                return Transcript.from_json(file.read())
        terminal = recording.terminal and emulate
        return masked_transcript(services.storage, recording.name, terminal, services.config.snapshot.redactor)
    except (FileNotFoundError, ValueError):
        return None
