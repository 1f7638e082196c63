import asyncio
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from bastion.base.clock import Clock
from bastion.drift.tracker import LEASE_SECONDS, CatalogueTracker
from bastion.store.database import StoreError
from protocols.contract import Code, FieldMasks, Refused
from protocols.contract.tables import TableRename, TableUse

_NOT_SAVED = "a masked column is renamed only once its mask is sure to follow, and {}; try again later"


@dataclass(frozen=True)
class TargetFollower:
    """The `RenameFollower` of one target's sessions. It asks whichever tracker the present policy gives that target."""

    _target: str
    _trackers: Callable[[], Mapping[str, CatalogueTracker]]
    _clock: Clock

    async def follow(self, masks: FieldMasks, uses: Collection[TableUse]) -> FieldMasks:
        tracker = self._trackers().get(self._target)
        return await tracker.follow(masks, uses) if tracker else masks

    async def declare(self, renames: Sequence[tuple[TableUse, TableRename]]) -> str:
        key, began, trackers = secrets.token_hex(8), self._clock.monotonic(), self._trackers()
        if (own := trackers.get(self._target)) is None:
            return key
        await own.refresh(began)
        if own.listed < began:
            raise Refused(Code.DENIED, _NOT_SAVED.format("the bastion cannot list the database's tables"))
        without_ids = [(use, rename) for use, rename in renames if not use.table.id]
        try:
            for tracker in trackers.values():
                # Another target that has the very same table may be the same database, or a replica of it.
                if known := renames if tracker is own else [each for each in without_ids if tracker.has(each[0])]:
                    await tracker.declare(key, known)
        except StoreError as error:
            await self.conclude(key, succeeded=False)
            raise Refused(Code.DENIED, _NOT_SAVED.format(f"its new name cannot be saved ({error})")) from None
        await asyncio.sleep(LEASE_SECONDS if without_ids else 0)
        return key

    async def conclude(self, key: str, *, succeeded: bool) -> None:
        for name, tracker in list(self._trackers().items()):
            # Only its own listing can tell another target that it was the same database.
            if name == self._target or not succeeded:
                await tracker.conclude(key, succeeded=succeeded)
