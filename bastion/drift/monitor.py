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
        self._queued: set[CatalogueTracker] = set()
        # The masks whose fields are still to be looked for, in listings that began no earlier than `_asked`.
        self._unchecked: list[Mask] = []
        self._asked = 0.0

    @property
    def _trackers(self) -> dict[str, CatalogueTracker]:
        if (snapshot := self._config.written) is not self._snapshot:
            before, self._known, self._snapshot = self._known, {}, snapshot
            for name in snapshot.settings.targets:
                listed, known = fields_of(snapshot, name), before.get(name)
                if listed.masked or listed.subjects:
                    is_kept = known and known.matcher.fields == listed
                    self._known[name] = known if known and is_kept else self._new_tracker(name, listed)
        return self._known

    def follower(self, target: str) -> RenameFollower:
        return TargetFollower(target, lambda: self._trackers, self._clock)

    async def preview(self, target: str) -> Catalogue:
        """A database's catalogue as it is now. Raises Refused or StoreError."""
        return await (self._trackers.get(target) or self._new_tracker(target, FieldMasks())).preview()

    def check_fields(self) -> None:
        """Call it at start and reload, in one relay of a node. It returns at once, and alerts as databases answer."""
        self._unchecked, self._asked = list(self._config.written.policy.masks), self._clock.monotonic()
        self._tasks.start(self._forget_others())
        for tracker in self._trackers.values():
            self._tasks.start(self._refresh(tracker))

    async def poll(self, *, leads: bool) -> None:
        """Call every second. The leader lists each database from time to time, even if nobody uses it."""
        now, trackers = self._clock.monotonic(), list(self._trackers.values())
        for tracker in trackers:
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
        await self._alert_on_unmatched()

    async def _forget_others(self) -> None:
        with contextlib.suppress(StoreError):
            if others := (await self._store.read(catalogues.revisions)).keys() - self._trackers.keys():
                await self._store.write(partial(catalogues.forget, targets=others))

    async def _alert_on_unmatched(self) -> None:
        snapshot, trackers, ready = self._config.written, self._trackers, []
        for mask in list(self._unchecked):
            names = wording.databases_of(mask, snapshot)
            if all(name in trackers and trackers[name].listed >= self._asked for name in names):
                self._unchecked.remove(mask)
                ready += [(mask, {name: trackers[name].catalogue for name in names})] if names else []
        for mask, found in ready:
            unmatched = await asyncio.to_thread(list, wording.unmatched(mask, snapshot, found))
            if mistakes := [each for each in unmatched if each.is_mistake]:
                reason = printable(f"mask {mask.id}: {wording.listed([each.text for each in mistakes])}")
                context = {"target": next(iter(found))} if len(found) == 1 else {}
                self._audit.alert(context, reason, code="unmatched-field", fields=[each.field for each in mistakes])

    async def aclose(self) -> None:
        await self._tasks.cancel()
