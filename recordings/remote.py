"""Reads a recording out of a bucket, where it is one object once finished, and a chain of pieces until then.

A piece contains the bytes of the writer's file from the offset in its name. The last is written again as it grows,
until it is full. A full one never changes, and the next starts where it ends, so following them needs no listing.
"""

import errno
import io

from recordings.bucket import Bucket, ObjectRange
from recordings.frames import ChunkStream, FrameDecoder
from recordings.storage import Digest

FULL_PIECE = 32 << 10
LARGEST_PIECE = 4 << 20
# An object is read in ranges of this size, since a replay may pause for longer than a store keeps a connection.
_SLICE = 2 << 20


def piece_key(name: str, offset: int) -> str:
    return f"{name}~{offset:015}"


def pieces(bucket: Bucket, name: str) -> dict[int, int]:
    """Returns the size of each of a recording's pieces, by its offset."""
    ends = {key.removeprefix(f"{name}~"): size for key, size in bucket.sizes(f"{name}~").items()}
    return {int(end): size for end, size in ends.items() if end.isdecimal()}


class PieceReader(ChunkStream):
    """A stream of the encrypted bytes in the pieces of an unfinished recording."""

    def __init__(self, bucket: Bucket, name: str) -> None:
        self.found = False
        self._bucket = bucket
        self._name = name
        self._offset = self._taken = 0

    def read_chunk(self) -> bytes:
        # The read is limited to the largest piece, whatever someone may have put under that key.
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


class _ObjectReader(ChunkStream):
    def __init__(self, bucket: Bucket, name: str, first: ObjectRange) -> None:
        self._bucket = bucket
        self._name = name
        self._first = first
        self._offset = 0

    def read_chunk(self) -> bytes:
        if self._offset >= self._first.size:
            return b""
        part = self._bucket.get(self._name, self._offset, _SLICE) if self._offset else self._first
        if part is None or part.tag != self._first.tag:
            raise _Replaced
        self._offset += len(part.data)
        return part.data


class RemoteRecording(ChunkStream):
    """A stream of a recording's plain bytes. It switches from the pieces to the finished object once that exists."""

    def __init__(self, bucket: Bucket, key: bytes, name: str) -> None:
        self.finished = False
        self._bucket = bucket
        self._key = key
        self._name = name
        self._returned = self._skip = 0
        if not self._open_object():
            chain = PieceReader(bucket, name)
            stored = io.BufferedReader(chain)
            stored.peek()
            self._decoder = FrameDecoder(stored, key, name)
            # The pieces are deleted only once the object exists, which may have happened just now.
            if not chain.found and not self._open_object():
                raise self._absent()

    def read_chunk(self) -> bytes:
        while True:
            try:
                plain = self._decoder.read_chunk()
            except _Replaced:
                if not self._open_object():
                    raise self._absent() from None
                continue
            if not plain and (self.finished or not self._open_object()):
                return b""
            plain, self._skip = plain[self._skip :], max(self._skip - len(plain), 0)
            if plain:
                self._returned += len(plain)
                return plain

    def digest(self) -> Digest:
        digest = Digest.of(iter(self.read_chunk, b""))
        self._decoder.check_end()
        return digest

    def _open_object(self) -> bool:
        if first := self._bucket.get(self._name, 0, _SLICE):
            stored = io.BufferedReader(_ObjectReader(self._bucket, self._name, first))
            self._decoder = FrameDecoder(stored, self._key, self._name)
            self.finished, self._skip = True, self._returned
        return first is not None

    def _absent(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, f"it is not in {self._bucket.url}", self._name)
