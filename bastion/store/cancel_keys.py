"""The secrets that open sessions share, by the hashes of their keys."""

from sqlalchemy import Connection, delete, insert, select

from bastion.store.database import Record
from bastion.store.tables import cancel_keys


def put(db: Connection, key: str, **row: object) -> None:
    # A key with no random part comes round again when its target restarts.
    db.execute(delete(cancel_keys).filter_by(key=key))
    db.execute(insert(cancel_keys).values(key=key, **row))


def find(db: Connection, key: str) -> Record | None:
    return db.execute(select(cancel_keys).filter_by(key=key)).first()
