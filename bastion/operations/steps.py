"""A session's actions, each with its end, its recording and the text of that."""

import contextlib
import time
from array import array
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson
from cachetools import LRUCache
from sqlalchemy import Connection, Select, select

from bastion.archive.transcripts import masked_transcript, transcript_name
from bastion.audit.event import Event
from bastion.audit.step_record import StepRecord, ending
from bastion.operations import paging
from bastion.services.jobs import Evidence
from bastion.store.database import Record, Store
from bastion.store.queries import step_of, streamed
from bastion.store.tables import events, recordings
from protocols.transport.pacing import batches
from recordings import statement_log
from recordings.transcript import Transcript

# The events of a step, beside its `action`.
LATER = ("action.end", "late", "refusal")
_KEEPER_POLLS = 100
_STEPS_A_PAGE = 100
_PAGES_KEPT = 8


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


class SessionSteps:
    """A session's steps, which are read a page at a time as they are needed. Its methods block."""

    def __init__(self, store: Store, session: str) -> None:
        self._store = store
        self._session = session
        # For each page, the `seq` of each of its events.
        self._seqs: dict[int, array[int]] = {}
        self._pages: LRUCache[int, dict[int, SessionStep]] = LRUCache(_PAGES_KEPT)
        with store.reading() as db:
            query = select(events.c.seq, step_of(db, events.c.body).label("step")).where(
                events.c.session == session, events.c.type.in_(("action", *LATER))
            )
            for row in streamed(db, query):
                if row.step is not None:
                    self._seqs.setdefault(int(row.step) // _STEPS_A_PAGE, array("q")).append(row.seq)
            self._recorded = sorted(db.scalars(select(recordings.c.step).filter_by(session=session)))

    def __iter__(self) -> Iterator[SessionStep]:
        for page in sorted(self._seqs):
            yield from self._page(page).values()

    def recorded(self) -> Iterator[SessionStep]:
        """The steps that have a recording."""
        return filter(None, map(self.get, self._recorded))

    def get(self, number: int) -> SessionStep | None:
        page = number // _STEPS_A_PAGE
        return self._page(page).get(number) if page in self._seqs else None

    def _page(self, page: int) -> dict[int, SessionStep]:
        if page not in self._pages:
            first = page * _STEPS_A_PAGE
            kept = select(recordings).filter_by(session=self._session)
            kept = kept.where(recordings.c.step.between(first, first + _STEPS_A_PAGE - 1))
            with self._store.reading() as db:
                found = [
                    orjson.loads(body)
                    for seqs in batches(sorted(self._seqs[page]))
                    for body in db.scalars(select(events.c.body).where(events.c.seq.in_(seqs)).order_by(events.c.seq))
                    if body
                ]
                self._pages[page] = {step.number: step for step in assemble(found, db.execute(kept))}
        return self._pages[page]


def transcript(evidence: Evidence, recording: Record, local: bool) -> Transcript | None:
    """Blocks. The keeper's transcript. Without one, a server reads the cast as plain lines, which is much quicker."""
    again = select(recordings).filter_by(session=recording.session, step=recording.step)
    for _ in range(0 if local or not recording.terminal else _KEEPER_POLLS):
        if recording.state != "closed":
            break
        time.sleep(0.1)
        with evidence.storage.store.reading(long=False) as db:
            recording = db.execute(again).one()
    return read_transcript(evidence, recording, emulate=local)


def read_transcript(evidence: Evidence, recording: Record, *, emulate: bool) -> Transcript | None:
    try:
        if recording.state == "transcribed":
            with evidence.storage.recordings.open(transcript_name(recording.name)) as file:
                return Transcript.from_json(file.read())
        terminal = recording.terminal and emulate
        return masked_transcript(evidence.storage, recording.name, terminal, evidence.snapshot.redactor)
    except (FileNotFoundError, ValueError):
        return None
