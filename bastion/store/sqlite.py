import contextlib
import fcntl
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, event
from sqlalchemy.exc import DBAPIError

from bastion.base.disk import locked
from bastion.base.reserve import DiskReserve
from bastion.store.errors import StoreError

FILE = "bastion.db"
_SHRINK_PAGES = 64


class Sqlite:
    """The SQLite back end, with file locks. `Store` says what each method promises, and `long` changes nothing here."""

    def __init__(self, state: Path, reserve: DiskReserve) -> None:
        self._state, self._path, self._erasure = state, state / FILE, state / "retention.lock"
        self._reserve = reserve
        self._engine = _engine_for(self._path)

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        with locked(self._state / "migration.lock"):
            if not self._path.exists():
                self._path.touch(0o600)
                # Only an empty database can be given this, which lets `scrub` shrink the file.
                with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(self._path)) as db:
                    db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            yield

    def reading(self, *, long: bool) -> contextlib.AbstractContextManager[Connection]:
        return self._transaction("BEGIN")

    @contextlib.contextmanager
    def writing(self, *, long: bool) -> Iterator[Connection]:
        """Takes the write lock at once, since SQLite cannot wait for it halfway through."""
        self._reserve.make_room()
        try:
            with self._transaction("BEGIN IMMEDIATE") as db:
                yield db
        except StoreError as error:
            if getattr(getattr(error.__cause__, "orig", None), "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
                self._reserve.release()
            raise
        finally:
            # The write-ahead log then starts again from its beginning, and does not grow by megabytes first.
            if self._reserve.measure(recount=False).is_short:
                with contextlib.suppress(sqlite3.Error):
                    self._checkpoint("PASSIVE")

    def probe(self, *, thorough: bool) -> None:
        """Raises StoreError if a write would fail. It leaves the reserve alone, which a real write would use."""
        room = self._reserve.measure()
        with self._transaction("BEGIN IMMEDIATE") as db:
            if thorough and not (room.spare < 0 and room.reserved):
                db.exec_driver_sql("INSERT OR REPLACE INTO journal_cursors VALUES (hex(zeroblob(8192)), 0)")
                db.exec_driver_sql("DELETE FROM journal_cursors WHERE segment = hex(zeroblob(8192))")

    def progress(self) -> object:
        """A value that changes with each commit. Writers poll for the lock, so a busy one can starve another."""
        try:
            return self._path.with_name(f"{FILE}-wal").stat().st_mtime_ns
        except OSError:
            return None

    def preserved(self) -> contextlib.AbstractContextManager[object]:
        return locked(self._erasure, shared=True)

    @contextlib.contextmanager
    def erasing(self) -> Iterator[Callable[[], object]]:
        with locked(self._erasure):
            yield lambda: None

    def exclusive(self, name: str) -> contextlib.AbstractContextManager[object]:
        return locked(self._state / f".{name}.turn", wait=False)

    def scrub(self) -> bool:
        """Empties the write-ahead log, which contains old versions of pages. On a short disk it shrinks the file."""
        while self._reserve.measure().is_short and self._shrink():
            self._checkpoint("TRUNCATE")
        return self._checkpoint("TRUNCATE")

    def _shrink(self) -> bool:
        """Gives some unused pages back to the disk, and returns whether there were any that it could."""
        with self.writing(long=False) as db:
            before = db.exec_driver_sql("PRAGMA freelist_count").scalar_one()
            # The driver takes only one step of this statement, and each step frees one page.
            for _ in range(min(before, _SHRINK_PAGES)):
                db.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()
            return bool(db.exec_driver_sql("PRAGMA freelist_count").scalar_one() < before)

    def _checkpoint(self, mode: str) -> bool:
        # Writers wait for as long as the checkpoint does, so its timeout is short.
        with contextlib.closing(sqlite3.connect(self._path, timeout=0.1)) as db:
            return not db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]

    @contextlib.contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            with self._engine.begin() as db:
                db.exec_driver_sql(begin)
                yield db
        except DBAPIError as error:
            raise StoreError(f"the database failed: {error.orig}") from error


class ReadOnlySqlite(Sqlite):
    """SQLite in a folder that must be left as it is. Commits that are still in the write-ahead log are read too."""

    def __init__(self, state: Path, reserve: DiskReserve) -> None:
        super().__init__(state, reserve)
        self.is_upgrading = False
        self._scratch = contextlib.ExitStack()
        self._engine = create_engine(
            "sqlite://", creator=self._connect, poolclass=QueuePool, max_overflow=-1, hide_parameters=True
        )

    def close(self) -> None:
        super().close()
        self._scratch.close()

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        if not self._path.exists():
            raise StoreError(f"{self._state} is read-only, and has no {FILE}")
        yield

    def use_a_copy(self) -> None:
        """For a database from an earlier release: goes on with a private, temporary copy, which can be upgraded."""
        path = Path(self._scratch.enter_context(tempfile.TemporaryDirectory(prefix="bastion-"))) / FILE
        try:
            with contextlib.closing(self._connect()) as source, contextlib.closing(sqlite3.connect(path)) as copy:
                source.backup(copy)
        except sqlite3.Error as error:
            raise StoreError(f"the database could not be copied to {path} to be upgraded: {error}") from None
        self._engine.dispose()
        self._engine, self.is_upgrading = _engine_for(path), True

    @contextlib.contextmanager
    def writing(self, *, long: bool) -> Iterator[Connection]:
        if not self.is_upgrading:
            raise StoreError(f"{self._state} is read-only, so nothing can be changed")
        with self._transaction("BEGIN IMMEDIATE") as db:
            yield db

    @contextlib.contextmanager
    def preserved(self) -> Iterator[object]:
        """A server may be running on the same folder, through a mount that it can write."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(FileNotFoundError):
                fcntl.flock(stack.enter_context(self._erasure.open("rb")), fcntl.LOCK_SH)
            yield None

    def exclusive(self, name: str) -> contextlib.AbstractContextManager[object]:
        raise StoreError(f"{self._state} is read-only, so nothing can be changed")

    def _connect(self) -> sqlite3.Connection:
        """Left to itself, SQLite would make the write-ahead log and its index, or fail if it could not."""
        has_log, has_index = (self._path.with_name(f"{FILE}-{kind}").exists() for kind in ("wal", "shm"))
        # With no index no other process has the database open, so it needs no locks, and the index is kept in memory.
        options = "immutable=1" if not has_log else "readonly_shm=1" if has_index else "vfs=unix-none"
        uri = f"{self._path.absolute().as_uri()}?mode=ro&{options}"
        connection = sqlite3.connect(uri, uri=True, timeout=10, isolation_level=None, check_same_thread=False)
        if has_log and not has_index:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        return connection


def _engine_for(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": 10})
    event.listen(engine, "connect", _prepare)
    return engine


def _prepare(connection: Any, _record: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")
