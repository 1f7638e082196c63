"""The text inside an upload that is compressed or in UTF-16, for the write-back guard to read. No I/O."""

import bz2
import codecs
import lzma
import struct
import zlib
from collections.abc import Callable, Iterator

from protocols.transport.streams import CHUNK

LONGEST_MAGIC = 6
_MOST_UNPACKED = 64 << 20
# Enough for `xz -9`. A stream names its own dictionary's size, which may be gigabytes.
_XZ_MEMORY = 80 << 20
_ZIP_MEMBER = b"PK\x03\x04"
# A member's header (APPNOTE 4.3.7): its method, and the lengths of its name and of its extra field.
_ZIP_HEADER = struct.Struct("<8xH16xHH")
_DEFLATED = 8

# It takes a piece, and whether a pause or the end follows. It yields texts, each with whether its last line is whole.
Unpacker = Callable[[bytes, bool], Iterator[tuple[bytes, bool]]]


def unpacker(start: bytes) -> Unpacker | None:
    if start.startswith(b"\x1f\x8b\x08"):
        return _Compressed(_Gzip)
    if start.startswith(_ZIP_MEMBER):
        return _Compressed(_ZipMember)
    if start.startswith(b"BZh"):
        return _Compressed(bz2.BZ2Decompressor)
    if start.startswith(b"\xfd7zXZ\0"):
        return _Compressed(lambda: lzma.LZMADecompressor(memlimit=_XZ_MEMORY))
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        decoder = codecs.getincrementaldecoder("utf-16")("replace")
        return lambda data, last: iter([(decoder.decode(data).encode(), last)])
    return None


class _Gzip:
    """A gzip decompressor that keeps the input that it has not used yet, as those of bz2 and lzma do."""

    def __init__(self, bits: int = 31) -> None:
        self._inflater = zlib.decompressobj(bits)
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        text = self._inflater.decompress(self._inflater.unconsumed_tail + data, max_length)
        self.eof, self.unused_data = self._inflater.eof, self._inflater.unused_data
        return text


class _ZipMember(_Gzip):
    """A decompressor for the next deflated member of a zip. Members that are only stored can be read as they are."""

    def __init__(self) -> None:
        super().__init__(-zlib.MAX_WBITS)
        self._before: bytes | None = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        if self._before is None:
            return super().decompress(data, max_length)
        data, at = self._before + data, 0
        while (at := data.find(_ZIP_MEMBER, at)) >= 0 and len(data) >= at + _ZIP_HEADER.size:
            method, name, extra = _ZIP_HEADER.unpack_from(data, at)
            if len(data) < (start := at + _ZIP_HEADER.size + name + extra):
                break
            if method == _DEFLATED:
                self._before = None
                return super().decompress(data[start:], max_length)
            at = start
        self._before = data[at if at >= 0 else -len(_ZIP_MEMBER) :]
        return b""


class _Compressed:
    """An unpacker for any number of compressed streams in a row, as far as they can be read."""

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
