"""SFTP, with each file and each change an action of its own.

Packets pass unchanged, but for what `sftp_writes` holds. A refused request never reaches the target: we answer it,
and the transfer goes on.
"""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from protocols.contract import Action, Code, Malformed, Outcome, Pair, Permit, Refused
from protocols.ssh import sftp_wire as wire
from protocols.ssh.files import TransferredFile
from protocols.ssh.paths import ANYWHERE, PathResolver, inside, readable
from protocols.ssh.pumps import PumpContext
from protocols.ssh.sftp_writes import GuardedUpload
from protocols.ssh.wire import PacketReader, string, text, uint32
from protocols.transport.buffered import ReceiveBuffer

MAX_IN_FLIGHT = 4096
MAX_HANDLES = 1024
# Of all the writes that one channel holds for the write-back guard, and of the silence after which they go on.
MAX_HELD = 8 * 1024 * 1024
HELD_SECONDS = 5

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

# Sees the target's reply to one request, and returns what the client gets.
OnReply = Callable[[bytes], bytes]


def _held(reply: bytes) -> bytes:
    """Stands for a request that is not sent yet, and that we acknowledge ourselves."""
    return reply


@dataclass(frozen=True)
class _Handle:
    file: TransferredFile
    verbs: frozenset[str]
    writing: GuardedUpload | None


