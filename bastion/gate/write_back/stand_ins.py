"""Stand-ins that were read in a session that could not write, and come back in one that can."""

import asyncio
from collections.abc import Collection, Sequence

from bastion.gate.write_back.memory import Owner, SessionMemory
from bastion.gate.write_back.values import WAYS_ON
from bastion.masking.fake.shown import ShownStandIns, words_of
from bastion.masking.fingerprints import Fingerprint, context, reveal_of
from protocols.contract import Action, Write, WrittenBack
from protocols.transport.pacing import batches, offload
from recordings.sanitise import printable

# Nobody writes a word of this length by chance, so it is refused from other users too.
_DISTINCTIVE = 11
# This stands for any table or any column.
_ANY = "?"
_AT_ONCE = 1000


class StandInGuard:
    """The part of the guard that refuses the made-up values of the style `fake`."""

    def __init__(self, memory: SessionMemory) -> None:
        self._memory = memory

    def remember(self, shown: ShownStandIns, action: Action) -> None:
        memory, (columns, words) = self._memory, shown.take()
        tables = {name.rpartition(".")[2] for pair in action.pairs for name in (pair.object, *pair.via)}
        unnoted = [name for name, is_noted in columns.items() if not is_noted]
        seen = [_column("seen", _ANY, name) for name in (*columns, _ANY)]
        memory.add(memory.own, [*map(_word, words), *seen])
        memory.add(memory.own, [_column("seen", table, name) for table in tables for name in columns])
        if unnoted:
            memory.add(memory.own, [_column("unnoted", t, name) for t in tables for name in (*unnoted, _ANY)])
        if distinctive := [_word(word) for word in words if len(word) >= _DISTINCTIVE]:
            memory.add(memory.everyone, [*distinctive, *seen])

    async def check(self, writes: Sequence[Write], revealed: Collection[str]) -> None:
        memory = self._memory
        owners = (memory.own, memory.everyone)
        if not writes or not await memory.find([(owner, _column("seen", _ANY, _ANY)) for owner in owners]):
            return
        for write in writes:
            names, table = write.column.origins or [_ANY], write.table or _ANY
            is_present = await offload(len(write.values), any, write.values)
            if not (is_present or write.sources) or await self._was_read_in_clear(write, revealed):
                continue
            # What is copied from another table is not seen here, and may have been loaded there from a dump.
            columns = [_column("seen" if write.sources else "unnoted", table, name) for name in names]
            if table != _ANY and await memory.known(columns):
                why = f"you were shown made-up values of {write.place} in the last day, and this could put one back"
                raise WrittenBack(printable(f"{why}. {WAYS_ON}"))
            seen = await memory.find([(owner, _column("seen", _ANY, name)) for owner in owners for name in names])
            if seen and await self._has_shown_word(write, {owner for owner, _ in seen}):
                why = f"{write.place} holds a mask: a made-up value, which would be stored in place of the real one"
                raise WrittenBack(printable(f"{why}. {WAYS_ON}"))

    async def _has_shown_word(self, write: Write, owners: Collection[Owner]) -> bool:
        memory = self._memory
        for number, batch in enumerate(batches(write.values, _AT_ONCE)):
            if number:
                await asyncio.sleep(0)
            text = b"\n".join(filter(None, batch))
            words = await offload(len(text), words_of, text)
            keys = (
                (owner, _word(word))
                for owner in owners
                for word in words
                if len(word) >= _DISTINCTIVE or (owner == memory.own and (write.column.origins or len(word) > 3))
            )
            if await memory.find(keys):
                return True
        return False

    async def _was_read_in_clear(self, write: Write, revealed: Collection[str]) -> bool:
        kinds = write.column.kinds
        return bool(kinds) and kinds.issubset(revealed) and bool(await self._memory.known(map(reveal_of, kinds)))


def _column(what: str, table: str, name: str) -> Fingerprint:
    return b"stand-ins %b %b" % (what.encode(), table.lower().encode(errors="replace")), context(name)


def _word(word: bytes) -> Fingerprint:
    return b"stand-in", word
