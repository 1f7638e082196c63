"""What a client sends to a host, on its way through the write-back guard."""

import asyncio
import contextlib
import re
from dataclasses import dataclass

from protocols.contract import Permit, Refused, UploadGuard
from protocols.ssh.channel import Channel
from protocols.ssh.context import PumpContext
from protocols.ssh.unpacking import LONGEST_MAGIC, Unpacker, unpacker

# This much of an upload is checked before the host's file is touched.
AHEAD = 1024 * 1024
MAY_BE_INCOMPLETE = "Part of it had already reached the host, so the file there may be incomplete"
_HAD_STARTED = "The command had started, so a file that it was writing may be incomplete"
# The guard can judge these stars only when it knows what follows them.
_OPEN_STARS = re.compile(rb"(?:\*{3}|\*@|\*\Z)[^\r\n]*\Z")
_STARS_REACH = 400
_STARS_SECONDS = 0.05


@dataclass(frozen=True)
class ReadAheadTimeouts:
    """The seconds to wait for input: for its first byte, across a pause in it, and in all."""

    first: float
    pause: float
    whole: float


# These are for a command that evidently stores its input, one that does so after something else, and any other.
PATIENT, BOUNDED, BRIEF = ReadAheadTimeouts(30, 5, 60), ReadAheadTimeouts(3, 1, 10), ReadAheadTimeouts(0.05, 0.25, 2)
# This is for what comes in one go, as a paste does.
BURST = ReadAheadTimeouts(0.02, 0.02, 1)
BURST_BYTES = 512
_DROPPING_SECONDS = 0.3
_ONE_KEY = 4
_PASTE_BEGINS, _PASTE_ENDS = b"\x1b[200~", b"\x1b[201~"


class UnpackingGuard:
    """The write-back guard for one upload. If that is compressed or UTF-16, its first 64 MB of text are checked too."""

    def __init__(self, context: PumpContext, permit: Permit, place: str) -> None:
        self._context = context
        self._permit = permit
        self._place = place
        self._upload = permit.upload(place)
        self._first: bytes | None = b""
        self._inside: tuple[Unpacker, UploadGuard] | None = None

    async def check(self, data: bytes, *, last: bool = False) -> None:
        await self._upload.check(data, last=last)
        if self._first is not None:
            data = self._first + data
            unpack = unpacker(data)
            self._first = None if unpack or len(data) >= LONGEST_MAGIC else data
            if unpack and await self._context.masks_were_shown():
                self._inside = unpack, self._permit.upload(f"{self._place}, once unpacked,")
        if self._inside:
            unpack, inside = self._inside
            for text, ended in unpack(data, last):
                await inside.check(text, last=ended)
                await asyncio.sleep(0)


async def gather(client: Channel, timeouts: ReadAheadTimeouts, data: bytes = b"") -> bytes:
    """Returns `data` and what follows it, up to its end, a silence, or AHEAD bytes."""
    clock = asyncio.get_running_loop().time
    gathered, deadline = bytearray(data), clock() + timeouts.whole
    while len(gathered) < AHEAD and (left := deadline - clock()) > 0:
        piece = await client.take(min(timeouts.pause if gathered else timeouts.first, left))
        if not (piece and piece[0]):
            break
        gathered += b"" if piece[1] else piece[0]
    return bytes(gathered)


