from collections.abc import Sequence

from bastion.gate.write_back.deletions import DeletionGuard
from bastion.gate.write_back.memory import SessionMemory
from bastion.gate.write_back.values import WrittenValue, null_refused
from bastion.masking import MaskPlan
from bastion.masking.fingerprints import ANY_FIELD, Fingerprint, context, null_shape, reveal_of
from protocols.contract import Write
from protocols.transport.pacing import paced

_PUT_BACK = ", and you have deleted rows here that this may be putting back"


class NullGuard:
    """The part of the guard that refuses a NULL which the user was shown in place of a masked number or date."""

    def __init__(self, memory: SessionMemory, deletions: DeletionGuard) -> None:
        self._memory = memory
        self._deletions = deletions

    async def check(self, nulls: Sequence[WrittenValue], writes: Sequence[Write], plan: MaskPlan) -> None:
        memory = self._memory
        nulls = [value for value in nulls if not _is_meant(value)]
        copies = [write for write in writes if write.sources]
        contexts = {
            ANY_FIELD,
            *(each for value in (*nulls, *map(WrittenValue.null, copies)) for each in value.contexts),
        }
        # Every INSERT of an ORM comes here. One that only adds rows may miss another node's latest read by a second.
        adds = all(write.how in ("insert", "add") for write in (*copies, *(value.write for value in nulls)))
        keys = [(owner, (each, null_shape())) for owner in (memory.own, memory.everyone) for each in contexts]
        if not (shown := {each for _, (each, _) in await memory.find(keys, lagging=adds)}):
            return
        for write in copies:
            if not shown.isdisjoint(WrittenValue.null(write).contexts) and await self._copies_null(write):
                nulls.append(WrittenValue.null(write))
        async for value in paced(nulls):
            write = value.write
            if not shown.isdisjoint(value.contexts):
                await self._check(value, writes, plan)
            if write.how != "update" and write.table and not value.is_leaf:
                # The NULL may later be copied from this table into a masked column.
                memory.add(memory.own, (_has_null(write.table, name) for name in (*(value.names or ["*"]), "")))

    async def _copies_null(self, write: Write) -> bool:
        marks = (_has_null(table, name) for table, column in write.sources for name in (column, "*"))
        return bool(await self._memory.known(marks))

    async def _check(self, value: WrittenValue, writes: Sequence[Write], plan: MaskPlan) -> None:
        write = value.write
        # A copy of masked rows has nothing else in that column.
        all_null = write.how == "load" and not any(write.values) and not value.is_leaf
        replaces = write.how == "update" or all_null
        if replaces or await self._deletions.are_undone_by(write, writes):
            kinds = value.kinds | plan.kinds | {kind for kind, _ in plan.styles if all_null or value.is_leaf}
            if await self._stood_in(value, kinds, plan.reveal):
                raise null_refused(value, "" if replaces else _PUT_BACK)

    async def _stood_in(self, value: WrittenValue, kinds: frozenset[str], revealed: frozenset[str]) -> bool:
        """Whether NULL stood in for one of these kinds that is still masked, or has not since been read in clear."""
        memory = self._memory
        read = await memory.known(map(reveal_of, kinds & revealed))
        keys = [
            (owner, (each, null_shape(kind)))
            for kind in kinds
            if reveal_of(kind) not in read
            for owner in ((memory.own,) if kind in revealed else (memory.own, memory.everyone))
            for each in value.contexts
        ]
        return bool(await memory.find(keys))


def _is_meant(value: WrittenValue) -> bool:
    erased = value.write.erased
    return "*" in erased or not {context(name) for name in erased}.isdisjoint(map(context, value.names))


def _has_null(table: str, column: str) -> Fingerprint:
    """The mark that the user has put NULL in a column: `*` if its name is not known, or "" for any column."""
    return b"null in %b %b" % (table.encode(errors="replace"), context(column)), b""
