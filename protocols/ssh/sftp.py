import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from protocols.contract import Action, Code, Malformed, Outcome, Permit, Refused
from protocols.ssh import describe
from protocols.ssh import sftp_wire as wire
from protocols.ssh.context import PumpContext
from protocols.ssh.files import TransferredFile
from protocols.ssh.paths import PathResolver, readable
from protocols.ssh.sftp_writes import GuardedUpload
from protocols.ssh.wire import PacketReader, string, text, uint32
from protocols.transport.buffered import ReceiveBuffer

MAX_IN_FLIGHT = 4096
MAX_HANDLES = 1024
# One channel buffers this many bytes of writes for the write-back guard, and sends them after this long a silence.
MAX_BUFFERED = 8 * 1024 * 1024
BUFFER_SECONDS = 5

Operation = int | bytes
# These show attributes, never content, and change nothing.
_LOOK_UPS: tuple[Operation, ...] = (
    *(wire.LSTAT, wire.FSTAT, wire.STAT, wire.REALPATH, wire.READLINK),
    *(b"statvfs@openssh.com", b"fstatvfs@openssh.com", b"fsync@openssh.com", b"limits@openssh.com"),
    *(b"expand-path@openssh.com", b"home-directory", b"users-groups-by-id@openssh.com"),
)
_CHANGES: dict[Operation, str] = {
    wire.SETSTAT: "set attributes of",
    b"lsetstat@openssh.com": "set attributes of",
    wire.REMOVE: "remove",
    wire.MKDIR: "make folder",
    wire.RMDIR: "remove folder",
}
_RENAMES = (wire.RENAME, b"posix-rename@openssh.com")
_LINKS = (wire.SYMLINK, b"hardlink@openssh.com")

# This sees the target's reply to one request, and returns what the client gets.
OnReply = Callable[[bytes], bytes]


def _buffered(reply: bytes) -> bytes:
    """Stands for a request that has not been sent yet, and that we acknowledge ourselves."""
    return reply


@dataclass(frozen=True)
class _Handle:
    file: TransferredFile
    verbs: frozenset[str]
    upload: GuardedUpload | None


