"""An rsync upload by a user who has been shown masks, read far enough for the write-back guard to see its files.

The bytes pass unchanged, but for one thing: where the two sides negotiate how to compress, each hears that the other
knows only zlibx, which we can read. Whatever is not understood passes too, and is checked as it stands.
"""

import asyncio
import contextlib
import re
import zlib
from collections.abc import Awaitable, Callable, Iterator

from protocols.ssh.context import PumpContext
from protocols.ssh.inputs import AHEAD, BURST, BURST_BYTES, gather
from protocols.ssh.pumps import VerbatimPump
from protocols.ssh.transfers import TransferCommand
from protocols.transport.buffered import ReceiveBuffer
from protocols.transport.streams import CHUNK

_VERSIONS = range(20, 64)
# From this version on, the server sends its flags, and the client's bytes come in frames.
_FRAMED = 30
_NEGOTIATES = 0x80
_DATA_FRAME = 7
_LIST = re.compile(rb"[\x03-\x7f][a-z0-9]{3}")
_READABLE = b"zlibx"
# The file list is not parsed. A file's tokens follow the last byte of its flags, a byte each for a basis and for
# extended attributes if the flags say so, and the count, size, checksum length and remainder of the receiver's blocks.
_FLAGS = rb"[\x80\x82\x84\x86\xa0\xa2\xa4\xa6]|[\x81\x85\xa1\xa5]\0|[\x88\x8c\xa8\xac].|[\x89\x8d\xa9\xad].\0"
_FILE = re.compile(rb"(?:%b)(?:\0{16}|...\0..[\0-\x02]\0[\x02-\x40]\0\0\0..[\0-\x02]\0)" % _FLAGS, re.DOTALL)
_LONGEST_HEADER = 19
# Plain zlib may refer back to blocks that only the receiver has. They read as NULs here.
_UNSEEN = bytes(32 * 1024)
_PLACE = "a file that rsync sent"
_SYNC = b"\0\0\xff\xff"
# A download has `--sender` before its letters, and what follows an `e` among them is no option.
_COMPRESSING = re.compile(rb"rsync\S{0,16} --server -[A-Za-df-y]*+z")
_CHOOSING = re.compile(rb"rsync\S{0,16} --server -(?!-sender).* --compress-choice=(?!zlib|none)")
UNREADABLE = (
    "you were shown a mask in the last day, and this rsync would compress your files so that they cannot be checked"
    " for it. Leave out -z, or else --compress-choice, -s, --rsync-path and any unusual option"
)


def is_unreadable(command: bytes, *, recognised: bool) -> bool:
    """Whether it is an upload in a compression that we cannot read, or in one that we have no say in."""
    return bool(_CHOOSING.search(command) or (not recognised and _COMPRESSING.search(command)))