class StandardInput:
    """The standard input of a command or a shell with no terminal."""

    def __init__(self, context: PumpContext) -> None:
        self._context = context
        self._client = context.client
        self._guard = UnpackingGuard(context, context.permit, "standard input")
        # `_ready` has been checked but not read. `_kept` ends in stars, and waits for what follows them.
        self._ready = self._kept = b""
        # Why the command must not look as if it got all of its input.
        self.dropped: str | None = None

    async def read_ahead(self, timeouts: ReadAheadTimeouts) -> None:
        """Reads and checks the first input before the command starts. Raises Refused."""
        data = await gather(self._client, timeouts)
        try:
            self._ready = await self._checked(data, last=len(data) < AHEAD)
        except Refused as refusal:
            raise reworded(refusal, "The command was not started") from None

    async def read(self) -> bytes:
        """Returns bytes that may go to the host, or none at the end. Raises Refused."""
        ready, self._ready = self._ready, b""
        while not ready:
            self._context.session.touch()
            piece = await self._client.take(_STARS_SECONDS if self._kept else None)
            if piece and piece[1]:
                continue
            ready = await self._next(piece[0] if piece else b"")
            if piece and not piece[0]:
                break
        return ready

    async def _next(self, data: bytes) -> bytes:
        try:
            return await self._checked(data, last=not data)
        except Refused as refusal:
            raise reworded(refusal, _HAD_STARTED) from None

    async def _check(self, data: bytes, *, last: bool) -> None:
        await self._guard.check(data, last=last)

    async def _checked(self, data: bytes, *, last: bool) -> bytes:
        kept, self._kept = self._kept, b""
        await self._check(data, last=last)
        data = kept + data
        if not last and self._context.guards_writes and (stars := _OPEN_STARS.search(data, len(data) - _STARS_REACH)):
            # The start of the line waits too, so that no half of it is left in a shell's editor.
            cut = max(data.rfind(b"\n", 0, stars.start()), data.rfind(b"\r", 0, stars.start())) + 1
            cut = max(cut, len(data) - 2 * _STARS_REACH)
            data, self._kept = data[:cut], data[cut:]
        return data


class TerminalInput(StandardInput):
    """A terminal's input. A key goes on at once, and is checked with its line. A paste is passed or dropped whole."""

    def __init__(self, context: PumpContext) -> None:
        super().__init__(context)
        self._upload: UploadGuard | None = None
        self._typed = b""
        self._pasting = False

    async def _check(self, data: bytes, *, last: bool) -> None:
        self._upload = upload = self._upload or self._context.permit.upload("what you sent to the terminal")
        text, self._typed = (self._typed + data).replace(b"\r\n", b"\n").replace(b"\r", b"\n"), b""
        if text.endswith(b"\n"):
            # A refusal counts its lines from the start of the paste.
            self._upload = None
        await upload.check(text, last=last)

    async def _next(self, data: bytes) -> bytes:
        if not (self._context.guards_writes or self._kept):
            return data
        if 0 < len(data) <= _ONE_KEY and not (self._kept or b"\r" in data or b"\n" in data):
            self._typed = (self._typed + data)[-2 * _STARS_REACH :]
            return data
        if len(data) >= BURST_BYTES:
            data = await gather(self._client, BURST, data)
        try:
            data = await self._checked(data, last=not data)
        except Refused as refusal:
            return await self._drop(refusal)
        if _PASTE_BEGINS in data or _PASTE_ENDS in data:
            self._pasting = data.rfind(_PASTE_BEGINS) > data.rfind(_PASTE_ENDS)
        return data

    async def _drop(self, refusal: Refused) -> bytes:
        self._upload = None
        while (piece := await self._client.take(_DROPPING_SECONDS)) and piece[0]:
            self._context.session.touch()
        if piece:
            # It was piped in, so there is nobody at the keyboard to go on.
            raise reworded(refusal, "The rest of the input was dropped, so a file may be incomplete")
        self.dropped = f"input was dropped, since {refusal}"
        with contextlib.suppress(ConnectionError):
            await self._context.waiter.tell(f"{refusal}. That paste was dropped")
        # A program that saw a paste begin would take every later key for a part of it.
        pasting, self._pasting = self._pasting, False
        return _PASTE_ENDS * pasting


def reworded(refusal: Refused, consequence: str) -> Refused:
    """Adds to a refusal what it has meant for the file or the command."""
    longer = Refused(refusal.code, f"{refusal}. {consequence}")
    longer.logged = refusal.logged
    return longer