class SftpPump:
    """The pump for SFTP version 3, with each file and each change an action of its own.

    Packets pass unchanged, but for what `sftp_writes` buffers. A refused request never reaches the target: we answer
    it, and the transfer goes on.
    """

    def __init__(self, context: PumpContext, paths: PathResolver) -> None:
        self._context = context
        self._session = context.session
        self._paths = paths
        self._in_flight: dict[int, OnReply | None] = {}
        self._answered = asyncio.Event()
        self._handles: dict[bytes, _Handle] = {}
        self._files: set[TransferredFile] = set()
        self._changes: set[Permit] = set()
        self._uploads: set[GuardedUpload] = set()
        # The file that was closed last, if writing it failed.
        self._failed_upload: GuardedUpload | None = None
        self._own_number = 0

    def close(self, outcome: Outcome) -> Outcome:
        for file in self._files:
            file.finish(closed=False)
        for permit in self._changes:
            permit.finish(Outcome("interrupted"))
        return outcome

    async def inbound(self) -> None:
        source = ReceiveBuffer(self._from_client)
        with contextlib.suppress(EOFError):
            if (await wire.read_packet(source))[0] != wire.INIT:
                raise Malformed("SFTP must start with its version")
            # Later versions lay their requests out differently, and we would misread them.
            await self._context.target.write(string(bytes([wire.INIT]) + uint32(3)))
            while True:
                await self._request(await wire.read_packet(source))
        for upload in list(self._uploads):
            await upload.commit()

    async def _from_client(self) -> bytes:
        while waiting := [upload for upload in self._uploads if upload.buffered_size]:
            if (piece := await self._context.client.take(BUFFER_SECONDS)) is None:
                await waiting[0].commit()
            elif not piece[1]:
                self._session.touch()
                return piece[0]
        return await self._context.from_client()

    async def outbound(self) -> None:
        source = ReceiveBuffer(self._context.from_target)
        with contextlib.suppress(EOFError):
            packet = await wire.read_packet(source)
            if packet[:5] != bytes([wire.VERSION]) + uint32(3):
                raise Malformed("the target does not speak SFTP version 3")
            while True:
                if packet:
                    await self._context.client.write(string(packet))
                packet = await wire.read_packet(source)
                number = int.from_bytes(packet[1:5])
                if number not in self._in_flight:
                    raise Malformed("the target answered an SFTP request that was not made")
                if on_reply := self._in_flight.pop(number):
                    packet = on_reply(packet)
                self._answered.set()

    async def _wait_for_replies(self, most: int) -> None:
        while len(self._in_flight) > most:
            self._answered.clear()
            await self._answered.wait()

    async def _send_own(self, kind: int, rest: bytes) -> asyncio.Future[bytes]:
        """Sends a request of our own. Await its reply before reading the client's next, which could reuse its id."""
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

        def answered(packet: bytes) -> bytes:
            if not reply.done():
                reply.set_result(packet)
            return b""

        while self._own_number in self._in_flight:
            self._own_number = (self._own_number + 1) % (1 << 32)
        self._in_flight[self._own_number] = answered
        await self._context.target.write(string(bytes([kind]) + uint32(self._own_number) + rest))
        return reply

    async def _request(self, packet: bytes) -> None:
        reader = PacketReader(packet, 1)
        number = reader.uint32()
        await self._wait_for_replies(MAX_IN_FLIGHT)
        if number in self._in_flight:
            raise Malformed("two SFTP requests have the same id")
        operation = reader.string() if packet[0] == wire.EXTENDED else packet[0]
        try:
            on_reply: OnReply | None
            failed, self._failed_upload = self._failed_upload, None
            if operation == wire.OPEN:
                packet, on_reply = await self._open(packet)
            elif operation in _LOOK_UPS:
                await self._flush_for_stat(operation, reader, failed)
                # Where a link leads is a name, and is masked like those in a listing.
                masked = operation == wire.READLINK and not self._paths.allows("download")
                on_reply = self._masking_names if masked else None
            else:
                on_reply = await self._authorise(operation, reader)
        except Refused as refusal:
            code = _code(refusal)
            said = any(upload.refusal is refusal for upload in (*self._uploads, *filter(None, [failed])))
            if code == wire.PERMISSION_DENIED and not said:
                # OpenSSH shows only the code, so the reason also goes to stderr.
                await self._context.client.write(f"bastion: {refusal}\n".encode(), True)
            await self._context.client.write(string(wire.status(number, code, str(refusal))))
            return
        if on_reply is _buffered:
            await self._context.client.write(string(wire.status(number, wire.OK, "Success")))
            return
        self._in_flight[number] = on_reply
        await self._context.target.write(string(packet))
        if operation in _RENAMES and self._paths.checks_paths:
            # The next path must be resolved in the tree as this request leaves it.
            await self._wait_for_replies(0)

    async def _flush_for_stat(self, operation: Operation, reader: PacketReader, failed: GuardedUpload | None) -> None:
        """A look at a file must see the writes that we have acknowledged, or their failure."""
        by_path = operation in (wire.STAT, wire.LSTAT)
        if not (self._uploads or failed) or not (by_path or operation in (wire.FSTAT, b"fsync@openssh.com")):
            return
        name = reader.string()
        # paramiko's `put` reads no answer to its writes, and only compares the size afterwards, which a mask keeps.
        for upload in [*self._uploads, *filter(None, [failed])]:
            if name == (upload.file.path.encode(errors="surrogateescape") if by_path else upload.handle):
                if upload.buffered_size or not (by_path or operation == wire.FSTAT):
                    await upload.commit()
                upload.raise_if_failed()

    async def _flush_path(self, path: str) -> None:
        """The file may be opened again, moved or replaced, so its writes are sent and a refusal must not remove it."""
        for upload in [upload for upload in self._uploads if upload.file.path == path]:
            await upload.commit()
            upload.created = False

    def _masking_names(self, reply: bytes) -> bytes:
        return wire.rename_entries(reply, self._session.masks.text) if reply[0] == wire.NAME else reply

    async def _authorise(self, operation: Operation, reader: PacketReader) -> OnReply | None:
        if operation in (wire.READ, wire.WRITE, wire.READDIR, wire.CLOSE, wire.FSETSTAT):
            return await self._on_handle(operation, reader.string(), reader)
        if operation == b"copy-data":
            return await self._copy(self._handle(reader.string()), reader)
        if operation not in (wire.OPENDIR, *_CHANGES, *_RENAMES, *_LINKS):
            name = text(operation[:64]) if isinstance(operation, bytes) else operation
            raise self._session.refuse(Code.UNSUPPORTED, f"the SFTP request {name!r} is not carried")
        path = wire.path(reader.string())
        await self._flush_path(path)
        if operation == wire.OPENDIR:
            return await self._list(path)
        if operation in _CHANGES:
            pairs = await self._paths.pairs("upload", path, follow=operation == wire.SETSTAT)
            return await self._change(Action(tuple(pairs), f"{_CHANGES[operation]} {readable(path)}"))
        other = wire.path(reader.string())
        await self._flush_path(other)
        if operation in _RENAMES:
            return await self._change(await describe.rename(path, other, self._paths))
        return await self._change(describe.link(path, other, self._paths))

    async def _open(self, packet: bytes) -> tuple[bytes, OnReply]:
        """Returns the request to send, and what to do with its reply."""
        reader = PacketReader(packet, 5)
        name, flags = reader.string(), reader.uint32()
        path = wire.path(name)
        # With neither flag, servers open for reading. Creating, truncating and appending are all writes.
        verbs = ["download"] if flags & wire.FLAG_READ or not flags & wire.FLAG_WRITE else []
        verbs += ["upload"] if flags & ~wire.FLAG_READ else []
        pairs = [pair for verb in verbs for pair in await self._paths.pairs(verb, path)]
        action = Action(tuple(pairs), f"{' and '.join(verbs)} {readable(path)}", read_only="upload" not in verbs)
        await self._flush_path(path)
        file = await self._new_file(action, path, verbs)
        guarded = "upload" in verbs and self._context.guards_writes
        upload = GuardedUpload(self._context, file, self._send_own) if guarded else None
        flags = await upload.open(flags) if upload else flags
        return packet[:5] + string(name) + uint32(flags) + reader.rest(), self._opening(file, verbs, upload)

    async def _list(self, path: str) -> OnReply:
        action = await describe.listing(path, self._paths)
        verbs = ["list", action.pairs[0].verb]
        return self._opening(await self._new_file(action, path, verbs), verbs, None)

    async def _new_file(self, action: Action, path: str, verbs: list[str]) -> TransferredFile:
        if len(self._files) >= MAX_HANDLES:
            raise self._session.refuse(Code.FAILED, f"at most {MAX_HANDLES} files may be open at once")
        file = TransferredFile(await self._context.begin(action), path)
        self._files.add(file)
        if len(verbs) > 1:
            file.stop_hashing()
        return file

    def _opening(self, file: TransferredFile, verbs: list[str], upload: GuardedUpload | None) -> OnReply:
        def opened(reply: bytes) -> bytes:
            if reply[0] == wire.HANDLE:
                name = PacketReader(reply, 5).string()
                self._handles[name] = _Handle(file, frozenset(verbs), upload)
                if upload:
                    upload.handle = name
                    self._uploads.add(upload)
                return reply
            return self._closed(file, reply)

        return opened

    def _closed(self, file: TransferredFile, reply: bytes) -> bytes:
        file.failure = file.failure or wire.failure(reply)
        file.finish(closed=True)
        self._files.discard(file)
        return reply

    def _handle(self, name: bytes) -> _Handle:
        """A handle that was guessed before the target gave it out would let a file pass uncounted."""
        if name not in self._handles:
            raise Refused(Code.FAILED, "no such handle")
        return self._handles[name]

    async def _on_handle(self, operation: Operation, name: bytes, reader: PacketReader) -> OnReply | None:
        handle = self._handle(name)
        file, upload = handle.file, handle.upload
        if operation == wire.CLOSE:
            del self._handles[name]
            return await self._close(file, upload)
        if operation == wire.READDIR:
            return None if "download" in handle.verbs else self._masking_names
        if operation == wire.FSETSTAT:
            if handle.verbs <= {"upload", "download"} and "upload" in handle.verbs:
                return _buffered if upload and await upload.set_attributes(reader.rest()) else None
            pairs = await self._paths.pairs("upload", file.path)
            return await self._change(Action(tuple(pairs), f"set attributes of {readable(file.path)}"))
        if ("download" if operation == wire.READ else "upload") not in handle.verbs:
            raise Refused(Code.FAILED, "the file was not opened for that")
        offset = reader.uint64()
        if operation == wire.WRITE:
            data = reader.string()
            if upload and sum(each.buffered_size for each in self._uploads) > MAX_BUFFERED:
                await upload.commit()
            buffered = upload and await upload.write(offset, data)
            file.add(offset, data)
            if buffered:
                return _buffered
        elif upload:
            await upload.commit_or_raise()

        def answered(reply: bytes) -> bytes:
            if reply[0] == wire.DATA:
                file.add(offset, PacketReader(reply, 5).string())
            elif operation == wire.WRITE:
                file.failure = file.failure or wire.failure(reply)
            return reply

        return answered

    async def _close(self, file: TransferredFile, upload: GuardedUpload | None) -> OnReply:
        if upload:
            await upload.commit()
            self._uploads.discard(upload)
            self._failed_upload = upload if upload.refusal else None

        def closed(reply: bytes) -> bytes:
            if upload and upload.refusal:
                reply = wire.status(PacketReader(reply, 1).uint32(), _code(upload.refusal), str(upload.refusal))
            return self._closed(file, reply)

        return closed

    async def _copy(self, source: _Handle, reader: PacketReader) -> OnReply:
        reader.take(16)
        destination = self._handle(reader.string())
        if "download" not in source.verbs or "upload" not in destination.verbs:
            raise Refused(Code.FAILED, "the files were not opened for that")
        for upload in filter(None, (source.upload, destination.upload)):
            await upload.commit_or_raise()
        source.file.stop_hashing()
        destination.file.stop_hashing()
        return await self._change(Action((), f"copy {readable(source.file.path)} to {readable(destination.file.path)}"))

    async def _change(self, action: Action) -> OnReply:
        permit = await self._context.begin(action)
        self._changes.add(permit)

        def changed(reply: bytes) -> bytes:
            failure = wire.failure(reply)
            permit.finish(Outcome("failed" if failure else "ok", reason=failure))
            self._changes.discard(permit)
            return reply

        return changed


def _code(refusal: Refused) -> int:
    return {Code.UNSUPPORTED: wire.UNSUPPORTED, Code.FAILED: wire.FAILURE}.get(refusal.code, wire.PERMISSION_DENIED)
