"""Checks the stored log against its signatures, and the recordings, policies and subject hashes against the log."""

import hashlib
from itertools import groupby
from typing import Any

import orjson
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError

from bastion.audit import index, mentions, subjects
from bastion.audit.checkpoint import Checkpoint
from bastion.audit.event import Event
from bastion.audit.log import LogError, MerkleLog, agrees
from bastion.audit.log_checker import ERASED, LogChecker, LoggedFile, VerificationReport, logged_file
from bastion.audit.merkle import body_digest, leaf, leaf_hash
from bastion.audit.pending import PendingEventTagger
from bastion.base.clock import microseconds
from bastion.store import tables
from bastion.store.database import Record, Store, StoreError
from bastion.store.queries import streamed
from recordings.frames import Damaged
from recordings.storage import NotYetUploaded, RecordingFolder, Unavailable


def verify(store: Store, log: MerkleLog, recordings: RecordingFolder) -> VerificationReport:
    """Blocks. Reads the log once, and keeps two bits for each erased event."""
    report = VerificationReport()
    kept = None
    try:
        # The file is read first, since the database may be ahead of it but never behind.
        kept = log.kept()
    except LogError as error:
        report.problems.append(str(error))
    # Files are not part of the transaction, so one that was erased meanwhile would look lost.
    with store.preserved(), store.reading() as db:
        _Check(db, log, recordings, report).run(kept, PendingEventTagger(store.keys))
    return report


