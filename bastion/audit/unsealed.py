"""What waits to be sealed, for a reader who cannot seal it and must not take the log for complete."""

from collections.abc import Iterator
from contextlib import suppress

import orjson
from sqlalchemy import Connection, func, select

from bastion.audit.journal import unframe
from bastion.store.database import Store
from bastion.store.tables import events, journal_cursors, pending_events
from protocols.transport.pacing import batches

_BATCH = 500


def describe(store: Store) -> str | None:
    """Blocks. Returns a sentence on the events that this node's journals, or the database, have and the log lacks."""
    folder = store.state / "journal"
    with store.reading() as db:
        count = 0
        for batch in batches(_journalled(store, db), _BATCH):
            ids = set(map(_id_of, batch))
            count += len(ids) - (db.scalar(select(func.count()).where(events.c.id.in_(ids))) or 0)
        changes = db.scalar(select(func.count()).select_from(pending_events)) or 0
    # A change's event is in the journal as well, unless its process died first.
    if not (count := max(count, changes)):
        return None
    return (
        f"{count} event{' is' if count == 1 else 's are'} not sealed yet, and so missing from the log as it is read "
        f"here; they wait in {folder}, and are sealed by any command once the state folder can be written"
    )


def _journalled(store: Store, db: Connection) -> Iterator[bytes]:
    cursors = {row.segment: row.position for row in db.execute(select(journal_cursors))}
    for path in sorted((store.state / "journal").glob("*.log")):
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(cursors.get(path.name, 0))
            yield from (line for line in file if line != b"\n")


def _id_of(line: bytes) -> str:
    """A torn or damaged line would be sealed as an event too, so it counts as one."""
    try:
        return str(orjson.loads((unframe(line) or b"").partition(b"\t")[0])["id"])
    except (KeyError, TypeError, ValueError):
        return f"damaged {hash(line)}"
