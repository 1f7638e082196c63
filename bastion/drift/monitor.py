import asyncio
import contextlib
from functools import partial

from bastion.audit.logger import AuditLogger
from bastion.audit.transactions import AuditedTransactions
from bastion.base.clock import Clock
from bastion.drift import wording
from bastion.drift.catalogue import Catalogue
from bastion.drift.fields import fields_of
from bastion.drift.follower import TargetFollower
from bastion.drift.tracker import LIST_SECONDS, CatalogueTracker
from bastion.gate.dial import Dialler
from bastion.policy.model import Mask
from bastion.policy.snapshot import ActiveConfig, ConfigSnapshot
from bastion.store import catalogues
from bastion.store.database import StoreError
from protocols.contract import FieldMasks
from protocols.contract.shapes import RenameFollower
from protocols.transport.pacing import paced
from protocols.transport.tasks import Tasks
from recordings.sanitise import printable

_AT_ONCE = 8


class DriftMonitor:
    """A relay's trackers, one for each database that a field applies to. It lists databases in the background."""

    def __init__(
        self,
        config: ActiveConfig,
        dialler: Dialler,
        transactions: AuditedTransactions,
        audit: AuditLogger,
        clock: Clock,
    ) -> None:
        self._config = config
        self._store = transactions.store
        self._audit = audit
        self._clock = clock
        self._tasks = Tasks()
        self._new_tracker = partial(
            CatalogueTracker, config=config, dialler=dialler, transactions=transactions, clock=clock, tasks=self._tasks
        )
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._snapshot: ConfigSnapshot | None = None
        self._known: dict[str, CatalogueTracker] = {}
        self._prepared: tuple[ConfigSnapshot, dict[str, CatalogueTracker]] | None = None
        self._queued: set[CatalogueTracker] = set()
        # The masks whose fields are still to be looked for, in listings that began no earlier than `_asked`.
        self._unchecked: dict[str, Mask] = {}
        self._asked = 0.0

    @property
    def _trackers(self) -> dict[str, CatalogueTracker]:
        if (snapshot := self._config.written) is not self._snapshot:
            prepared, self._prepared = self._prepared, None
            if prepared and prepared[0] is snapshot:
                self._known = prepared[1]
            else:
                self._known = {
                    name: found for name in snapshot.settings.targets if (found := self._tracker(snapshot, name))
                }
            self._snapshot = snapshot
        return self._known

    def _tracker(self, snapshot: ConfigSnapshot, name: str) -> CatalogueTracker | None:
        """A target keeps its tracker for as long as its fields stay the same."""
        listed, known = fields_of(snapshot, name), self._known.get(name)
        if not (listed.masked or listed.subjects):
            return None
        return known if known and known.matcher.fields == listed else self._new_tracker(name, listed)

    async def prepare(self, snapshot: ConfigSnapshot) -> None:
        """Makes the trackers for files that are about to come into force, a few at a time."""
        names = paced(snapshot.settings.targets)
        self._prepared = snapshot, {name: found async for name in names if (found := self._tracker(snapshot, name))}

    def follower(self, target: str) -> RenameFollower:
        return TargetFollower(target, lambda: self._trackers, self._clock)

    async def preview(self, target: str) -> Catalogue:
        """A database's catalogue as it is now. Raises Refused or StoreError."""
        return await (self._trackers.get(target) or self._new_tracker(target, FieldMasks())).preview()

    def check_fields(self) -> None:
        """Call it at start and reload, in one relay of a node. It returns at once, and alerts as databases answer."""
        self._unchecked = {mask.id: mask for mask in self._config.written.policy.masks if mask.fields}
        self._asked = self._clock.monotonic()
        self._tasks.start(self._forget_others())
        self._tasks.start(self._refresh_all())

    async def _refresh_all(self) -> None:
        async for tracker in paced(self._trackers.values()):
            self._tasks.start(self._refresh(tracker))

    async def poll(self, *, leads: bool) -> None:
        """Call every second. The leader lists each database from time to time, even if nobody uses it."""
        now, trackers = self._clock.monotonic(), list(self._trackers.values())
        async for tracker in paced(trackers):
            if tracker not in self._queued and (tracker.due <= now or (leads and now - tracker.tried > LIST_SECONDS)):
                self._tasks.start(self._refresh(tracker))
        with contextlib.suppress(StoreError):
            revisions = await self._store.read(catalogues.revisions) if trackers else {}
            for tracker in trackers:
                if tracker.revision != revisions.get(tracker.name, ""):
                    await tracker.load()
        await self._alert_on_unmatched()

    async def _refresh(self, tracker: CatalogueTracker) -> None:
        since = self._clock.monotonic()
        self._queued.add(tracker)
        try:
            async with self._slots:
                if self._trackers.get(tracker.name) is tracker:
                    await tracker.refresh(since)
        finally:
            self._queued.discard(tracker)
        # With more to list, the next poll does this once for them all.
        if not self._queued:
            await self._alert_on_unmatched()

    async def _forget_others(self) -> None:
        with contextlib.suppress(StoreError):
            if others := (await self._store.read(catalogues.revisions)).keys() - self._trackers.keys():
                await self._store.write(partial(catalogues.forget, targets=others))

    async def _alert_on_unmatched(self) -> None:
        snapshot, trackers, ready = self._config.written, self._trackers, []
        unchecked, asked = self._unchecked, self._asked
        async for mask in paced(unchecked.values()):
            names = wording.databases_of(mask, snapshot)
            is_listed = all(name in trackers and trackers[name].listed >= asked for name in names)
            if is_listed and mask.id in unchecked:
                del unchecked[mask.id]
                ready += [(mask, {name: trackers[name].catalogue for name in names})] if names else []
        for mask, found in ready:
            unmatched = await asyncio.to_thread(list, wording.unmatched(mask, snapshot, found))
            if mistakes := [each for each in unmatched if each.is_mistake]:
                reason = printable(f"mask {mask.id}: {wording.listed([each.text for each in mistakes])}")
                context = {"target": next(iter(found))} if len(found) == 1 else {}
                self._audit.alert(context, reason, code="unmatched-field", fields=[each.field for each in mistakes])

    async def aclose(self) -> None:
        await self._tasks.cancel()
