"""Reads a recording out of a bucket, where it is one object once finished, and a chain of pieces until then.

A piece holds the bytes of the writer's file from the offset in its name. The last is written again as it grows, until
it is full. A full one never changes, and the next starts where it ends, so following them needs no listing.
"""

import errno
import hashlib
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, BinaryIO

from recordings.bucket import Bucket, ObjectRange
from recordings.frames import FrameDecoder
from recordings.storage import Digest

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

FULL_PIECE = 32 << 10
LARGEST_PIECE = 4 << 20
# Each is a request of its own, since a replay may pause for longer than a store keeps a connection.
_SLICE = 2 << 20


def piece_key(name: str, offset: int) -> str:
    return f"{name}~{offset:015}"


def pieces(bucket: Bucket, name: str) -> dict[int, int]:
    """Each offset, with the size of the piece there."""
    ends = {key.removeprefix(f"{name}~"): size for key, size in bucket.sizes(f"{name}~").items()}
    return {int(end): size for end, size in ends.items() if end.isdecimal()}


def stream(more: Callable[[], bytes]) -> BinaryIO:
    return io.BufferedReader(_Stream(more))


class _Stream(io.RawIOBase):
    def __init__(self, more: Callable[[], bytes]) -> None:
        self._more = more
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        ready, room = self._ready or memoryview(self._more()), memoryview(buffer)
        size = min(len(ready), len(room))
        room[:size], self._ready = ready[:size], ready[size:]
        return size


class PieceReader:
    def __init__(self, bucket: Bucket, name: str) -> None:
        self.found = False
        self._bucket = bucket
        self._name = name
        self._offset = self._taken = 0

    def more(self) -> bytes:
        """The next stored bytes, or none for now."""
        # No more than a piece can be, whatever someone may have put there.
        piece = self._bucket.get(piece_key(self._name, self._offset), 0, LARGEST_PIECE)
        if piece is None:
            return b""
        self.found, new = True, piece.data[self._taken :]
        self._taken += len(new)
        if self._taken >= FULL_PIECE:
            self._offset, self._taken = self._offset + self._taken, 0
        return new


class _Replaced(Exception):
    """The object has gone, or was written again, with another salt, while it was being read."""


class _Object:
    def __init__(self, bucket: Bucket, name: str, first: ObjectRange) -> None:
        self._bucket = bucket
        self._name = name
        self._first = first
        self._offset = 0

    def more(self) -> bytes:
        if self._offset >= self._first.size:
            return b""
        part = self._bucket.get(self._name, self._offset, _SLICE) if self._offset else self._first
        if part is None or part.tag != self._first.tag:
            raise _Replaced
        self._offset += len(part.data)
        return part.data


class RemoteRecording:
    """The plain bytes. It goes over from the pieces to the finished object when there is one."""

    def __init__(self, bucket: Bucket, key: bytes, name: str) -> None:
        self.finished = False
        self._bucket = bucket
        self._key = key
        self._name = name
        self._given = self._skip = 0
        if not self._open_object():
            chain = PieceReader(bucket, name)
            first = [chain.more()]
            self._decoder = FrameDecoder(stream(lambda: first.pop() if first else chain.more()), key, name)
            # The pieces go only once the object is there, which may have been just now.
            if not chain.found and not self._open_object():
                raise self._absent()

    def more(self) -> bytes:
        while True:
            try:
                plain = self._decoder.piece()
            except _Replaced:
                if not self._open_object():
                    raise self._absent() from None
                continue
            if not plain and (self.finished or not self._open_object()):
                return b""
            plain, self._skip = plain[self._skip :], max(self._skip - len(plain), 0)
            if plain:
                self._given += len(plain)
                return plain

    def digest(self) -> Digest:
        hashed = hashlib.sha256()
        for plain in iter(self.more, b""):
            hashed.update(plain)
        self._decoder.check_end()
        return Digest(self._given, hashed.hexdigest())

    def _open_object(self) -> bool:
        if first := self._bucket.get(self._name, 0, _SLICE):
            self._decoder = FrameDecoder(stream(_Object(self._bucket, self._name, first).more), self._key, self._name)
            self.finished, self._skip = True, self._given
        return first is not None

    def _absent(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, f"it is not in {self._bucket.url}", self._name)
