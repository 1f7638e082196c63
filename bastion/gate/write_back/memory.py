"""Fingerprints as keyed hashes in the database, behind a cache of what is there."""

import asyncio
import hashlib
import hmac
import logging
from collections import Counter
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from cachetools import TTLCache

from bastion.base.clock import Clock
from bastion.masking.fingerprints import Fingerprint
from bastion.store import fingerprints
from bastion.store.database import Store, StoreError
from protocols.contract import Code, Refused
from protocols.transport.pacing import batches
from protocols.transport.tasks import Tasks

log = logging.getLogger(__name__)
_HOUR, _DAY = 3600, 86400
# A fingerprint that is seen again within this time is not written again, so each is kept this much longer.
_FRESH_SECONDS = 600
# A look-up that may lag is answered from a cache for this long.
_LAG_SECONDS = 1
_MOST_CACHED = 50_000
_MOST_UNSAVED = 200_000
# How long a result waits for its fingerprints to be saved.
_SAVE_SECONDS = 2
# An owner's oldest rows are trimmed each time that it has gained this many.
_TRIM_EVERY = 2000


class Owner(NamedTuple):
    """The owner of some fingerprints, and for how many seconds they are kept."""

    name: str
    lifetime: float


Key = tuple[Owner, Fingerprint]


class FingerprintMemory:
    """A relay's access to the fingerprints. Those that it could not save it keeps, finds, and tries to save again."""

    def __init__(self, store: Store, clock: Clock, key: bytes) -> None:
        self._store = store
        self._clock = clock
        self._key = hmac.digest(key, b"mask fingerprints", "sha256")
        # When each fingerprint must next be saved. It is read for every mask shown, where a TTLCache is too slow.
        self._recent: dict[Key, float] = {}
        self._looked_up: TTLCache[Key, bool] = TTLCache(_MOST_CACHED, _LAG_SECONDS, clock.monotonic)
        self._unsaved: dict[bytes, tuple[bytes, float]] = {}
        self._added: Counter[bytes] = Counter()
        self._tasks = Tasks()
        self._saving = self._failing = False
        # Events that are set when a save ends: the save that has yet to begin, and the one that has the latest rows.
        self._next = self._latest = asyncio.Event()

    def add(self, owner: Owner, found: Iterable[Fingerprint]) -> None:
        now, recent = self._clock.monotonic(), self._recent
        new = [each for each in found if recent.get((owner, each), 0) <= now]
        if not new or len(self._unsaved) > _MOST_UNSAVED:
            return
        if len(recent) > _MOST_CACHED:
            recent.clear()
        recent.update(((owner, each), now + _FRESH_SECONDS) for each in new)
        row = self._digest(owner, (b"", b"")), self._clock.now() + owner.lifetime + _FRESH_SECONDS
        self._unsaved.update((self._digest(owner, each), row) for each in new)
        self._latest = self._next
        self.save()

    def save(self) -> None:
        """Starts a save. Call it every second or so too, to retry after a failure."""
        if self._unsaved and not self._saving:
            self._saving = True
            self._tasks.start(self._save())

    async def saved(self) -> None:
        """Returns once other nodes can find what has been added. A result does not wait for a database that fails."""
        if self._unsaved and not self._failing:
            try:
                await asyncio.wait_for(self._latest.wait(), _SAVE_SECONDS)
            except TimeoutError:
                self._failing = True

    async def _save(self) -> None:
        try:
            while self._unsaved:
                rows, done, self._next = dict(self._unsaved), self._next, asyncio.Event()
                self._added.update(owner for owner, _ in rows.values())
                crowded = [owner for owner, count in self._added.items() if count >= _TRIM_EVERY]
                try:
                    await self._store.write(
                        partial(fingerprints.save, rows=rows, over_limit=crowded, now=self._clock.now())
                    )
                finally:
                    done.set()
                self._failing = False
                for owner in crowded:
                    del self._added[owner]
                for digest in rows:
                    del self._unsaved[digest]
        except StoreError as error:
            if not self._failing:
                log.warning("the fingerprints of masks cannot be saved just now: %s", error)
            self._failing = True
        finally:
            self._saving = False

    async def find(self, wanted: Collection[Key], *, lagging: bool = False) -> set[Key]:
        """With `lagging`, what another node has added within the last second may be missed. Raises StoreError."""
        now = self._clock.monotonic()
        found = {key for key in wanted if self._recent.get(key, 0) > now}
        cached = {key: known for key in wanted if lagging and (known := self._looked_up.get(key)) is not None}
        found.update(key for key in cached if cached[key])
        digests = {self._digest(*key): key for key in wanted if key not in found and key not in cached}
        there = digests.keys() & self._unsaved.keys()
        if unknown := list(digests.keys() - there):
            there |= await self._store.read(partial(fingerprints.find, digests=unknown, now=self._clock.now()))
        if lagging:
            self._looked_up.update({key: digest in there for digest, key in digests.items()})
        return found.union(digests[digest] for digest in there)

    def _digest(self, owner: Owner, fingerprint: Fingerprint) -> bytes:
        text = b"\0".join((owner.name.encode(errors="replace"), *fingerprint))
        return hashlib.blake2b(text, digest_size=16, key=self._key).digest()


class SessionMemory:
    """The fingerprints as one session sees them. `scope` is its target, or all targets that count as one."""

    def __init__(self, memory: FingerprintMemory, scope: str, user: str, target: str) -> None:
        self.own = Owner(f"{scope}\0{user}", _DAY)
        self.lately = Owner(f"{scope}\0{user}\0lately", _HOUR)
        # A dump may be loaded long after it was taken, and by someone else.
        self.everyone = Owner(f"target {target}", 30 * _DAY)
        self.add, self.saved = memory.add, memory.saved
        self._memory = memory

    async def find(self, keys: Iterable[Key], *, lagging: bool = False) -> set[Key]:
        found: set[Key] = set()
        try:
            for number, batch in enumerate(batches(keys)):
                if number:
                    await asyncio.sleep(0)
                found |= await self._memory.find(batch, lagging=lagging)
            return found
        except StoreError as error:
            raise Refused(Code.UNAVAILABLE, f"this write cannot be checked for masks just now: {error}") from None

    async def known(self, wanted: Iterable[Fingerprint]) -> list[Fingerprint]:
        """Those of these fingerprints that this user has been shown, in the order given."""
        known = []
        for number, keys in enumerate(batches((self.own, each) for each in wanted)):
            if number:
                await asyncio.sleep(0)
            found = await self.find(keys)
            known += [key[1] for key in keys if key in found]
        return known
