import os
from collections.abc import Sequence
from pathlib import Path

import orjson
from sqlalchemy import Connection, delete, insert, select

from bastion.audit import index, mentions, subjects
from bastion.audit.checkpoint import Checkpoint, Signer
from bastion.audit.event import Event
from bastion.audit.merkle import Tree, body_digest, leaf
from bastion.base.clock import microseconds
from bastion.base.disk import write_whole
from bastion.store import tables
from bastion.store.database import Record
from bastion.store.queries import insert_rows

_INDEXED = 512
# In the order of their columns.
_REPEATED = ("id", "type", "user", "target", "session")


class LogError(Exception):
    """A log, or a checkpoint, that cannot be trusted."""


def columns(event: Event) -> dict[str, object]:
    """The columns that repeat parts of an event's body."""
    found = {key: clipped(event.get(key)) for key in _REPEATED}
    return {**found, "time": microseconds(event["time"])}


def clipped(value: object) -> object:
    """Cuts a long name. A refusal names whatever was asked for, and PostgreSQL cannot index more than 2,700 bytes."""
    return value[:_INDEXED] if isinstance(value, str) else value


def agrees(event: Event, row: Record) -> bool:
    return all(clipped(getattr(row, key)) == value for key, value in columns(event).items())


class MerkleLog:
    """The signed log in the database, with a copy of its latest checkpoint in the state folder."""

    def __init__(self, state: Path, signer: Signer) -> None:
        self.verifier = signer.verifier
        self._signer = signer
        self._kept = state / "checkpoint"

    def append(self, db: Connection, bodies: Sequence[bytes], writer: str, node: str) -> str | None:
        """Skips events that it already has. Returns the new checkpoint, to `keep` once the transaction commits."""
        split = (line.partition(b"\t") for line in bodies)
        parsed = {event["id"]: (event, body, hashes) for body, _, hashes in split for event in [orjson.loads(body)]}
        for known in db.scalars(select(tables.events.c.id).where(tables.events.c.id.in_(parsed))):
            del parsed[known]
        if not parsed:
            return None
        tree = self.head(db)
        rows, numbered = [], []
        people: list[tuple[object, ...]] = []
        for event, body, hashes in parsed.values():
            seq, salt, time = tree.size + 1, os.urandom(16), microseconds(event["time"])
            digest = body_digest(salt, body)
            tree.append(leaf(seq, time, digest))
            rows.append((seq, time, digest, salt, body.decode(), *map(clipped, map(event.get, _REPEATED))))
            numbered.append((seq, event))
            if hashes:
                people += [(seq, *part) for part in subjects.unpacked(hashes)]
        note = self._signer.sign(Checkpoint(tree.size, tree.root()))
        insert_rows(db, tables.events, rows)
        insert_rows(db, tables.mentions, [(seq, *each) for seq, event in numbered for each in mentions.of(event)])
        insert_rows(db, tables.subject_hashes, people)
        db.execute(insert(tables.checkpoints).values(size=tree.size, note=note))
        db.execute(delete(tables.log_head))
        db.execute(insert(tables.log_head).values(id=1, size=tree.size, frontier=tree.frontier))
        index.apply(db, numbered, writer, node)
        return note

    def keep(self, note: str) -> None:
        write_whole(self._kept, note.encode())

    def follow(self, db: Connection) -> None:
        """Checks as `head` does, and keeps the latest checkpoint of any node, so that an idle node is a witness too."""
        size, kept = self.head(db).size, self.kept()
        if size > (kept.size if kept else 0):
            self.keep(db.execute(select(tables.checkpoints.c.note).filter_by(size=size)).scalar_one())

    def kept(self) -> Checkpoint | None:
        try:
            return self.verifier.open(self._kept.read_text("utf-8"))
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise LogError(f"{self._kept} cannot be trusted: {error}") from None

    def head(self, db: Connection) -> Tree:
        """Raises LogError if extending this log would sign a second history."""
        row = db.execute(select(tables.log_head)).first()
        tree = Tree(row.size, row.frontier) if row else Tree()
        kept = self.kept()
        if kept and (tree.size < kept.size or self._signed(db, kept.size) != kept):
            raise LogError(
                f"the database has {tree.size} events and lacks the signed checkpoint of {kept.size}; it may have "
                f"been restored from an older backup. Restore the latest one. To go on without the missing events, "
                f"move {self._kept} somewhere safe: it is the proof that they existed"
            )
        if tree.size and self._signed(db, tree.size) != Checkpoint(tree.size, tree.root()):
            raise LogError("the head of the log does not match its signed checkpoint; run `audit verify`")
        return tree

    def _signed(self, db: Connection, size: int) -> Checkpoint | None:
        note = db.scalar(select(tables.checkpoints.c.note).where(tables.checkpoints.c.size == size))
        try:
            return self.verifier.open(note) if note else None
        except ValueError:
            return None
