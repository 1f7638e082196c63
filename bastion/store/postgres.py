"""The database on a PostgreSQL server, shared by several nodes through advisory locks.

Every lock and setting belongs to a transaction, so it ends with the connection, and nothing is left on a pooled one.
"""

import contextlib
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from psycopg.errors import LockNotAvailable
from sqlalchemy import Connection, Executable, Table, create_engine
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DBAPIError

from bastion.store import driver
from bastion.store.errors import StoreError

# An advisory lock's key has two halves. This is the first, and the next line has the second ones.
_SPACE = 0x42415354
_WRITE, _ERASURE = 1, 2
# A writer that has kept the server waiting for this long is frozen, or cut off.
STALLED_SECONDS = 3
_LONG_SECONDS = 3600
_ERASING_SECONDS = 120
_UPKEEP = "bastion upkeep"

_SETTINGS = (
    "SET LOCAL statement_timeout = '{work}s'; SET LOCAL idle_in_transaction_session_timeout = '{idle}s'; "
    "SET LOCAL tcp_keepalives_idle = 10; SET LOCAL tcp_keepalives_interval = 5; SET LOCAL tcp_keepalives_count = 3"
)
# A journal is deleted once its events are committed, so a commit must be on disk, whatever the server prefers.
_DURABLE = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
# The server's own time limits do not run while it waits in the middle of a batch of statements.
_EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid, objid, objsubid) = ({_SPACE}, {_WRITE}, 2)
    AND datname = current_database() AND wait_event_type = 'Client' AND application_name <> '{_UPKEEP}'
    AND state_change < clock_timestamp() - interval '{STALLED_SECONDS} seconds'
"""


class Postgres:
    """The PostgreSQL back end. `Store` says what each method promises."""

    def __init__(self, url: Callable[[], str]) -> None:
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=partial(driver.connect, url),
            hide_parameters=True,
            pool_size=6,
            max_overflow=-1,
            use_native_hstore=False,
        )

    def close(self) -> None:
        self._engine.dispose()

    def opening(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def reading(self, *, long: bool) -> contextlib.AbstractContextManager[Connection]:
        limits = _SETTINGS.format(work=_LONG_SECONDS if long else 9, idle=_LONG_SECONDS if long else 60)
        return self._transaction(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {limits}", long=long)

    def writing(self, *, long: bool) -> contextlib.AbstractContextManager[Connection]:
        """Each statement takes a new snapshot, so those after the lock see all that earlier writers did."""
        limits = _SETTINGS.format(work=_LONG_SECONDS if long else 9, idle=600 if long else 10)
        name = f"SET LOCAL application_name = '{_UPKEEP}'; " if long else ""
        begin = (
            f"BEGIN ISOLATION LEVEL READ COMMITTED; {limits}; {name}SET LOCAL lock_timeout = '2s'; {_DURABLE}; "
            f"SELECT pg_advisory_xact_lock({_SPACE}, {_WRITE}); SET LOCAL lock_timeout = 0"
        )
        return self._transaction(begin, long=long)

    def inserting(self) -> contextlib.AbstractContextManager[Connection]:
        begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS.format(work=9, idle=10)}; {_DURABLE}"
        return self._transaction(begin, long=False)

    def insert_missing(self, table: Table) -> Executable:
        return insert(table).on_conflict_do_nothing()

    def progress(self) -> None:
        """The server gives writers their turns in order, so one that waits for long is itself the sign of trouble."""

    def preserved(self) -> contextlib.AbstractContextManager[object]:
        return self._advisory_lock(f"pg_try_advisory_xact_lock_shared({_SPACE}, {_ERASURE})", idle=0, wait=True)

    def erasing(self) -> contextlib.AbstractContextManager[Callable[[], object]]:
        return self._advisory_lock(f"pg_try_advisory_xact_lock({_SPACE}, {_ERASURE})", idle=_ERASING_SECONDS, wait=True)

    def exclusive(self, name: str) -> contextlib.AbstractContextManager[object]:
        key = zlib.crc32(name.encode()) >> 1
        return self._advisory_lock(f"pg_try_advisory_xact_lock({_SPACE + 1}, {key})", idle=600, wait=False)

    def scrub(self) -> bool:
        """Frees the old versions of rows, so that their space is overwritten. The server's WAL is out of reach."""
        with self._transaction("SELECT", long=True) as db:
            tables = "events, event_copies, subject_hashes, sessions, requests"
            db.exec_driver_sql(f"VACUUM (SKIP_LOCKED, TRUNCATE false) {tables}")
        return True

    @contextlib.contextmanager
    def _advisory_lock(self, attempt: str, *, idle: int, wait: bool) -> Iterator[Callable[[], object]]:
        """Polls, since an exclusive waiter in the server's queue would block later requests for the shared lock."""
        limits = _SETTINGS.format(work=9, idle=idle)
        with self._transaction(f"BEGIN ISOLATION LEVEL READ COMMITTED; {limits}", long=False) as db:
            while not db.exec_driver_sql(f"SELECT {attempt}").scalar():
                if not wait:
                    raise BlockingIOError
                time.sleep(0.05)
            yield partial(db.exec_driver_sql, "SELECT")

    @contextlib.contextmanager
    def _transaction(self, begin: str, *, long: bool) -> Iterator[Connection]:
        try:
            with self._begin(begin, _LONG_SECONDS if long else driver.TIMEOUT) as db:
                connection = cast(driver.StoreConnection, db.connection.driver_connection)
                connection.timeout = _LONG_SECONDS if long else driver.TIMEOUT
                try:
                    yield db
                finally:
                    connection.timeout = driver.TIMEOUT
                db.commit()
        except DBAPIError as error:
            # The cause would put the driver's details into a traceback.
            raise StoreError(f"the database failed: {driver.explain(error.orig)}") from None

    def _begin(self, begin: str, seconds: float) -> Connection:
        """Retries after a restart or behind another writer, which is safe since the transaction has done nothing."""
        deadline, reconnected = time.monotonic() + seconds, False
        while True:
            with contextlib.ExitStack() as stack:
                db = stack.enter_context(self._engine.connect())
                try:
                    db.exec_driver_sql(begin)
                except DBAPIError as error:
                    if isinstance(error.orig, LockNotAvailable) and time.monotonic() < deadline:
                        db.rollback()
                        db.exec_driver_sql(_EVICT)
                    elif error.connection_invalidated and not reconnected and time.monotonic() < deadline:
                        reconnected = True
                    else:
                        raise
                else:
                    stack.pop_all()
                    return db
