"""Keeps the tables of sessions, open actions and recordings in step with the events, in the same transaction."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, update

from bastion.audit.event import Event
from bastion.clock import microseconds
from bastion.store.tables import cancel_keys, open_actions, recordings, sessions


def session_row(seq: int, event: Event) -> dict[str, object]:
    row = {key: event.get(key) for key in ("user", "target", "protocol", "login", "client")}
    return {**row, "id": event["session"], "seq": seq, "started": microseconds(event["time"])}


def apply(db: Connection, events: Sequence[tuple[int, Event]], writer: str) -> None:
    # Most actions begin and end within one batch, and then never need a row.
    begun: dict[tuple[str, int], int] = {}
    for seq, event in events:
        kind, key = event["type"], (event.get("session", ""), event.get("step", 0))
        if kind == "session.start":
            db.execute(insert(sessions), {**session_row(seq, event), "writer": writer})
        elif kind == "session.end":
            ending = {"ended": microseconds(event["time"]), "reason": event.get("reason"), "writer": None}
            db.execute(update(sessions).where(sessions.c.id == key[0]), ending)
            db.execute(delete(cancel_keys).filter_by(session=key[0]))
        elif kind == "action" and event["decision"] == "allow":
            begun[key] = seq
            if "recording" in event:
                row = {"session": key[0], "step": key[1], "name": event["recording"], "policy": event["policy"]}
                db.execute(insert(recordings), {**row, "terminal": "terminal" in event, "state": "open"})
        elif kind == "action.end":
            if begun.pop(key, None) is None:
                db.execute(delete(open_actions).filter_by(session=key[0], step=key[1]))
            if "recording_sha256" in event:
                _mark(db, key, state="closed", sha256=event["recording_sha256"])
            elif "recording" in event:
                db.execute(delete(recordings).filter_by(session=key[0], step=key[1]))
        elif kind == "transcript":
            _mark(db, key, state="transcribed" if "sha256" in event else "untranscribable")
    if begun:
        rows = [{"session": name, "step": step, "seq": seq, "writer": writer} for (name, step), seq in begun.items()]
        db.execute(insert(open_actions), rows)


def _mark(db: Connection, key: tuple[str, int], **values: object) -> None:
    db.execute(update(recordings).filter_by(session=key[0], step=key[1]), values)
