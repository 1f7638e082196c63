"""Tells a recording that is still on its way to the bucket from one that is missing there."""

from sqlalchemy import select

from bastion.store.database import Store
from bastion.store.tables import recordings


def pending_hash(store: Store, name: str) -> str | None:
    """Blocks. A recording's logged hash, if it has ended and has no transcript, which is logged after the upload."""
    with store.reading() as db:
        sha256: str | None = db.scalar(select(recordings.c.sha256).filter_by(state="closed", name=name))
    return sha256
