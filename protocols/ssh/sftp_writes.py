"""The write-back guard for a file that is written over SFTP.

A file that exists is opened without truncation, and we acknowledge the first megabyte of writes ourselves. Once they
have passed, the file is truncated and they are sent. If the target fails one, the client's next request fails.
"""

import asyncio
import stat
from collections.abc import Awaitable, Callable

from protocols.contract import Code, Refused
from protocols.ssh import sftp_wire as wire
from protocols.ssh.files import TransferredFile
from protocols.ssh.inputs import AHEAD, MAY_BE_INCOMPLETE, UnpackingGuard, masks_were_shown, reworded
from protocols.ssh.paths import readable
from protocols.ssh.pumps import PumpContext
from protocols.ssh.wire import PacketReader, string, uint32

# About what a held write costs in memory, besides its bytes.
_WRITE_COST = 128
_MOST_WRITES = 16_384
_AT_ONCE = 256
# Clients write whole multiples of this, until a file's last piece.
_BLOCK = 1024

# Sends a request of our own, by its type and what follows its id. The client never sees the reply.
Ask = Callable[[int, bytes], Awaitable[asyncio.Future[bytes]]]


class GuardedUpload:
    def __init__(self, ends: PumpContext, file: TransferredFile, ask: Ask) -> None:
        self.file = file
        self.handle = b""
        # Why every further request on it fails.
        self.refusal: Refused | None = None
        self.holding = False
        # This opening made the file, so a refusal removes it.
        self.created = False
        self._ends = ends
        self._ask = ask
        self._content = self._new_content()
        self._next = self._size = 0
        self._held: list[tuple[int, bytes]] = []
        self._truncates = self._touched = False

    @property
    def weight(self) -> int:
        return self._size + _WRITE_COST * len(self._held)

    def _new_content(self) -> UnpackingGuard:
        return UnpackingGuard(self._ends.session, self.file.permit, readable(self.file.path))

    @property
    def _name(self) -> bytes:
        return string(self.file.path.encode(errors="surrogateescape"))

    async def open(self, flags: int) -> int:
        """The flags to open it with."""
        self._touched = bool(flags & wire.FLAG_TRUNCATE)
        if not (flags & wire.FLAG_WRITE and await masks_were_shown(self._ends.session)):
            return flags
        asked = [await self._ask(kind, self._name) for kind in (wire.LSTAT, wire.STAT)]
        link, found = await asyncio.gather(*asked)
        self.created = link[0] == wire.STATUS and PacketReader(link, 5).uint32() == wire.NO_SUCH_FILE
        self.holding = found[0] == wire.ATTRS and stat.S_ISREG(wire.attributes(PacketReader(found, 5))[1] or 0)
        if not self.holding or flags & wire.FLAG_EXCLUSIVE:
            return flags
        self._truncates, self._touched = self._touched, False
        return flags & ~wire.FLAG_TRUNCATE

    async def write(self, offset: int, data: bytes) -> bool:
        """Whether the write is held, and so must be acknowledged and not sent. Raises Refused."""
        self.raise_if_failed()
        if offset != self._next:
            await self._check(b"", last=True)
            self._content = self._new_content()
        self._next = offset + len(data)
        # paramiko ignores a failure to close, so stars at the end of a file cannot wait until then.
        await self._check(data, last=len(data) % _BLOCK != 0)
        if self.holding and (self._size + len(data) >= AHEAD or len(self._held) >= _MOST_WRITES):
            await self.commit()
            self.raise_if_failed()
        if self.holding:
            self._held.append((offset, data))
            self._size += len(data)
        self._touched |= not self.holding
        return self.holding

    async def set_attributes(self, attributes: bytes) -> bool:
        """Likewise. Some clients empty a file this way, or set its mode, before they write."""
        if self.holding and not self._held:
            if attributes == uint32(wire.HAS_SIZE) + bytes(8):
                self._truncates = True
                return True
            if attributes[:4] == uint32(wire.HAS_MODE):
                return False
        await self.commit()
        self.raise_if_failed()
        return False

    async def commit(self) -> None:
        """Brings the target up to date. What goes wrong is left in `refusal`."""
        if self.refusal:
            return
        try:
            await self._check(b"", last=True)
        except Refused:
            return
        held, self._held, self._size = self._held, [], 0
        batches = [[(wire.FSETSTAT, uint32(wire.HAS_SIZE) + bytes(8))]] if self._truncates else []
        for at in range(0, len(held), _AT_ONCE):
            batches.append(
                [(wire.WRITE, offset.to_bytes(8) + string(data)) for offset, data in held[at : at + _AT_ONCE]]
            )
        self.holding = self._truncates = False
        for batch in batches:
            self._touched = True
            replies = await asyncio.gather(*[await self._ask(kind, string(self.handle) + rest) for kind, rest in batch])
            if failure := next(filter(None, map(wire.failure, replies)), None):
                await self._fail(Refused(Code.FAILED, f"{readable(self.file.path)} could not be written: {failure}"))
                return

    def raise_if_failed(self) -> None:
        if self.refusal:
            raise self.refusal.with_traceback(None)

    async def _check(self, data: bytes, *, last: bool) -> None:
        try:
            await self._content.check(data, last=last)
        except Refused as refusal:
            removed = self.created and not wire.failure(await (await self._ask(wire.REMOVE, self._name)))
            harmless = removed or not self._touched
            await self._fail(reworded(refusal, "Nothing was written" if harmless else MAY_BE_INCOMPLETE))
            self.raise_if_failed()

    async def _fail(self, refusal: Refused) -> None:
        self.refusal, self.file.failure = refusal, str(refusal)
        self.holding, self._held, self._size = False, [], 0
        await self._ends.client.write(f"bastion: {refusal}\n".encode(), True)
