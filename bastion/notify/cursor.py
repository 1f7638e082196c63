"""How far delivery to each receiver has got in the log. Every function runs inside one transaction."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from bastion.notify.entry import SealedEvent
from bastion.store.queries import last_seq
from bastion.store.tables import events, notify_cursors

# One query scans at most this many events.
_MAX_SCAN = 5000
# The stored name of `DeliveryCursor.deferred`.
_DEFERRED_KEY = "aside"
_ENTRIES = select(*(events.c[name] for name in SealedEvent._fields)).order_by(events.c.seq)


@dataclass
class DeferredEvent:
    """A message that was rejected, and is tried again without delaying those after it."""

    seq: int
    tries: int
    due: float


@dataclass
class DeliveryCursor:
    """A receiver's place: each wanted event up to `seq` was delivered, dropped or deferred. Times are in seconds."""

    seq: int
    deferred: list[DeferredEvent] = field(default_factory=list)
    # How often the first message after `seq` has been rejected.
    rejections: int = 0
    # Attempts that have failed in a row, and when the next may be made.
    failures: int = 0
    due: float = 0
    error: str | None = None
    delivered: float | None = None
    dropped: int = 0
    alerted: float | None = None
    # When a checkpoint was last taken, and when one was last rejected.
    checkpointed: float | None = None
    checkpoint_rejected: float | None = None


def head(db: Connection) -> int:
    return last_seq(db, events)


def load(db: Connection, receiver: str) -> DeliveryCursor | None:
    row = db.execute(select(notify_cursors).filter_by(receiver=receiver)).first()
    if row is None:
        return None
    state = dict(row.state or {})
    return DeliveryCursor(row.seq, [DeferredEvent(**entry) for entry in state.pop(_DEFERRED_KEY, ())], **state)


def save(db: Connection, receiver: str, cursor: DeliveryCursor) -> None:
    state = asdict(cursor)
    state[_DEFERRED_KEY] = state.pop("deferred")
    db.execute(update(notify_cursors).filter_by(receiver=receiver).values(seq=state.pop("seq"), state=state))


def keep_only(db: Connection, receivers: Collection[str], start: int) -> list[str]:
    """New receivers begin after `start`. Returns those that were forgotten while they were failing."""
    known = set(db.scalars(select(notify_cursors.c.receiver)))
    gone = {name: load(db, name) for name in sorted(known.difference(receivers))}
    db.execute(delete(notify_cursors).where(notify_cursors.c.receiver.in_(gone)))
    for name in set(receivers) - known:
        db.execute(insert(notify_cursors).values(receiver=name, seq=start))
    return [name for name, cursor in gone.items() if cursor and (cursor.failures or cursor.deferred)]


def _wanted(types: Sequence[str] | None, after: int) -> ColumnElement[bool]:
    later = events.c.seq > after
    return later if types is None else later & events.c.type.in_(types) & events.c.body.is_not(None)


def following(
    db: Connection, types: Sequence[str] | None, after: int, most: int, max_characters: int
) -> tuple[int, list[SealedEvent]]:
    """The next wanted events and the number of the last, or else how far it is known that there are none.

    `max_characters` limits their bodies, but the first comes whatever its size.
    """
    end = max(min(head(db), after + _MAX_SCAN), after)
    found: list[SealedEvent] = []
    with db.execute(_ENTRIES.where(_wanted(types, after), events.c.seq <= end).limit(most)) as rows:
        for entry in map(SealedEvent._make, rows):
            max_characters -= len(entry.body or "")
            if found and max_characters < 0:
                break
            found.append(entry)
    return found[-1].seq if found else end, found


def entry_at(db: Connection, types: Sequence[str] | None, seq: int) -> SealedEvent | None:
    row = db.execute(_ENTRIES.where(_wanted(types, seq - 1), events.c.seq == seq)).first()
    return SealedEvent._make(row) if row else None


def backlog(db: Connection, types: Sequence[str] | None, cursor: DeliveryCursor) -> tuple[int, int | None]:
    """How many messages are still to go, and the time of the oldest, in microseconds."""
    measure = select(func.count(), func.min(events.c.time))
    wheres = (_wanted(types, cursor.seq), events.c.seq.in_([entry.seq for entry in cursor.deferred]))
    found = [db.execute(measure.where(where)).one() for where in wheres]
    return sum(count for count, _ in found), min((time for _, time in found if time), default=None)