class SftpPump:
    def __init__(self, ends: PumpContext, paths: PathResolver, guarded: Callable[[], bool] = lambda: False) -> None:
        self._guarded = guarded
        self._ends = ends
        self._session = ends.session
        self._paths = paths
        self._waiting: dict[int, OnReply | None] = {}
        self._answered = asyncio.Event()
        self._handles: dict[bytes, _Handle] = {}
        self._files: set[TransferredFile] = set()
        self._changes: set[Permit] = set()
        self._writings: set[GuardedUpload] = set()
        # The file that was closed last, if writing it failed.
        self._unwritten: GuardedUpload | None = None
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
            await self._ends.target.write(string(bytes([wire.INIT]) + uint32(3)))
            while True:
                await self._request(await wire.read_packet(source))
        for writing in list(self._writings):
            await writing.commit()

    async def _from_client(self) -> bytes:
        while waiting := [writing for writing in self._writings if writing.weight]:
            if (piece := await self._ends.client.take(HELD_SECONDS)) is None:
                await waiting[0].commit()
            elif not piece[1]:
                self._session.touch()
                return piece[0]
        return await self._ends.from_client()

    async def outbound(self) -> None:
        source = ReceiveBuffer(self._ends.from_target)
        with contextlib.suppress(EOFError):
            packet = await wire.read_packet(source)
            if packet[:5] != bytes([wire.VERSION]) + uint32(3):
                raise Malformed("the target does not speak SFTP version 3")
            while True:
                if packet:
                    await self._ends.client.write(string(packet))
                packet = await wire.read_packet(source)
                number = int.from_bytes(packet[1:5])
                if number not in self._waiting:
                    raise Malformed("the target answered an SFTP request that was not made")
                if on_reply := self._waiting.pop(number):
                    packet = on_reply(packet)
                self._answered.set()

    async def _settle(self, most: int) -> None:
        while len(self._waiting) > most:
            self._answered.clear()
            await self._answered.wait()

    async def _own(self, kind: int, rest: bytes) -> asyncio.Future[bytes]:
        """Its reply must be awaited before the client's next request is read, which could have the same id."""
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()

        def answered(packet: bytes) -> bytes:
            if not reply.done():
                reply.set_result(packet)
            return b""

        while self._own_number in self._waiting:
            self._own_number = (self._own_number + 1) % (1 << 32)
        self._waiting[self._own_number] = answered
        await self._ends.target.write(string(bytes([kind]) + uint32(self._own_number) + rest))
        return reply

    async def _request(self, packet: bytes) -> None:
        fields = PacketReader(packet, 1)
        number = fields.uint32()
        await self._settle(MAX_IN_FLIGHT)
        if number in self._waiting:
            raise Malformed("two SFTP requests have the same id")
        operation = fields.string() if packet[0] == wire.EXTENDED else packet[0]
        try:
            on_reply: OnReply | None
            unwritten, self._unwritten = self._unwritten, None
            if operation == wire.OPEN:
                packet, on_reply = await self._open(packet)
            elif operation in _LOOK_UPS:
                await self._catch_up(operation, fields, unwritten)
                on_reply = self._look_up(operation)
            else:
                on_reply = await self._ask(operation, fields)
        except Refused as refusal:
            code = _code(refusal)
            said = any(writing.refusal is refusal for writing in (*self._writings, *filter(None, [unwritten])))
            if code == wire.PERMISSION_DENIED and not said:
                # OpenSSH shows only the code, so the reason also goes to stderr.
                await self._ends.client.write(f"bastion: {refusal}\n".encode(), True)
            await self._ends.client.write(string(wire.status(number, code, str(refusal))))
            return
        if on_reply is _held:
            await self._ends.client.write(string(wire.status(number, wire.OK, "Success")))
            return
        self._waiting[number] = on_reply
        await self._ends.target.write(string(packet))
        if operation in _RENAMES and self._session.view.checks_paths:
            # The next path must be resolved in the tree as this request leaves it.
            await self._settle(0)

    async def _catch_up(self, operation: Operation, fields: PacketReader, unwritten: GuardedUpload | None) -> None:
        """A look at a file must see the writes that we have acknowledged, or their failure."""
        by_path = operation in (wire.STAT, wire.LSTAT)
        if not (self._writings or unwritten) or not (by_path or operation in (wire.FSTAT, b"fsync@openssh.com")):
            return
        name = fields.string()
        # paramiko's `put` reads no answer to its writes, and only compares the size afterwards, which a mask keeps.
        for writing in [*self._writings, *filter(None, [unwritten])]:
            if name == (writing.file.path.encode(errors="surrogateescape") if by_path else writing.handle):
                if writing.weight or not (by_path or operation == wire.FSTAT):
                    await writing.commit()
                writing.raise_if_failed()

    async def _about_to_use(self, path: str) -> None:
        """The file may be opened again, moved or replaced, so it is brought up to date, and is no longer ours."""
        for writing in [writing for writing in self._writings if writing.file.path == path]:
            await writing.commit()
            writing.created = False

    def _look_up(self, operation: Operation) -> OnReply | None:
        """Where a link leads is a name like those in a listing."""
        return self._masking_names if operation == wire.READLINK and not self._session.view.allows("download") else None

    def _masking_names(self, reply: bytes) -> bytes:
        return wire.rename_entries(reply, self._session.masks.text) if reply[0] == wire.NAME else reply

    async def _ask(self, operation: Operation, fields: PacketReader) -> OnReply | None:
        if operation in (wire.READ, wire.WRITE, wire.READDIR, wire.CLOSE, wire.FSETSTAT):
            return await self._on_handle(operation, fields.string(), fields)
        if operation == b"copy-data":
            return await self._copy(self._handle(fields.string()), fields)
        if operation not in (wire.OPENDIR, *_CHANGES, *_RENAMES, *_LINKS):
            name = text(operation[:64]) if isinstance(operation, bytes) else operation
            raise self._session.refuse(Code.UNSUPPORTED, f"the SFTP request {name!r} is not carried")
        path = wire.path(fields.string())
        await self._about_to_use(path)
        if operation == wire.OPENDIR:
            return await self._list(path)
        if operation in _CHANGES:
            pairs = await self._paths.pairs("upload", path, follow=operation == wire.SETSTAT)
            return await self._change(pairs, f"{_CHANGES[operation]} {readable(path)}")
        other = wire.path(fields.string())
        await self._about_to_use(other)
        if operation in _RENAMES:
            return await self._change(await self._moving(path, other), f"rename {readable(path)} to {readable(other)}")
        # A link gives a file a second name, which policy would judge instead of the first.
        pairs = [Pair("upload", readable(other))]
        if self._session.view.checks_paths:
            verbs = ["upload", "download"] if self._session.view.allows("download") else ["upload"]
            pairs = [Pair(verb, ANYWHERE, below=True) for verb in verbs]
        return await self._change(pairs, f"link {readable(other)} to {readable(path)}")

    async def _moving(self, source: str, destination: str) -> list[Pair]:
        below = self._session.view.checks_paths and await self._paths.is_folder(source)
        sources = await self._paths.pairs("upload", source, below=below, follow=False)
        destinations = await self._paths.pairs("upload", destination, below=below, follow=False)
        pairs = sources + destinations
        # Moving a file to where it may be downloaded is as good as downloading it.
        if self._session.view.checks_paths and any(
            self._session.view.allows("download", None if below else pair.object) for pair in destinations
        ):
            pairs += [replace(pair, verb="download") for pair in sources]
        return pairs

    async def _open(self, packet: bytes) -> tuple[bytes, OnReply]:
        """The request to send, and what to do with its reply."""
        fields = PacketReader(packet, 5)
        name, flags = fields.string(), fields.uint32()
        path = wire.path(name)
        # With neither flag, servers open for reading. Creating, truncating and appending are all writes.
        verbs = ["download"] if flags & wire.FLAG_READ or not flags & wire.FLAG_WRITE else []
        verbs += ["upload"] if flags & ~wire.FLAG_READ else []
        pairs = [pair for verb in verbs for pair in await self._paths.pairs(verb, path)]
        action = Action(tuple(pairs), f"{' and '.join(verbs)} {readable(path)}", reads="upload" not in verbs)
        await self._about_to_use(path)
        file = await self._new_file(action, path, verbs)
        writing = GuardedUpload(self._ends, file, self._own) if "upload" in verbs and self._guarded() else None
        flags = await writing.open(flags) if writing else flags
        return packet[:5] + string(name) + uint32(flags) + fields.rest(), self._opening(file, verbs, writing)

    async def _list(self, path: str) -> OnReply:
        """Those who may only upload may still see what is there, with the names masked."""
        verb = "download" if self._session.view.allows("download") else "upload"
        pairs = await self._inside(verb, path)
        if not all(self._session.view.allows(verb, pair.object) for pair in pairs) and self._session.view.allows(
            "upload"
        ):
            verb, pairs = "upload", await self._inside("upload", path)
        action, verbs = Action(tuple(pairs), f"list {readable(path)}", reads=True), ["list", verb]
        return self._opening(await self._new_file(action, path, verbs), verbs, None)

    async def _inside(self, verb: str, folder: str) -> list[Pair]:
        return [inside(pair) for pair in await self._paths.pairs(verb, folder)]

    async def _new_file(self, action: Action, path: str, verbs: list[str]) -> TransferredFile:
        if len(self._files) >= MAX_HANDLES:
            raise self._session.refuse(Code.FAILED, f"at most {MAX_HANDLES} files may be open at once")
        file = TransferredFile(await self._ends.begin(action), path)
        self._files.add(file)
        if len(verbs) > 1:
            file.lose_track()
        return file

    def _opening(self, file: TransferredFile, verbs: list[str], writing: GuardedUpload | None) -> OnReply:
        def opened(reply: bytes) -> bytes:
            if reply[0] == wire.HANDLE:
                name = PacketReader(reply, 5).string()
                self._handles[name] = _Handle(file, frozenset(verbs), writing)
                if writing:
                    writing.handle = name
                    self._writings.add(writing)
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

    async def _on_handle(self, operation: Operation, name: bytes, fields: PacketReader) -> OnReply | None:
        handle = self._handle(name)
        file, writing = handle.file, handle.writing
        if operation == wire.CLOSE:
            del self._handles[name]
            return await self._close(file, writing)
        if operation == wire.READDIR:
            return None if "download" in handle.verbs else self._masking_names
        if operation == wire.FSETSTAT:
            if handle.verbs <= {"upload", "download"} and "upload" in handle.verbs:
                return _held if writing and await writing.set_attributes(fields.rest()) else None
            pairs = await self._paths.pairs("upload", file.path)
            return await self._change(pairs, f"set attributes of {readable(file.path)}")
        if ("download" if operation == wire.READ else "upload") not in handle.verbs:
            raise Refused(Code.FAILED, "the file was not opened for that")
        offset = fields.uint64()
        if operation == wire.WRITE:
            data = fields.string()
            if writing and sum(each.weight for each in self._writings) > MAX_HELD:
                await writing.commit()
            held = writing and await writing.write(offset, data)
            file.carried(offset, data)
            if held:
                return _held
        elif writing:
            await writing.commit()
            writing.raise_if_failed()

        def answered(reply: bytes) -> bytes:
            if reply[0] == wire.DATA:
                file.carried(offset, PacketReader(reply, 5).string())
            elif operation == wire.WRITE:
                file.failure = file.failure or wire.failure(reply)
            return reply

        return answered

    async def _close(self, file: TransferredFile, writing: GuardedUpload | None) -> OnReply:
        if writing:
            await writing.commit()
            self._writings.discard(writing)
            self._unwritten = writing if writing.refusal else None

        def closed(reply: bytes) -> bytes:
            if writing and writing.refusal:
                reply = wire.status(PacketReader(reply, 1).uint32(), _code(writing.refusal), str(writing.refusal))
            return self._closed(file, reply)

        return closed

    async def _copy(self, source: _Handle, fields: PacketReader) -> OnReply:
        fields.take(16)
        destination = self._handle(fields.string())
        if "download" not in source.verbs or "upload" not in destination.verbs:
            raise Refused(Code.FAILED, "the files were not opened for that")
        for writing in filter(None, (source.writing, destination.writing)):
            await writing.commit()
            writing.raise_if_failed()
        source.file.lose_track()
        destination.file.lose_track()
        return await self._change([], f"copy {readable(source.file.path)} to {readable(destination.file.path)}")

    async def _change(self, pairs: list[Pair], description: str) -> OnReply:
        permit = await self._ends.begin(Action(tuple(pairs), description))
        self._changes.add(permit)

        def changed(reply: bytes) -> bytes:
            failure = wire.failure(reply)
            permit.finish(Outcome("failed" if failure else "ok", reason=failure))
            self._changes.discard(permit)
            return reply

        return changed


def _code(refusal: Refused) -> int:
    return {Code.UNSUPPORTED: wire.UNSUPPORTED, Code.FAILED: wire.FAILURE}.get(refusal.code, wire.PERMISSION_DENIED)
