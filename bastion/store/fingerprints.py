"""Keyed hashes of the masks that were shown, which every node reads before it lets a write through."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from sqlalchemy import Connection, delete, insert, select

from bastion.store.tables import mask_fingerprints as table

# The limit for one owner. Beyond it, the oldest rows are deleted.
MOST_KEPT = 100_000
_BATCH = 500


def save(db: Connection, rows: Mapping[bytes, tuple[bytes, float]], over_limit: Collection[bytes], now: float) -> None:
    """Each row is a digest with its owner and its expiry. The `over_limit` owners lose their oldest rows."""
    for batch in _batches(list(rows)):
        db.execute(delete(table).where(table.c.digest.in_(batch)))
    new = [{"digest": digest, "owner": owner, "expires": int(until * 1e6)} for digest, (owner, until) in rows.items()]
    db.execute(insert(table), new)
    db.execute(delete(table).where(table.c.expires < int(now * 1e6)))
    for owner in over_limit:
        oldest = select(table.c.digest).filter_by(owner=owner).order_by(table.c.expires.desc()).offset(MOST_KEPT)
        db.execute(delete(table).where(table.c.digest.in_(oldest)))


def find(db: Connection, digests: Sequence[bytes], now: float) -> set[bytes]:
    current = select(table.c.digest).where(table.c.expires >= int(now * 1e6))
    return {found for batch in _batches(digests) for found in db.scalars(current.where(table.c.digest.in_(batch)))}


def _batches(digests: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    return (digests[at : at + _BATCH] for at in range(0, len(digests), _BATCH))
