"""The text inside an upload that is compressed or in UTF-16, for the write-back guard to read. No I/O."""

import bz2
import codecs
import lzma
import zlib
from collections.abc import Callable, Iterator

from protocols.streams import CHUNK

LONGEST_MAGIC = 6
_MOST_UNPACKED = 64 << 20
# Enough for `xz -9`. A stream names its own dictionary's size, which may be gigabytes.
_XZ_MEMORY = 80 << 20

# Takes a piece, and whether a pause or the end follows it. Gives texts, each with whether its last line is complete.
Unpacker = Callable[[bytes, bool], Iterator[tuple[bytes, bool]]]


def unpacker(start: bytes) -> Unpacker | None:
    if start.startswith(b"\x1f\x8b\x08"):
        return _Compressed(_Gzip)
    if start.startswith(b"BZh"):
        return _Compressed(bz2.BZ2Decompressor)
    if start.startswith(b"\xfd7zXZ\0"):
        return _Compressed(lambda: lzma.LZMADecompressor(memlimit=_XZ_MEMORY))
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        return lambda data, last: iter([(decoder.decode(data).encode(), last)])
    return None


class _Gzip:
    """Keeps the input that it has not used yet, as the other two decompressors do."""

    def __init__(self) -> None:
        self._inflater = zlib.decompressobj(31)
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        text = self._inflater.decompress(self._inflater.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._inflater.eof, self._inflater.unused_data
        return text


class _Compressed:
    """Any number of streams in a row, as far as they can be read."""

    def __init__(self, new: Callable[[], _Gzip | bz2.BZ2Decompressor | lzma.LZMADecompressor]) -> None:
        self._new = new
        self._stream = new()
        self._room = _MOST_UNPACKED

    def __call__(self, data: bytes, last: bool) -> Iterator[tuple[bytes, bool]]:
        while self._room > 0:
            try:
                text, data = self._stream.decompress(data, CHUNK), b""
            except (zlib.error, lzma.LZMAError, OSError):
                self._room = 0
                return
            ended = self._stream.eof
            if not (text or ended):
                return
            self._room -= CHUNK if ended else len(text)
            if ended:
                data, self._stream = self._stream.unused_data, self._new()
            yield text, ended
