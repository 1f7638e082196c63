"""The bytes of a stored file: a header, then frames that are each encrypted alone.

docs/internals/recording-format.md defines the format.

No frame is empty and none marks the end. So whatever is cut from a file takes plain bytes with it, which changes the
digest in the log, and a file that a crash has cut between two frames is as good as one that was closed.
"""

import hmac
import io
import os
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

KEY_BYTES = 32
MAX_PLAIN = 256 * 1024
# No UTF-8 text starts with this byte, so a plain file is never taken for an encrypted one.
MAGIC = b"\x89BSTREC"
VERSION = 1

_KEY_ID, _SALT, _PREFIX, _TAG = 8, 32, 4, 16
_HEADER = len(MAGIC) + 1 + _KEY_ID + _SALT
_STORED, _DEFLATED = 0, 1


class Damaged(ValueError):
    """An error for a file that is not as it was written, or that was written with another key."""


def _key_id(key: bytes) -> bytes:
    return hmac.digest(key, b"bastion recording key id", "sha256")[:_KEY_ID]


def _cipher(key: bytes, header: bytes, name: str) -> AESGCM:
    return AESGCM(HKDF(SHA256(), KEY_BYTES, salt=header, info=b"bastion recording " + name.encode()).derive(key))


class FrameEncoder:
    """The encrypter of one file. It keeps no compressor between frames, which would cost each terminal 256 KB."""

    def __init__(self, key: bytes, name: str) -> None:
        self._header = MAGIC + bytes([VERSION]) + _key_id(key) + os.urandom(_SALT)
        self._cipher = _cipher(key, self._header, name)
        self._count = 0

    def frame(self, plain: bytes, *, compress: bool = False) -> bytes:
        """Encrypts 1 to MAX_PLAIN bytes. The header comes with the first frame, so an empty file has no bytes."""
        kind, body = _STORED, plain
        if compress and len(packed := zlib.compress(plain, wbits=-15)) < len(plain):
            kind, body = _DEFLATED, packed
        prefix, number = (kind << 24 | len(body)).to_bytes(_PREFIX), self._count
        self._count += 1
        frame = prefix + self._cipher.encrypt(number.to_bytes(12), body, prefix)
        return frame if number else self._header + frame


class ChunkStream(io.RawIOBase):
    """A readable stream whose subclass supplies the bytes in chunks of any size."""

    _unread = memoryview(b"")

    def read_chunk(self) -> bytes:
        """Returns the next bytes, or none if there are no more for now."""
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        chunk, room = self._unread or memoryview(self.read_chunk()), memoryview(buffer)
        size = min(len(chunk), len(room))
        room[:size], self._unread = chunk[:size], chunk[size:]
        return size


class FrameDecoder(ChunkStream):
    """The decrypter of one file, which it owns. A partial frame reads as the end, and a later read resumes it."""

    def __init__(self, file: BinaryIO, key: bytes, name: str) -> None:
        self.is_plain = False
        # The offset in the file at which the last good frame ends.
        self.valid_size = 0
        self._file = file
        self._key = key
        self._name = name
        self._cipher: AESGCM | None = None
        self._count = 0
        self._buffer = b""

    @property
    def torn(self) -> bool:
        """Whether the file, once read to its end, has bytes left over that make no whole frame."""
        return bool(self._buffer)

    def close(self) -> None:
        self._file.close()
        super().close()

    def read_chunk(self) -> bytes:
        if not self._cipher and not self.is_plain:
            self._begin()
        if self.is_plain:
            buffered, self._buffer = self._buffer, b""
            return buffered or self._file.read(MAX_PLAIN)
        start = 0 if self._count else _HEADER
        if not self._cipher or not self._fill(start + _PREFIX):
            return b""
        prefix = self._buffer[start : start + _PREFIX]
        kind, size = prefix[0], int.from_bytes(prefix[1:])
        if kind not in (_STORED, _DEFLATED) or not 0 < size <= MAX_PLAIN:
            raise self._damaged()
        if not self._fill(start + _PREFIX + size + _TAG):
            return b""
        try:
            plain = self._cipher.decrypt(self._count.to_bytes(12), self._buffer[start + _PREFIX :], prefix)
            if kind == _DEFLATED:
                inflater = zlib.decompressobj(-15)
                plain = inflater.decompress(plain, MAX_PLAIN)
                if not plain or not inflater.eof:
                    raise self._damaged()
        except (InvalidTag, zlib.error):
            raise self._damaged() from None
        self.valid_size, self._count, self._buffer = self.valid_size + len(self._buffer), self._count + 1, b""
        return plain

    def read_to_end(self) -> Iterator[bytes]:
        """Yields the rest of a finished file. Raises Damaged if the file ends inside a frame."""
        yield from iter(self.read_chunk, b"")
        self.check_end()

    def check_end(self) -> None:
        if self.torn:
            raise Damaged(f"{self._name} was cut or added to: what follows byte {self.valid_size} is not a whole frame")

    def salvage(self) -> Iterator[bytes]:
        """Yields the plain bytes up to any damage. Afterwards, `torn` is true only for what a crash may have left."""
        try:
            yield from iter(self.read_chunk, b"")
        except Damaged:
            # A power cut may leave zeros from inside a frame to the end of the file. Any other damage is evidence.
            rest = iter(lambda: self._file.read(MAX_PLAIN), b"")
            if not self._buffer.endswith(bytes(_PREFIX)) or any(block.strip(b"\0") for block in rest):
                self._buffer = b""

    def _begin(self) -> None:
        has_header = self._fill(_HEADER)
        if not MAGIC.startswith(self._buffer[: len(MAGIC)]):
            self.is_plain = True
        elif has_header:
            if (version := self._buffer[len(MAGIC)]) != VERSION:
                raise Damaged(f"{self._name} is in format {version}, and this version reads format {VERSION}")
            if not self._buffer.startswith(_key_id(self._key), len(MAGIC) + 1):
                raise Damaged(f"{self._name} was changed, or encrypted with another key than keys/recordings")
            self._cipher = _cipher(self._key, self._buffer, self._name)

    def _fill(self, size: int) -> bool:
        if len(self._buffer) < size:
            self._buffer += self._file.read(size - len(self._buffer))
        return len(self._buffer) >= size

    def _damaged(self) -> Damaged:
        return Damaged(f"{self._name} was changed: the frame at byte {self.valid_size} is not as it was written")
