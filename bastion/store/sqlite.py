import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError

from bastion.base.disk import locked
from bastion.store.errors import StoreError

FILE = "bastion.db"


class Sqlite:
    """The SQLite back end, with file locks. `Store` says what each method promises, and `long` changes nothing here."""

    def __init__(self, state: Path) -> None:
        self._state, self._path, self._erasure = state, state / FILE, state / "retention.lock"
        url = URL.create("sqlite", database=str(self._path))
        self._engine = create_engine(url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": 10})
        event.listen(self._engine, "connect", _prepare)

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        with locked(self._state / "migration.lock"):
            if not self._path.exists():
                self._path.touch(0o600)
            yield

    def reading(self, *, long: bool) -> contextlib.AbstractContextManager[Connection]:
        return self._transaction("BEGIN")

    def writing(self, *, long: bool) -> contextlib.AbstractContextManager[Connection]:
        """Takes the write lock at once, since SQLite cannot wait for it halfway through."""
        return self._transaction("BEGIN IMMEDIATE")

    def preserved(self) -> contextlib.AbstractContextManager[object]:
        return locked(self._erasure, shared=True)

    @contextlib.contextmanager
    def erasing(self) -> Iterator[Callable[[], object]]:
        with locked(self._erasure):
            yield lambda: None

    def exclusive(self, name: str) -> contextlib.AbstractContextManager[object]:
        return locked(self._state / f".{name}.turn", wait=False)

    def scrub(self) -> bool:
        """Empties the write-ahead log, which contains old versions of pages."""
        # Writers wait for as long as the checkpoint does, so its timeout is short.
        with contextlib.closing(sqlite3.connect(self._path, timeout=0.1)) as db:
            return not db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as db:
                db.exec_driver_sql(begin)
                yield db
        except DBAPIError as error:
            raise StoreError(f"the database failed: {error.orig}") from error


def _prepare(connection: Any, _record: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")
