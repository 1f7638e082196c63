import asyncio
import stat
from collections.abc import Awaitable, Callable

from protocols.contract import Code, Refused
from protocols.ssh import sftp_wire as wire
from protocols.ssh.context import PumpContext
from protocols.ssh.files import TransferredFile
from protocols.ssh.inputs import AHEAD, MAY_BE_INCOMPLETE, UnpackingGuard, reworded
from protocols.ssh.paths import readable
from protocols.ssh.wire import PacketReader, string, uint32

# About what a buffered write costs in memory, besides its bytes.
_WRITE_COST = 128
_MOST_WRITES = 16_384
_AT_ONCE = 256
# Clients write whole multiples of this, until a file's last piece.
_BLOCK = 1024

# This sends a request of our own, by its type and what follows its id. The client never sees the reply.
Ask = Callable[[int, bytes], Awaitable[asyncio.Future[bytes]]]


class GuardedUpload:
    """The write-back guard for one file that is written over SFTP, with the writes that have not been sent yet.

    A file that exists is opened without truncation, and we acknowledge the first megabyte of writes ourselves. Once
    they have passed, the file is truncated and they are sent. If the target fails one, the client's next request fails.
    """

    def __init__(self, context: PumpContext, file: TransferredFile, ask: Ask) -> None:
        self.file = file
        self.handle = b""
        # Why every further request on it fails.
        self.refusal: Refused | None = None
        self._buffering = False
        # The file did not exist before it was opened, so a refusal removes it.
        self.created = False
        self._context = context
        self._ask = ask
        self._guard = self._new_guard()
        self._next_offset = self._size = 0
        self._writes: list[tuple[int, bytes]] = []
        self._truncates = self._file_changed = False

    @property
    def buffered_size(self) -> int:
        return self._size + _WRITE_COST * len(self._writes)

    def _new_guard(self) -> UnpackingGuard:
        return UnpackingGuard(self._context, self.file.permit, readable(self.file.path))

    @property
    def _name(self) -> bytes:
        return string(self.file.path.encode(errors="surrogateescape"))

    async def open(self, flags: int) -> int:
        """Returns the flags to open the file with."""
        self._file_changed = bool(flags & wire.FLAG_TRUNCATE)
        if not (flags & wire.FLAG_WRITE and await self._context.masks_were_shown()):
            return flags
        asked = [await self._ask(kind, self._name) for kind in (wire.LSTAT, wire.STAT)]
        link, found = await asyncio.gather(*asked)
        self.created = link[0] == wire.STATUS and PacketReader(link, 5).uint32() == wire.NO_SUCH_FILE
        self._buffering = found[0] == wire.ATTRS and stat.S_ISREG(wire.attributes(PacketReader(found, 5))[1] or 0)
        if not self._buffering or flags & wire.FLAG_EXCLUSIVE:
            return flags
        self._truncates, self._file_changed = self._file_changed, False
        return flags & ~wire.FLAG_TRUNCATE

    async def write(self, offset: int, data: bytes) -> bool:
        """Returns whether the write was buffered, and so must be acknowledged and not sent. Raises Refused."""
        self.raise_if_failed()
        if offset != self._next_offset:
            await self._check(b"", last=True)
            self._guard = self._new_guard()
        self._next_offset = offset + len(data)
        # paramiko ignores a failure to close, so stars at the end of a file cannot wait until then.
        await self._check(data, last=len(data) % _BLOCK != 0)
        if self._buffering and (self._size + len(data) >= AHEAD or len(self._writes) >= _MOST_WRITES):
            await self.commit_or_raise()
        if self._buffering:
            self._writes.append((offset, data))
            self._size += len(data)
        self._file_changed |= not self._buffering
        return self._buffering

    async def set_attributes(self, attributes: bytes) -> bool:
        """Returns the same as `write`. Some clients empty a file this way, or set its mode, before they write."""
        if self._buffering and not self._writes:
            if attributes == uint32(wire.HAS_SIZE) + bytes(8):
                self._truncates = True
                return True
            if attributes[:4] == uint32(wire.HAS_MODE):
                return False
        await self.commit_or_raise()
        return False

    async def commit(self) -> None:
        """Brings the target up to date. What goes wrong is left in `refusal`."""
        if self.refusal:
            return
        try:
            await self._check(b"", last=True)
        except Refused:
            return
        writes, self._writes, self._size = self._writes, [], 0
        batches = [[(wire.FSETSTAT, uint32(wire.HAS_SIZE) + bytes(8))]] if self._truncates else []
        for at in range(0, len(writes), _AT_ONCE):
            group = writes[at : at + _AT_ONCE]
            batches.append([(wire.WRITE, offset.to_bytes(8) + string(data)) for offset, data in group])
        self._buffering = self._truncates = False
        for batch in batches:
            self._file_changed = True
            replies = await asyncio.gather(*[await self._ask(kind, string(self.handle) + rest) for kind, rest in batch])
            if failure := next(filter(None, map(wire.failure, replies)), None):
                await self._fail(Refused(Code.FAILED, f"{readable(self.file.path)} could not be written: {failure}"))
                return

    async def commit_or_raise(self) -> None:
        await self.commit()
        self.raise_if_failed()

    def raise_if_failed(self) -> None:
        if self.refusal:
            raise self.refusal.with_traceback(None)

    async def _check(self, data: bytes, *, last: bool) -> None:
        try:
            await self._guard.check(data, last=last)
        except Refused as refusal:
            removed = self.created and not wire.failure(await (await self._ask(wire.REMOVE, self._name)))
            harmless = removed or not self._file_changed
            await self._fail(reworded(refusal, "Nothing was written" if harmless else MAY_BE_INCOMPLETE))
            self.raise_if_failed()

    async def _fail(self, refusal: Refused) -> None:
        self.refusal, self.file.failure = refusal, str(refusal)
        self._buffering, self._writes, self._size = False, [], 0
        await self._context.client.write(f"bastion: {refusal}\n".encode(), True)
