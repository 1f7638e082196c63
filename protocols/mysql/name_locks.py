"""Locks that keep a name's meaning from the moment when a statement is judged until it has run.

The server resolves a name only once it has its own locks, which a statement may wait for without end. These are the
server's user locks, held on the connection that reads the catalogue, so they bind every relay and every target that
leads to that server. A user lock is exclusive, so each table has many: a statement that uses the table takes any one,
and a statement that gives its name, or a column's, another meaning takes them all.
"""

import asyncio
import hashlib
import math
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache, partial

from protocols.contract import Code, Session
from protocols.database.upstream import QueryFailed
from protocols.mysql.analysis.cursor import skeleton
from protocols.mysql.catalogue_connection import CatalogueConnection

# A statement that follows another this closely keeps its locks for the next. They are freed as long after that.
_KEEP_SECONDS = 0.25
_SLOTS = 128
# Only the first slots are ever kept, so that a large pool of sessions leaves the rest to the statements that run.
_KEPT_SLOTS = 64
_TRIED_KEPT, _TRIED_OTHERS = 4, 8
_POLL_SECONDS = 0.05
_LONG_SECONDS, _SHORT_SECONDS = 30, 5
# Some versions of Galera have no user locks. Nobody can take all of them there.
_NOT_SUPPORTED = "1235"


class NameLocks:
    """The locks of one session's present statement, and those that it has kept from the statements just before."""

    def __init__(self, session: Session, connection: CatalogueConnection, in_transaction: Callable[[], bool]) -> None:
        self._session = session
        self._connection = connection
        self._ask = connection.ask_without_tables
        self._in_transaction = in_transaction
        self._held: dict[str, set[int]] = {}
        self._losses = 0
        # The keys that the present statement needs, and whether its locks may outlast it.
        self._used: set[str] = set()
        self._may_keep = False
        self._ended = -math.inf
        self._has_kept = asyncio.Event()

    async def share(self, tables: Iterable[str]) -> None:
        """Call it before these tables are looked up. Raises Refused."""
        if (losses := self._connection.losses) != self._losses:
            self._held, self._losses = {}, losses
        if not self._used:
            self._may_keep = time.monotonic() - self._ended < _KEEP_SECONDS
        lacking = []
        for table in tables:
            self._used.add(key := _key(table))
            if not self._held.get(key):
                lacking.append(table)
        if lacking:
            await self._share(lacking)

    async def _share(self, tables: Iterable[str]) -> None:
        # Whoever has all the locks may be waiting for this session's transaction, which the server cannot see.
        deadline = time.monotonic() + (_SHORT_SECONDS if self._in_transaction() else _LONG_SECONDS)
        try:
            for table in sorted(tables):
                if not await self._until(partial(self._take_one, _key(table)), deadline):
                    why = f"{table} is being redefined, or {_SLOTS} statements are using it; try again"
                    raise self._session.refuse(Code.CHANGING, why)
        except QueryFailed as error:
            if error.number != _NOT_SUPPORTED:
                raise

    async def exclude(self, tables: Iterable[str]) -> None:
        """Waits for the statements that use these tables, and keeps out new ones. Raises Refused."""
        deadline = time.monotonic() + _SHORT_SECONDS
        for table in sorted(tables):
            self._used.add(_key(table))
            self._may_keep = False
            if not await self._until(partial(self._take_all, _key(table)), deadline):
                why = f"another statement is using {table}, and was judged by what its names mean now; try again"
                raise self._session.refuse(Code.CHANGING, why)

    async def finish(self) -> None:
        """Ends a statement. In a burst of statements its locks are kept for the next, until `expire` frees them."""
        if self._used:
            self._used, self._ended = set(), time.monotonic()
            if self._may_keep:
                self._has_kept.set()
            else:
                await self._release_unused()

    async def expire(self) -> None:
        """Runs as long as the session. It frees kept locks soon, or at their statement's end if they are in use."""
        while True:
            await self._has_kept.wait()
            await asyncio.sleep(_KEEP_SECONDS)
            self._has_kept.clear()
            self._may_keep = False
            await self._release_unused()

    async def _release_unused(self) -> None:
        unused = {key: self._held.pop(key) for key in self._held.keys() - self._used}
        if calls := [f"RELEASE_LOCK('{key}{slot}')" for key, slots in unused.items() for slot in slots]:
            await self._connection.release(f"DO {', '.join(calls)}")

    async def _until(self, attempt: Callable[[], Awaitable[bool]], deadline: float) -> bool:
        while not await attempt():
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return True

    async def _take_one(self, key: str) -> bool:
        if self._held.get(key):
            return True
        slots = random.sample(range(_KEPT_SLOTS), _TRIED_KEPT)
        slots += random.sample(range(_KEPT_SLOTS, _SLOTS), _TRIED_OTHERS)
        tries = (f"WHEN GET_LOCK('{key}{slot}', 0) THEN {slot}" for slot in slots)
        [[slot]] = await self._ask(f"SELECT CASE {' '.join(tries)} END")
        self._held[key] = {int(slot)} if slot else set()
        self._may_keep &= int(slot or 0) < _KEPT_SLOTS
        return bool(slot)

    async def _take_all(self, key: str) -> bool:
        held = self._held.setdefault(key, set())
        if lacking := [slot for slot in range(_SLOTS) if slot not in held]:
            [taken] = await self._ask("SELECT " + ", ".join(f"GET_LOCK('{key}{slot}', 0)" for slot in lacking))
            held.update(slot for slot, result in zip(lacking, taken, strict=True) if result == "1")
        return len(held) == _SLOTS


@lru_cache(maxsize=1024)
def _key(table: str) -> str:
    """A lock's name has at most 64 characters, and servers differ on which spellings are the same table."""
    return f"bastion.{hashlib.sha256(skeleton(table).encode(errors='replace')).hexdigest()[:32]}."
