"""Moves every journal on this machine into the log, and ends what dead processes left open.

Any process may seal, one at a time. A crash at any point is safe: the cursor moves in the same transaction as
the events, and a segment is deleted only afterwards.
"""

import contextlib
import hashlib
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import orjson
from sqlalchemy import Connection, delete, insert, select, update

from bastion.audit import event, event_copies, orphans
from bastion.audit.journal import unframe
from bastion.audit.log import MerkleLog
from bastion.audit.orphans import derived_id
from bastion.audit.pending import PendingEventTagger
from bastion.base.clock import Clock
from bastion.base.disk import is_locked, locked
from bastion.store.database import Record, Store
from bastion.store.tables import journal_cursors, lost_nodes, nodes, pending_events, recordings
from recordings.storage import NotYetUploaded, RecordingFolder

BATCH = 2000
# The database and its write-ahead log take about this many bytes for each byte of a journal.
_GROWTH = 6
# This file is touched after each pass, which is how a relay knows that sealing keeps up.
HEARTBEAT = "sealed"


class Sealer:
    """The only writer of the log on this machine. Its methods block."""

    def __init__(self, folder: Path, store: Store, log: MerkleLog, files: RecordingFolder, clock: Clock) -> None:
        self._folder = folder
        self._store = store
        self._log = log
        self._recordings = files
        self._clock = clock
        self._tags = PendingEventTagger(store.keys)

    def seal(self) -> None:
        node = self._store.node
        with locked(self._folder / ".sealing"):
            with self._store.reading(long=False) as db:
                # With SQLite, a missing checkpoint file is left for `audit verify` to report.
                self._log.follow(db) if self._store.shared else self._log.head(db)
                cursors = {row.segment: row.position for row in db.execute(select(journal_cursors))}
                pending = list(db.execute(select(pending_events).order_by(pending_events.c.seq).limit(BATCH)))
                copied = event_copies.writers(db, node)
                was_lost = self._store.shared and db.scalar(select(lost_nodes.c.name).filter_by(name=node))
            names = [path.name for path in self._folder.iterdir() if path.suffix in (".lock", ".log")]
            for writer in sorted({name.partition(".")[0] for name in names} | copied):
                # This is asked before the segments are listed, so that a dead writer's list is known to be complete.
                alive = is_locked(self._folder / f"{writer}.lock")
                segments = sorted(self._folder.glob(f"{writer}.*.log"))
                for segment in segments:
                    complete = not alive or segment != segments[-1]
                    self._seal_segment(segment, writer, cursors.get(segment.name, 0), complete)
                if not alive:
                    if writer in copied:
                        self._seal_copies(writer, node)
                    self._end_orphans(writer)
                    for draft in self._folder.glob(f"{writer}.*.draft"):
                        draft.unlink(missing_ok=True)
                    (self._folder / f"{writer}.lock").unlink(missing_ok=True)
            self._seal_pending(pending)
            if copied or was_lost:
                with self._store.writing() as db:
                    event_copies.drop_sealed(db, node)
                    if was_lost:
                        db.execute(delete(lost_nodes).filter_by(name=node))
            (self._folder / HEARTBEAT).touch()

    def add(self, bodies: Sequence[bytes]) -> None:
        """Logs events with no journal. It suits work that is done again if its event is lost."""
        with locked(self._folder / ".sealing"):
            self._append(bodies, "")

    def add_transcripts(self, bodies: Mapping[str, bytes]) -> None:
        """Logs transcripts by their recordings' names, except any that another node has taken over and logged."""
        waiting = select(recordings.c.name).where(recordings.c.state == "closed", recordings.c.name.in_(bodies))
        with locked(self._folder / ".sealing"):
            with self._store.writing() as db:
                names = set(db.scalars(waiting))
                note = self._log.append(db, [bodies[name] for name in bodies if name in names], "", self._store.node)
            self._keep(note)

    def give_up(self, node: str, facts: Mapping[str, object], *, for_good: bool = False) -> int:
        """Ends what another node left open, and takes over its transcripts. Returns how many things it ended.

        A recording that has ended, but is whole only on that node's disk, is waited for unless it is gone `for_good`.
        """
        theirs = recordings.c.state.in_(("open", "closed")) & (recordings.c.node == node)
        with self._store.reading() as db:
            copied = event_copies.writers(db, node)
        with locked(self._folder / ".sealing"):
            for writer in sorted(copied):
                self._seal_copies(writer, node)
        with self._store.reading() as db:
            found, names = orphans.find(db, "node", node), list(db.scalars(select(recordings.c.name).where(theirs)))
        adopted = []
        for name in names:
            with contextlib.suppress(NotYetUploaded):
                if not for_good:
                    self._recordings.wait_for_upload(name)
                self._recordings.adopt(name)
                # With no bucket the file stays on that node's disk, and so must stay that node's to erase.
                if for_good or self._recordings.is_local(name):
                    adopted.append(name)
        now = self._clock.now()
        endings = {row.seq: orphans.ending(row, self._recordings, now, "its node was lost") for row in found}
        with locked(self._folder / ".sealing"):
            with self._store.writing() as db:
                # The node itself, or a third, may have ended some meanwhile.
                found = [row for row in orphans.find(db, "node", node) if row.seq in endings]
                take = update(recordings).where(theirs, recordings.c.name.in_(adopted)).values(node=self._store.node)
                taken = db.execute(take).rowcount
                if node != self._store.node:
                    self._note_loss(db, node, has_open=bool(found), for_good=for_good)
                if not (taken or found):
                    return 0
                orphans.remember(db, found)
                orphans.revoke(db, found, now)
                alert = event.encode_unmasked(
                    "alert", now, {**facts, "code": "node-lost", "node": node, "ended": len(found)}
                )
                note = self._log.append(db, [alert, *(endings[row.seq] for row in found)], "", node)
            self._keep(note)
        return len(found)

    def _note_loss(self, db: Connection, node: str, *, has_open: bool, for_good: bool) -> None:
        if has_open and not db.scalar(select(lost_nodes.c.name).filter_by(name=node)):
            seen = db.scalar(select(nodes.c.seen).filter_by(name=node)) or self._clock.now_micros()
            db.execute(insert(lost_nodes).values(name=node, seen=seen, forgotten=False))
        if for_good:
            db.execute(update(lost_nodes).filter_by(name=node).values(forgotten=True))
            # Its disk is gone, so retention waits for it no more.
            finished = recordings.c.state.not_in(("open", "closed"))
            db.execute(update(recordings).filter_by(node=node).where(finished).values(node=self._store.node))

    def _seal_copies(self, writer: str, node: str) -> None:
        """Logs the events that the database has from a writer whose journal has not brought them."""
        while True:
            with self._store.writing() as db:
                if not (rows := event_copies.of_writer(db, writer)):
                    return
                bodies = [self._tags.untag(row.body) or self._forgery(row) for row in rows]
                note = self._log.append(db, bodies, writer, node)
                event_copies.drop(db, rows)
            self._keep(note)

    def _keep(self, note: str | None) -> None:
        if note:
            self._store.reserve.make_room()
            self._log.keep(note)

    def _append(self, bodies: Sequence[bytes], writer: str, cursor: tuple[str, int] | None = None) -> None:
        with self._store.writing() as db:
            note = self._log.append(db, orphans.without_doubles(db, writer, bodies), writer, self._store.node)
            if cursor:
                db.execute(delete(journal_cursors).filter_by(segment=cursor[0]))
                db.execute(insert(journal_cursors).values(segment=cursor[0], position=cursor[1]))
        self._keep(note)

    def _seal_pending(self, rows: Sequence[Record]) -> None:
        if rows:
            self._append([self._tags.untag(row.body) or self._forgery(row) for row in rows], "")
            with self._store.writing() as db:
                db.execute(delete(pending_events).where(pending_events.c.seq.in_([row.seq for row in rows])))

    def _forgery(self, row: Record) -> bytes:
        reason = "an event that the bastion did not write was put into its database, and was dropped"
        return event.encode_unmasked(
            "alert", self._clock.now(), {"code": "forgery", "reason": reason}, derived_id(repr(row), 0)
        )

    def _seal_segment(self, path: Path, writer: str, position: int, complete: bool) -> None:
        try:
            file = path.open("rb")
        except FileNotFoundError:
            return
        with file:
            end = file.seek(0, 2)
            while position < end:
                file.seek(position)
                bodies, start, room = [], position, self._store.reserve.measure(recount=False)
                # On a disk that is short, small transactions keep the write-ahead log small.
                most = room.reserve_size // 8 if room.is_short else room.spare // 2
                for line in itertools.islice(file, BATCH):
                    if not (complete or line.endswith(b"\n")):
                        break
                    if line != b"\n":
                        bodies.append(_journalled(line) or self._damage(path, position, line))
                    position += len(line)
                    if (position - start) * _GROWTH > most:
                        break
                if position == start:
                    break
                if not self._store.shared:
                    self._store.reserve.make_room_or_raise((position - start) * _GROWTH)
                self._append(bodies, writer, (path.name, position))
        if complete:
            path.unlink(missing_ok=True)
            with self._store.writing() as db:
                db.execute(delete(journal_cursors).filter_by(segment=path.name))

    def _damage(self, path: Path, position: int, line: bytes) -> bytes:
        """The event that replaces a damaged line. It keeps the text, which was masked before it was journalled."""
        fields = {
            "segment": path.name,
            "size": len(line),
            "sha256": hashlib.sha256(line).hexdigest(),
            "text": line[:65536].partition(b"\t")[0].strip(b"\0").decode(errors="replace"),
        }
        kind = "journal.damaged" if line.endswith(b"\n") else "journal.torn"
        return event.encode_unmasked(kind, self._clock.now(), fields, derived_id(path.name, position))

    def _end_orphans(self, writer: str) -> None:
        with self._store.reading(long=False) as db:
            found = orphans.find(db, "writer", writer)
        for start in range(0, len(found), BATCH):
            now, some = self._clock.now(), found[start : start + BATCH]
            self._append([orphans.ending(row, self._recordings, now, "the bastion stopped") for row in some], "")


def _journalled(line: bytes) -> bytes | None:
    """Retention never logs through a journal, so a line that says it did would be cover for someone else's erasure."""
    body = unframe(line)
    # JSON could write the word with escapes.
    if body and (b"retention" in body or b"\\u" in body):
        return None if orjson.loads(body.partition(b"\t")[0])["type"] == "retention" else body
    return body
