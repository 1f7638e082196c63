import asyncio
import contextlib
import posixpath
import re

from protocols.contract import Action, Malformed, Outcome, Refused
from protocols.ssh.context import PumpContext
from protocols.ssh.files import TransferredFile
from protocols.ssh.inputs import AHEAD, MAY_BE_INCOMPLETE, UnpackingGuard, reworded
from protocols.ssh.paths import PathResolver, anywhere, inside, readable
from protocols.ssh.transfers import TransferCommand
from protocols.ssh.wire import text
from protocols.transport.buffered import ReceiveBuffer
from protocols.transport.streams import CHUNK

_MAX_LINE = 8192
_MAX_DEPTH = 256
_ENTRY = re.compile(rb"([CD])[0-7]{4} ([0-9]{1,19}) ([^/\0\n]+)\n")
_OTHER = re.compile(rb"E\n|T[0-9]+ [0-9]+ [0-9]+ [0-9]+\n")
_WARNING, _FATAL = _PROBLEMS = (b"\1", b"\2")


class ScpPump:
    """The pump for the original scp protocol (`scp -O`), with each file an action of its own.

    One side sends records and the other acknowledges each with a byte. A file's record is passed on only once the gate
    has allowed it. Each record is answered before the next is read, so we always know which bytes are a file's. For the
    write-back guard we may answer an upload's record ourselves, and pass it on after the first megabyte.
    """

    def __init__(self, context: PumpContext, paths: PathResolver, transfer: TransferCommand) -> None:
        self._context = context
        self._paths = paths
        self._transfer = transfer
        self._uploads = transfer.verb == "upload"
        client, target = ReceiveBuffer(context.from_client), ReceiveBuffer(context.from_target)
        self._sender, self._receiver = (client, target) if self._uploads else (target, client)
        self._to_receiver, self._to_sender = (
            (context.target, context.client) if self._uploads else (context.client, context.target)
        )
        # None means that the receiver has gone. The bound stalls a receiver that answers what nobody sent.
        self._answers: asyncio.Queue[bytes | None] = asyncio.Queue(16)
        self._folders: list[str] = []
        self._file: TransferredFile | None = None
        # The receiver's next answer is to a record that we have answered already.
        self._answered = False

    async def inbound(self) -> None:
        await (self._records() if self._uploads else self._acknowledgements())

    async def outbound(self) -> None:
        await (self._acknowledgements() if self._uploads else self._records())

    def close(self, outcome: Outcome) -> Outcome:
        if self._file:
            self._file.finish(closed=False)
        return outcome

    def _masked_error(self, line: bytes, *, from_target: bool) -> bytes:
        """An error's text can quote a path or a value, and is no part of any file."""
        if not from_target:
            return line
        return self._context.session.masks.text(line.decode(errors="replace")).encode()

    async def _answer(self, source: ReceiveBuffer, *, from_target: bool) -> bytes:
        answer = await source.exactly(1)
        if answer in _PROBLEMS:
            return answer + self._masked_error(await source.line(_MAX_LINE), from_target=from_target)
        if answer != b"\0":
            raise Malformed("scp got something other than an acknowledgement; does the login print text?")
        return answer

    async def _acknowledgements(self) -> None:
        with contextlib.suppress(EOFError):
            while True:
                answer = await self._answer(self._receiver, from_target=self._uploads)
                answered, self._answered = self._answered, False
                await self._answers.put(answer)
                if answered and answer[:1] != _FATAL:
                    continue
                # This lets the file's end be logged before the sender, now satisfied, can close the channel.
                await asyncio.sleep(0)
                await self._to_sender.write(answer)
        await self._answers.put(None)

    async def _accepted(self) -> bool:
        answer = await self._answers.get()
        if answer is None:
            raise EOFError
        if self._file and answer != b"\0":
            self._file.failure = answer[1:].decode(errors="replace").strip()
        return answer == b"\0"

    async def _records(self) -> None:
        with contextlib.suppress(EOFError):
            await self._accepted()
            while True:
                line = await self._sender.line(_MAX_LINE)
                if line[:1] in _PROBLEMS:
                    await self._to_receiver.write(self._masked_error(line, from_target=not self._uploads))
                elif entry := _ENTRY.fullmatch(line):
                    await self._entry(line, entry[1] == b"D", int(entry[2]), entry[3].decode(errors="surrogateescape"))
                elif _OTHER.fullmatch(line):
                    await self._to_receiver.write(line)
                    await self._accepted()
                    if line == b"E\n":
                        del self._folders[-1:]
                else:
                    raise Malformed("scp got something other than a file's record; does the login print text?")

    async def _entry(self, line: bytes, is_folder: bool, size: int, name: str) -> None:
        if name == ".." or len(self._folders) > _MAX_DEPTH:
            raise Malformed(f"scp names a parent folder, or goes deeper than {_MAX_DEPTH} folders")
        verb = self._transfer.verb
        path, known = await self._locate(name)
        pairs = await self._paths.pairs(verb, path, tilde=True) if known else [anywhere(verb)]
        if is_folder:
            pairs = [inside(pair) for pair in pairs]
        what = f"{verb} {'folder ' if is_folder else ''}{readable(path)}"
        action = Action(
            tuple(pairs), what, text(self._transfer.command), (readable(name),), read_only=not self._uploads
        )
        self._file = file = TransferredFile(await self._context.begin(action), path)
        if is_folder:
            await self._to_receiver.write(line)
            file.stop_hashing()
            self._folders += [path] if await self._accepted() else []
        else:
            await self._copy(line, file, size)
        file.finish(closed=True)
        self._file = None

    async def _copy(self, line: bytes, file: TransferredFile, size: int) -> None:
        guarded = self._uploads and self._context.guards_writes
        guard = UnpackingGuard(self._context, file.permit, readable(file.path)) if guarded else None
        first = b""
        if guard and size and await self._context.masks_were_shown():
            await self._to_sender.write(b"\0")
            first = await self._sender.exactly(min(size, AHEAD))
            await _check(guard, file, first, len(first) == size, "Nothing was written")
            self._answered = True
        await self._to_receiver.write(line)
        if await self._accepted():
            await self._copy_content(file, size, first, guard)
        elif first:
            await self._refuse_file(file, size - len(first))

    async def _refuse_file(self, file: TransferredFile, left: int) -> None:
        """The sender has been told to go ahead, and hears no answer until it has sent the whole file."""
        while left:
            left -= len(await self._sender.exactly(min(left, CHUNK)))
        await self._answer(self._sender, from_target=False)
        await self._to_sender.write(_WARNING + f"{file.failure}\n".encode())

    async def _copy_content(self, file: TransferredFile, size: int, first: bytes, guard: UnpackingGuard | None) -> None:
        offset = 0
        while offset < size:
            if not (data := first or await self._sender.some(min(size - offset, CHUNK))):
                raise EOFError
            if guard and not first:
                await _check(guard, file, data, offset + len(data) == size, MAY_BE_INCOMPLETE)
            file.add(offset, data)
            offset, first = offset + len(data), b""
            await self._to_receiver.write(data)
        verdict = await self._answer(self._sender, from_target=not self._uploads)
        await self._to_receiver.write(verdict)
        if await self._accepted() and verdict != b"\0":
            file.failure = verdict[1:].decode(errors="replace").strip()

    async def _locate(self, name: str) -> tuple[str, bool]:
        """Where on the target a record's file is, and whether that is sure enough for policy."""
        words = self._transfer.paths
        given = next((word for word in words if posixpath.basename(word.value) == name), words[0])
        folder = posixpath.dirname(given.value)
        vague = len(words) > 1 or (given.glob and any(sign in folder for sign in "*?["))
        sure = not (vague and self._paths.checks_paths)
        if self._folders:
            return posixpath.join(self._folders[-1], name), sure
        if not self._uploads:
            return posixpath.join(folder, name) if given.glob else given.value, sure
        into = self._transfer.into_folder or posixpath.basename(given.value) in ("", ".", "..", "~")
        # The record does not say whether the destination is the file or its folder.
        found = into or await self._paths.takes_files(given.value)
        if found is None:
            return f"{given.value} (or {name} in it)", sure
        return posixpath.join(given.value, name) if found else given.value, sure


async def _check(guard: UnpackingGuard, file: TransferredFile, data: bytes, last: bool, consequence: str) -> None:
    try:
        await guard.check(data, last=last)
    except Refused as refusal:
        longer = reworded(refusal, consequence)
        file.failure = str(longer)
        raise longer from None
