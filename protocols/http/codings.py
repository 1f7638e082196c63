"""Decompresses gzip and deflate, a bounded chunk at a time."""

import io
import zlib

from protocols.contract import Code, Refused
from protocols.transport.streams import CHUNK

KNOWN = ("gzip", "x-gzip", "deflate")
# A body that has grown past both this size and this ratio is taken for a decompression bomb.
FREE_BYTES = 16 << 20
MAX_RATIO = 200
_WINDOW = 32 << 10
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Inflater:
    """A streaming decompressor, which refuses a body that expands too much."""

    def __init__(self) -> None:
        self._state = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._unread = bytearray()
        self._taken = self._given = 0

    @property
    def complete(self) -> bool:
        return self._state.eof or not self._taken

    def feed(self, data: bytes) -> None:
        self._unread += data
        self._taken += len(data)

    def some(self) -> bytes:
        """The next decompressed chunk, or no bytes if more input is needed."""
        while True:
            if self._state.eof and self._unread:
                self._state = zlib.decompressobj(_GZIP_OR_ZLIB)
            # zlib copies whatever input it leaves over, and a body can contain any number of gzip members.
            window = self._unread[:_WINDOW]
            try:
                data = self._state.decompress(window, CHUNK)
            except zlib.error:
                raise Refused(Code.MALFORMED, "the body is not compressed as it says") from None
            left = self._state.unused_data if self._state.eof else self._state.unconsumed_tail
            del self._unread[: len(window) - len(left)]
            self._given += len(data)
            if self._given > max(FREE_BYTES, MAX_RATIO * self._taken):
                raise Refused(Code.TOO_LARGE, f"the body grows more than {MAX_RATIO} times when it is decompressed")
            if data or not self._unread:
                return data


def decoded(data: bytes, coding: str, limit: int) -> bytes:
    if coding not in ("", "identity", *KNOWN):
        raise Refused(Code.UNSUPPORTED, f"a body in {coding[:40]!r} cannot be read; use gzip, or none")
    return inflated(data, limit) if coding in KNOWN else data


def inflated(data: bytes, limit: int) -> bytes:
    inflater, whole = Inflater(), io.BytesIO()
    inflater.feed(data)
    while piece := inflater.some():
        whole.write(piece)
        if whole.tell() > limit:
            raise Refused(Code.TOO_LARGE, f"decompressed, the body is larger than the limit of {limit} bytes")
    if not inflater.complete:
        raise Refused(Code.MALFORMED, "the compressed body is cut off")
    return whole.getvalue()
