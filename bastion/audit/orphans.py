"""Endings for the sessions and actions that a dead process, or a lost node, left open.

A node that was given up may come back, with the real endings in its journal. Each is then logged as `late`, so that
nothing it knew is lost, and nothing ends twice.
"""

import hashlib
from collections.abc import Sequence

import orjson
from sqlalchemy import Connection, insert, literal, select

from bastion.audit import event
from bastion.audit.subjects import SubjectHashes, unpacked
from bastion.base.clock import microseconds
from bastion.store.database import Record
from bastion.store.queries import next_seq
from bastion.store.tables import events, given_up, open_actions, revocations, sessions
from recordings.storage import RecordingFolder

# The step that stands for the session itself.
_SESSION = -1


def derived_id(source: str, position: int) -> str:
    """An event id that is the same after a crash and on any node, so that the event is not logged twice."""
    return hashlib.sha256(f"{source} {position}".encode()).hexdigest()[:32]


def find(db: Connection, column: str, name: str) -> list[Record]:
    """What a `writer` or a `node` has open, actions first. Each has its first event's `body`."""
    keys = ((open_actions, open_actions.c.session, open_actions.c.step), (sessions, sessions.c.id, literal(_SESSION)))
    return [
        row
        for table, session, step in keys
        for row in db.execute(
            select(table.c.seq, table.c.writer, session.label("session"), step.label("step"), events.c.body)
            .join_from(table, events, table.c.seq == events.c.seq)
            .where(table.c[column] == name, table.c.writer.is_not(None))
            .order_by(table.c.seq)
        )
    ]


def ending(row: Record, recordings: RecordingFolder, now: float, why: str) -> bytes:
    began = orjson.loads(row.body)
    fields = {key: began.get(key) for key in (*event.CONTEXT, "recording")}
    if began["type"] == "session.start":
        kind, fields["reason"] = "session.end", "interrupted"
    else:
        kind, fields["outcome"], fields["reason"] = "action.end", "unknown", f"outcome unknown: {why}"
        # The hashes of its last seconds were lost with the process.
        fields["subjects"] = [SubjectHashes("unattributed", "", b"")] if began.get("pairs") else None
    if "recording" in began and recordings.is_local(began["recording"]):
        digest = recordings.salvage(began["recording"])
        fields.update(recording_size=digest.size, recording_sha256=digest.sha256)
    return event.encode_unmasked(kind, now, fields, derived_id(began["id"], 0))


def remember(db: Connection, rows: Sequence[Record]) -> None:
    if rows:
        db.execute(insert(given_up), [{"writer": row.writer, "session": row.session, "step": row.step} for row in rows])


def revoke(db: Connection, rows: Sequence[Record], now: float) -> None:
    """Revokes the sessions. A node that was only frozen would go on with sessions that nobody can list or kill."""
    time, reason = int(now * 1e6), "the session's node was given up for lost"
    first = next_seq(db, revocations, time)
    if ended := [{"seq": seq, "key": name} for seq, name in enumerate({row.session for row in rows}, first)]:
        db.execute(insert(revocations).values(kind="session", reason=reason, time=time), ended)


def without_doubles(db: Connection, writer: str, lines: Sequence[bytes]) -> Sequence[bytes]:
    ended = {(row.session, row.step) for row in db.execute(select(given_up).filter_by(writer=writer))}
    return [_late(line, ended) for line in lines] if ended else lines


def _late(line: bytes, ended: set[tuple[str, int]]) -> bytes:
    body, _, hashes = line.partition(b"\t")
    found = orjson.loads(body)
    what, _, change = found["type"].partition(".")
    if change != "end" or (found.get("session"), _SESSION if what == "session" else found.get("step")) not in ended:
        return line
    # The first ending has the recording's hash, so this one leaves it out.
    left_out = ("v", "id", "time", "type", "recording", "recording_sha256")
    kept = {key: value for key, value in found.items() if key not in left_out}
    facts = {**kept, "ends": what, "subjects": unpacked(hashes) if hashes else None}
    return event.encode_unmasked("late", microseconds(found["time"]) / 1e6, facts, found["id"])
