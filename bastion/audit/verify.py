"""Checks the stored log against its signatures, and the recordings and policies against the log."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import orjson
from sqlalchemy import Connection, Row, select

from bastion.audit import index
from bastion.audit.checkpoint import Checkpoint
from bastion.audit.event import Event
from bastion.audit.log import Log, LogError, columns
from bastion.audit.merkle import Tree, body_digest, leaf
from bastion.store import tables
from bastion.store.database import Store
from recordings.storage import Folder

MAX_PROBLEMS = 50


@dataclass
class Report:
    events: int = 0
    checkpoints: int = 0
    recordings: int = 0
    policies: int = 0
    problems: list[str] = field(default_factory=list)


def verify(store: Store, log: Log, recordings: Folder) -> Report:
    """Blocks. Reads the log once, in constant memory."""
    report = Report()
    kept = None
    try:
        # Read first: the database may only be ahead of it.
        kept = log.kept()
    except LogError as error:
        report.problems.append(str(error))
    with store.reading() as db:
        _Check(db, log, recordings, report).run(kept)
    return report


class _Check:
    def __init__(self, db: Connection, log: Log, recordings: Folder, report: Report) -> None:
        self._db = db
        self._log = log
        self._recordings = recordings
        self._report = report
        self._policies: set[str] = set()
        self._tree = Tree()
        self._vouched = 0
        # After one mismatch every later root differs too, which would say nothing new.
        self._diverged = False

    def _problem(self, text: str) -> None:
        if len(self._report.problems) < MAX_PROBLEMS:
            self._report.problems.append(text)

    def run(self, kept: Checkpoint | None) -> None:
        db = self._db.execution_options(yield_per=1000)
        notes = iter(db.execute(select(tables.checkpoints).order_by(tables.checkpoints.c.size)))
        note, last = next(notes, None), 0
        for row in db.execute(select(tables.events).order_by(tables.events.c.seq)):
            if row.seq != last + 1:
                self._problem(f"{_span(last + 1, row.seq - 1)} missing")
                self._diverged = True
            last = row.seq
            self._report.events += 1
            try:
                self._tree.append(leaf(row.seq, row.time, row.digest))
                self._event(row)
            except Exception:  # SQLite lets a changed row hold anything at all
                self._problem(f"event {row.seq} cannot be read")
            while note and note.size <= last:
                self._checkpoint(note)
                note = next(notes, None)
            if kept and kept.size == last and not self._diverged and kept.root != self._tree.root():
                self._problem(f"the first {last} events do not match the checkpoint that is kept beside the database")
        signed = max([kept.size if kept else 0, note.size if note else 0, *(later.size for later in notes)])
        if signed > last:
            self._problem(f"the log was cut off: {_span(last + 1, signed)} missing, but a checkpoint counts them")
        if self._vouched < last:
            self._problem(f"{_span(self._vouched + 1, last)} not covered by a signed checkpoint")
        if last and kept is None:
            self._problem("the checkpoint beside the database is missing, so a log that was cut off would not show")

    def _checkpoint(self, note: Row[Any]) -> None:
        self._report.checkpoints += 1
        try:
            signed = self._log.verifier.open(str(note.note))
        except ValueError as error:
            self._problem(f"the checkpoint at event {note.size} is not valid: {error}")
            return
        if not self._diverged and signed != Checkpoint(self._tree.size, self._tree.root()):
            self._problem(f"among {_span(self._vouched + 1, note.size, verb=False)}, one was changed or moved")
            self._diverged = True
        self._vouched = note.size

    def _event(self, row: Row[Any]) -> None:
        if row.body is None or row.salt is None:
            self._problem(f"the body of event {row.seq} was erased")
            return
        if body_digest(row.salt, row.body.encode()) != row.digest:
            self._problem(f"event {row.seq} was changed")
            return
        event = orjson.loads(row.body)
        if any(getattr(row, name) != value for name, value in columns(event).items()):
            self._problem(f"the columns of event {row.seq} do not match its body")
        if event["type"] == "policy" and event["policy"] not in self._policies:
            self._policy(event["policy"])
        elif event["type"] == "session.start":
            self._listed(tables.sessions, index.session_row(row.seq, event), f"session {event['session']}")
        elif event["type"] == "transcript" and "sha256" in event:
            self._file("transcript", event["transcript"], event["sha256"], event)
        elif "recording_sha256" in event:
            self._report.recordings += 1
            self._file("recording", event["recording"], event["recording_sha256"], event)
            listing = {"session": event["session"], "step": event["step"], "name": event["recording"]}
            listing["sha256"] = event["recording_sha256"]
            self._listed(tables.recordings, listing, f"recording {event['session']}.{event['step']}")

    def _policy(self, version: str) -> None:
        self._policies.add(version)
        self._report.policies += 1
        text = self._db.scalar(select(tables.policies.c.text).filter_by(version=version))
        if not isinstance(text, bytes) or hashlib.sha256(text).hexdigest() != version:
            self._problem(f"policy version {version[:12]} is {'missing' if text is None else 'changed'}")

    def _listed(self, table: Any, row: dict[str, object], what: str) -> None:
        if self._db.execute(select(table).filter_by(**row)).first() is None:
            self._problem(f"the listing of {what} is missing or does not match the log")

    def _file(self, what: str, name: str, sha256: str, event: Event) -> None:
        label = f"{what} {event['session']}.{event['step']} ({name})"
        if not self._recordings.exists(name):
            self._problem(f"{label} is missing")
        elif self._recordings.digest(name).sha256 != sha256:
            self._problem(f"{label} was changed")


def _span(first: int, last: int, *, verb: bool = True) -> str:
    if first == last:
        return f"event {first}" + " is" * verb
    return f"events {first} to {last}" + " are" * verb