class RsyncParser:
    """A parser that takes the sender's bytes apart into the new text of each file. It does no I/O."""

    def __init__(self, *, framed: bool, deflated: bool) -> None:
        self._framed = framed
        self._deflated = deflated
        self._header = b""
        self._frame_left = self._text_left = 0
        self._frame_is_data = True
        self._data = bytearray()
        self._in_file = self._in_run = False
        self._inflater = zlib.decompressobj(-15)

    def feed(self, data: bytes) -> Iterator[bytes | None]:
        """Yields pieces of text, with None between one file and the next."""
        self._data += self._unframed(data) if self._framed else data
        while True:
            before = len(self._data)
            if not self._in_file:
                yield from self._find_file()
            elif self._deflated:
                yield from self._deflated_token()
            else:
                yield from self._plain_token()
            if len(self._data) == before:
                return

    def _unframed(self, data: bytes) -> bytes:
        pieces, at = [], 0
        while at < len(data):
            size = self._frame_left or 4 - len(self._header)
            piece, at = data[at : at + size], at + size
            if self._frame_left:
                self._frame_left -= len(piece)
                pieces += [piece] * self._frame_is_data
            elif len(header := self._header + piece) < 4:
                self._header = header
            else:
                self._header, self._frame_is_data = b"", header[3] == _DATA_FRAME
                self._frame_left = int.from_bytes(header[:3], "little")
        return b"".join(pieces)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._data[:size])
        del self._data[:size]
        return taken

    def _find_file(self) -> Iterator[bytes | None]:
        found = _FILE.search(self._data)
        if skipped := self._take(found.end() if found else max(len(self._data) - _LONGEST_HEADER, 0)):
            yield skipped
        if found:
            self._in_file, self._in_run = True, False
            self._inflater = zlib.decompressobj(-15, _UNSEEN) if self._deflated else self._inflater
            yield None

    def _plain_token(self) -> Iterator[bytes | None]:
        """A token is a count of new bytes, or a block that the receiver has, or zero at the end of the file."""
        if self._text_left:
            text = self._take(self._text_left)
            self._text_left -= len(text)
            yield text
        elif len(self._data) >= 4:
            size = int.from_bytes(self._take(4), "little", signed=True)
            self._in_file = size != 0 and size <= AHEAD
            self._text_left = max(size, 0) * self._in_file
            if not self._in_file:
                yield None
            elif self._in_run and size < 0:
                yield b"\n"
            self._in_run = size > 0

    def _deflated_token(self) -> Iterator[bytes | None]:
        if not self._data:
            return
        flag = self._data[0]
        is_text = flag & 0xC0 == 0x40
        if is_text:
            size = 2 + int.from_bytes(self._data[:2]) % 0x4000
        else:
            # A block or a run of blocks, by a relative or a whole number. Anything else ends the file.
            size = 1 + 2 * bool(flag & 0x40) if flag & 0x80 else {0x20: 5, 0x21: 7}.get(flag, 1)
        if len(self._data) < size:
            return
        try:
            # The sender leaves out the marker that ends each run of text.
            data = bytes(self._data[2:size]) if is_text else _SYNC * self._in_run
            while text := self._inflater.decompress(data, CHUNK):
                data = self._inflater.unconsumed_tail
                yield text
        except zlib.error:
            size, flag = 1, 0
        self._take(size)
        self._in_file = flag >= 0x20 and not self._inflater.eof
        if not self._in_file:
            yield None
        elif self._in_run and not is_text:
            yield b"\n"
        self._in_run = is_text


class RsyncPump(VerbatimPump):
    """The pump for an rsync upload whose files the write-back guard must see."""

    def __init__(self, context: PumpContext, transfer: TransferCommand) -> None:
        super().__init__(context, transfer)
        # Each side speaks only in answer to the other, so each of these is known before it is needed.
        self._version = _VERSIONS[-1]
        self._negotiates = False

    async def _from_client(self) -> bytes:
        data = await self._context.from_client()
        if self._transfer.in_place and len(data) >= BURST_BYTES:
            return await gather(self._context.client, BURST, data)
        return data

    async def _check_and_send(self) -> None:
        source, permit = ReceiveBuffer(self._from_client), self._context.permit
        with contextlib.suppress(EOFError):
            await self._to_target(self._note_version(await source.exactly(4)))
            data = await source.exactly(4)
            data = await self._negotiate(data, source, self._to_target)
            parser = RsyncParser(framed=self._version >= _FRAMED, deflated=self._transfer.compresses)
            upload = permit.upload(_PLACE)
            while data:
                for text in parser.feed(data):
                    await upload.check(text or b"", last=text is None)
                    if text is None:
                        upload = permit.upload(_PLACE)
                    elif len(text) == CHUNK:
                        await asyncio.sleep(0)
                await self._to_target(data)
                data = await source.some(2 * AHEAD)

    async def outbound(self) -> None:
        source, client = ReceiveBuffer(self._context.from_target), self._context.client
        with contextlib.suppress(EOFError):
            await client.write(self._note_version(await source.exactly(4)))
            data = await source.exactly(1)
            if self._version >= _FRAMED:
                # Its flags are a number whose first byte says how many more there are. The lowest comes next.
                data += await source.exactly(8 - (data[0] ^ 0xFF).bit_length())
                self._negotiates = len(data) > 1 and bool(data[1] & _NEGOTIATES)
                await client.write(data)
                data = await self._negotiate(await source.exactly(4), source, client.write)
            while data:
                await client.write(data)
                data = await source.some(CHUNK)

    def _note_version(self, version: bytes) -> bytes:
        number = int.from_bytes(version, "little")
        self._version = min(self._version, number if number in _VERSIONS else 0)
        return version

    async def _negotiate(self, start: bytes, source: ReceiveBuffer, send: Callable[[bytes], Awaitable[None]]) -> bytes:
        """Passes on one side's lists of checksums and of compressions. It takes and returns the next four bytes."""
        for _ in range(self._transfer.lists * self._negotiates):
            if not _LIST.fullmatch(start):
                break
            names = start[1:] + await source.exactly(start[0] - 3)
            names = _READABLE if _READABLE in names.split() else names
            await send(bytes([len(names)]) + names)
            start = await source.exactly(4)
        return start
