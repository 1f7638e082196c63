import asyncio
from dataclasses import replace
from itertools import zip_longest

from protocols.contract import Code, Permit, Refused, Write
from protocols.sql.analysis import Analysis
from protocols.sql.delimited import RowReader
from protocols.sql.stored import writes_of
from protocols.transport.pacing import offload

# Rows are checked once this many bytes of them have come.
_BATCH = 64 << 10


class LoadGuard:
    """The write-back guard for the rows of one COPY FROM or LOAD DATA."""

    def __init__(self, analysis: Analysis, permit: Permit, reader: RowReader, longest: int) -> None:
        self._analysis = analysis
        self._permit = permit
        self._reader = reader
        self._longest = longest
        self._first = True

    @property
    def unchecked(self) -> int:
        """How many of the last bytes that it was given have yet to be checked."""
        return len(self._reader.unread)

    async def check(self, data: bytes, *, last: bool) -> None:
        """Takes the next piece of the file, and checks the whole rows so far. Raises Refused."""
        for at in range(0, len(data) or 1, _BATCH):
            self._reader.unread += data[at : at + _BATCH]
            is_last = last and at + _BATCH >= len(data)
            if is_last or self.unchecked >= _BATCH:
                await self._check(is_last)

    async def _check(self, last: bool) -> None:
        writes = await offload(self.unchecked, self._writes, last)
        if self.unchecked > 2 * self._longest:
            raise Refused(Code.DENIED, f"a row of over {self._longest} bytes (max_message) cannot be checked for masks")
        if writes is not None:
            await self._permit.check(writes)
            await asyncio.sleep(0)

    def _writes(self, last: bool) -> list[Write] | None:
        if not (rows := self._reader.read(last=last)):
            return None
        analysis, columns = self._analysis, list(zip_longest(*rows, fillvalue=b""))
        # A column that is all NULL is judged only in the first batch, since the last may have few rows.
        writes = [
            replace(write, how="insert") if write.how == "load" and not self._first else write
            for write in writes_of(analysis.stored, analysis.literals, columns)
        ]
        self._first = False
        return writes