class _Check:
    def __init__(self, db: Connection, log: MerkleLog, recordings: RecordingFolder, report: VerificationReport) -> None:
        self._db = db
        self._log = log
        self._recordings = recordings
        self._report = report
        self._checker = LogChecker(report)
        self._problem = self._checker.problem
        self._policies: set[str] = set()
        self._legal_holds: dict[str, Event] = {}
        self._open: set[str] = set()
        self._sessions = 0
        self._mentions = hashlib.sha256()

    def run(self, kept: Checkpoint | None, tags: PendingEventTagger) -> None:
        db, checker = self._db, self._checker
        if kept:
            checker.witness(kept, "the checkpoint that is kept beside the database")
        notes = streamed(db, select(tables.checkpoints).order_by(tables.checkpoints.c.size))
        hashes = groupby(streamed(db, select(tables.subject_hashes).order_by("seq")), lambda row: row.seq)
        note, hashed = next(notes, None), next(hashes, None)
        for row in streamed(db, select(tables.events).order_by(tables.events.c.seq)):
            seq, parts = row.seq, list[Record]()
            self._report.events += 1
            try:
                while hashed and hashed[0] <= seq:
                    if hashed[0] == seq:
                        parts += hashed[1]
                    else:
                        self._problem(f"before event {seq} there are subject hashes that belong to no event")
                    hashed = next(hashes, None)
                checker.place(seq, leaf_hash(leaf(seq, row.time, row.digest)))
                self._event(row, parts)
            except NotYetUploaded as error:
                self._problem(f"event {seq} could not be checked: {error}")
            except (DBAPIError, StoreError, Unavailable):
                # An outage says nothing about the log.
                raise
            except Exception:  # SQLite lets a changed row contain anything at all
                self._problem(f"event {seq} cannot be read")
            while note and note.size <= seq:
                checker.signed_note(self._log.verifier, str(note.note), note.size)
                note = next(notes, None)
        if hashed:
            self._problem("there are subject hashes that belong to no event")
        signed = max(kept.size if kept else 0, note.size if note else 0)
        checker.finish(max(signed, max((later.size for later in notes), default=0)))
        if checker.last and kept is None:
            self._problem("the checkpoint beside the database is missing, so a log that was cut off would not show")
        self._check_legal_holds(tags)
        self._check_sessions()
        self._check_mentions()

    def _event(self, row: Record, parts: list[Record]) -> None:
        seq, time, body = row.seq, row.time, row.body
        if body is None:
            self._checker.body_absent(seq, time)
            if parts or (row.salt, row.type, row.user, row.target, row.session) != (None, ERASED, None, None, None):
                self._problem(f"event {seq} was erased, but not as retention does it")
            return
        if row.salt is None or body_digest(row.salt, body.encode()) != row.digest:
            self._problem(f"event {seq} was changed")
            return
        event = orjson.loads(body)
        if not agrees(event, row):
            self._problem(f"the columns of event {seq} do not match its body")
        if event.get("subjects") != (subjects.digest(subjects.packed(parts)) if parts else None):
            self._problem(f"the subject hashes of event {seq} are missing or were changed")
        if named := mentions.of(event):
            self._mentions.update(orjson.dumps([seq, sorted(named)]))
        match event["type"]:
            case "policy" if event["policy"] not in self._policies:
                self._policy(event["policy"])
            case "session.start":
                self._check_row(tables.sessions, index.session_row(seq, event), f"session {event['session']}")
                self._open.add(event["session"])
                self._sessions += 1
            case "session.end" if event["session"] in self._open:
                self._open.remove(event["session"])
                ending = {"id": event["session"], "ended": time, "reason": event.get("reason")}
                self._check_row(tables.sessions, ending, f"the end of session {event['session']}")
            case "retention":
                self._checker.retention(seq, event)
            case "hold":
                self._legal_holds[event["hold"]] = event.get("of", {})
            case "hold.lift":
                self._legal_holds.pop(event["hold"], None)
        if file := logged_file(event):
            self._file(seq, time, file, event)

    def _policy(self, version: str) -> None:
        self._policies.add(version)
        self._report.policies += 1
        text = self._db.scalar(select(tables.policies.c.text).filter_by(version=version))
        if not isinstance(text, bytes) or hashlib.sha256(text).hexdigest() != version:
            self._problem(f"policy version {version[:12]} is {'missing' if text is None else 'changed'}")

    def _check_row(self, table: Any, row: dict[str, object], what: str) -> None:
        if self._db.execute(select(table).filter_by(**row)).first() is None:
            self._problem(f"the listing of {what} is missing or does not match the log")

    def _file(self, seq: int, time: int, file: LoggedFile, event: Event) -> None:
        if not self._recordings.exists(file.name):
            self._checker.file_absent(seq, time, file)
            return
        try:
            if self._recordings.digest(file.name).sha256 != file.sha256:
                self._problem(f"{file.label} was changed")
        except Damaged as error:
            self._problem(f"{file.label} was changed ({error})")
        if file.kind == "recording":
            self._report.recordings += 1
            listing = {"session": event["session"], "step": event["step"], "name": file.name, "sha256": file.sha256}
            self._check_row(tables.recordings, listing, f"recording {event['session']}.{event['step']}")

    def _check_sessions(self) -> None:
        # After any other problem, the events that these would be compared with may be the ones that were not read.
        if self._report.problems:
            return
        for name in self._open:
            self._check_row(tables.sessions, {"id": name, "ended": None, "reason": None}, f"open session {name}")
        if self._db.scalar(select(func.count()).select_from(tables.sessions)) != self._sessions:
            self._problem("the listing of sessions has one that the log does not")

    def _check_mentions(self) -> None:
        """A row that was taken out would hide its event from a filter."""
        if self._report.problems:
            return
        stored = hashlib.sha256()
        for seq, rows in groupby(streamed(self._db, select(tables.mentions).order_by("seq")), lambda row: row.seq):
            stored.update(orjson.dumps([seq, sorted((str(row.kind), str(row.name)) for row in rows)], default=str))
        if stored.digest() != self._mentions.digest():
            self._problem("the index that filters use does not match the log, so a filter may leave events out")

    def _check_legal_holds(self, tags: PendingEventTagger) -> None:
        """A legal hold that was deleted from its table would be lifted with no trace."""
        unsealed = self._db.scalars(select(tables.pending_events.c.body)) if self._legal_holds else ()
        waiting = map(orjson.loads, filter(None, map(tags.untag, unsealed)))
        lifted = {event["hold"] for event in waiting if event["type"] == "hold.lift"}
        for name, of in self._legal_holds.items():
            if name not in lifted:
                times = {key: microseconds(of[key]) if key in of else None for key in ("since", "until")}
                row = {"id": name, "user": of.get("user"), "target": of.get("target"), **times}
                self._check_row(tables.legal_holds, row, f"legal hold {name}")
