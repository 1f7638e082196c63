"""One session, a page of steps at a time, with what each was answered."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import orjson
from sqlalchemy import Connection, select

from bastion.operations import paging, replay, sessions
from bastion.operations.caller import Caller
from bastion.operations.steps import SessionStep, assemble, later_events
from bastion.services.jobs import Evidence
from bastion.store.database import Record
from bastion.store.tables import events, recordings
from protocols.contract import Code, Refused
from recordings import statement_log

MOST_ROWS = 100
MOST_CHARACTERS = 40_000


@dataclass
class RecordedResult:
    """As much of a result as a page shows. `more` says that the recording has more, and `cut` that it was cut too."""

    columns: list[str] = field(default_factory=list)
    rows: list[list[str | None]] = field(default_factory=list)
    body: str = ""
    more: bool = False
    cut: bool = False
    room: int = MOST_CHARACTERS

    def add(self, line: dict[str, Any]) -> None:
        if "columns" in line and not self.columns:
            self.columns = line["columns"]
        for row in line.get("rows", ()):
            if self.room <= 0 or len(self.rows) == MOST_ROWS:
                self.more = True
                break
            self.rows.append([cell and self._fitted(cell) for cell in row])
            self.room -= len(row)
        if "body" in line and not (self.more and self.room <= 0):
            self.body += self._fitted(line["body"])
        self.cut |= "cut" in line

    def _fitted(self, text: str) -> str:
        room, self.room = max(self.room, 0), self.room - len(text)
        self.more |= len(text) > room
        return text if len(text) <= room else text[:room] + "…"


@dataclass(frozen=True)
class Timeline:
    """One page of a session's steps."""

    session: Record
    steps: list[SessionStep]
    # By step. None unless the session has a recording of statements.
    results: dict[int, RecordedResult] | None
    # The event that these steps follow, and the one that the next page's do.
    start: int
    after: int | None


async def open_page(caller: Caller, name: str, after: int, at: int | None = None) -> Timeline:
    """The steps that follow the event `after`, or those from step `at` on. The replay is logged first."""
    session = await sessions.one_session(caller, name, everyones="auditor" in caller.roles)
    await replay.log_replay(caller, session, None, "page")
    return await caller.read(_read_page, session, after, at)


def _read_page(evidence: Evidence, session: Record, after: int, at: int | None) -> Timeline:
    with evidence.storage.store.reading() as db:
        start = _before_step(db, session.id, at) if at and at > paging.SIZE else after
        steps, last = _steps(db, session.id, start)
        first = db.execute(select(recordings).filter_by(session=session.id).order_by("step").limit(1)).first()
    if first is None or not first.name.endswith(statement_log.SUFFIX):
        return Timeline(session, steps, None, start, last)
    replay.check_intact(evidence, first.name, first.sha256)
    return Timeline(session, steps, _answers(evidence, first.name, steps), start, last)


def _before_step(db: Connection, session: str, step: int) -> int:
    query = select(events.c.seq).filter_by(session=session).where(events.c.body.contains(f'"step":{step},'))
    return (db.scalar(query.order_by(events.c.seq).limit(1)) or 1) - 1


def _steps(db: Connection, session: str, after: int) -> tuple[list[SessionStep], int | None]:
    own = select(*events.c["seq", "type", "body"]).filter_by(session=session).where(events.c.seq > after)
    with db.execute(own.order_by(events.c.seq)) as rows:
        began = list(islice((row for row in rows if row.type == "action"), paging.SIZE + 1))
    found = [orjson.loads(row.body) for row in began[: paging.SIZE]]
    wanted = {event["step"] for event in found if event["decision"] == "allow"}
    later = later_events(db, own, set(wanted), lambda row: orjson.loads(row.body), {"action.end", "late"})
    found += [later[seq] for seq in sorted(later) if later[seq]["step"] in wanted]
    kept = select(recordings).filter_by(session=session).where(recordings.c.step.in_(wanted))
    return assemble(found, db.execute(kept)), began[paging.SIZE - 1].seq if len(began) > paging.SIZE else None


def _answers(evidence: Evidence, name: str, steps: Iterable[SessionStep]) -> dict[int, RecordedResult]:
    allowed = (step for step in steps if step.began["decision"] == "allow")
    found = {step.number: RecordedResult() for step in allowed if not step.recording}
    unfinished = set(found)
    try:
        with evidence.storage.recordings.open(name) as file:
            for line in statement_log.read(file):
                if not unfinished:
                    break
                if line["step"] in found:
                    found[line["step"]].add(line)
                    if "end" in line:
                        unfinished.discard(line["step"])
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise Refused(Code.DAMAGED, f"the recording cannot be read: {error}") from None
    return found
