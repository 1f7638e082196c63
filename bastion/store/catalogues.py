"""Each database's catalogue as it was last seen, which every relay shares."""

import secrets
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from bastion.store.tables import catalogues as table


def revisions(db: Connection) -> dict[str, str]:
    return {row.target: row.revision for row in db.execute(select(table.c.target, table.c.revision))}


def read(db: Connection, target: str, known: str | None) -> tuple[str, Mapping[str, Any] | None]:
    """The revision, which is empty if there is no row, and the body unless that revision is `known`."""
    revision = _revision(db, target)
    return revision, None if revision == known else db.scalar(select(table.c.body).filter_by(target=target))


def save(db: Connection, target: str, body: Mapping[str, Any], replaces: str) -> str | None:
    """Returns the new revision. If the row is not at the revision that it `replaces`, nothing is saved."""
    if _revision(db, target) != replaces:
        return None
    revision = secrets.token_hex(8)
    db.execute(delete(table).filter_by(target=target))
    db.execute(insert(table).values(target=target, revision=revision, body=body))
    return revision


def forget(db: Connection, targets: Collection[str]) -> None:
    db.execute(delete(table).where(table.c.target.in_(targets)))


def _revision(db: Connection, target: str) -> str:
    return db.scalar(select(table.c.revision).filter_by(target=target)) or ""
