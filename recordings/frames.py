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
    """The file is not as it was written, or the key is not the one that it was written with."""


def _key_id(key: bytes) -> bytes:
    return hmac.digest(key, b"bastion recording key id", "sha256")[:_KEY_ID]


def _cipher(key: bytes, header: bytes, name: str) -> AESGCM:
    return AESGCM(HKDF(SHA256(), KEY_BYTES, salt=header, info=b"bastion recording " + name.encode()).derive(key))


class FrameEncoder:
    """Of one file. It keeps no compressor between frames, since that would cost every idle terminal 256 KB."""

    def __init__(self, key: bytes, name: str) -> None:
        self._header = MAGIC + bytes([VERSION]) + _key_id(key) + os.urandom(_SALT)
        self._cipher = _cipher(key, self._header, name)
        self._count = 0

    def frame(self, plain: bytes, *, compress: bool = False) -> bytes:
        """Of 1 to MAX_PLAIN bytes. The first comes with the header, so a file without content has no bytes at all."""
        kind, body = _STORED, plain
        if compress and len(packed := zlib.compress(plain, wbits=-15)) < len(plain):
            kind, body = _DEFLATED, packed
        prefix, number = (kind << 24 | len(body)).to_bytes(_PREFIX), self._count
        self._count += 1
        frame = prefix + self._cipher.encrypt(number.to_bytes(12), body, prefix)
        return frame if number else self._header + frame


class FrameDecoder(io.RawIOBase):
    """Owns the file. A frame that is not whole yet reads as the end, and is taken up again by the next read."""

    def __init__(self, file: BinaryIO, key: bytes, name: str) -> None:
        self.is_plain = False
        # The offset in the file at which the last good frame ends.
        self.good = 0
        self._file = file
        self._key = key
        self._name = name
        self._cipher: AESGCM | None = None
        self._count = 0
        self._held = b""
        self._ready = memoryview(b"")

    @property
    def torn(self) -> bool:
        """At the end: whether there are bytes that make no whole frame."""
        return bool(self._held)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        ready, room = self._ready or memoryview(self.piece()), memoryview(buffer)
        size = min(len(ready), len(room))
        room[:size], self._ready = ready[:size], ready[size:]
        return size

    def close(self) -> None:
        self._file.close()
        super().close()

    def piece(self) -> bytes:
        """The next plain bytes, at most MAX_PLAIN of them, or none at the end."""
        if not self._cipher and not self.is_plain:
            self._begin()
        if self.is_plain:
            held, self._held = self._held, b""
            return held or self._file.read(MAX_PLAIN)
        start = 0 if self._count else _HEADER
        if not self._cipher or not self._hold(start + _PREFIX):
            return b""
        prefix = self._held[start : start + _PREFIX]
        kind, size = prefix[0], int.from_bytes(prefix[1:])
        if kind not in (_STORED, _DEFLATED) or not 0 < size <= MAX_PLAIN:
            raise self._damaged()
        if not self._hold(start + _PREFIX + size + _TAG):
            return b""
        try:
            plain = self._cipher.decrypt(self._count.to_bytes(12), self._held[start + _PREFIX :], prefix)
            if kind == _DEFLATED:
                inflater = zlib.decompressobj(-15)
                plain = inflater.decompress(plain, MAX_PLAIN)
                if not plain or not inflater.eof:
                    raise self._damaged()
        except (InvalidTag, zlib.error):
            raise self._damaged() from None
        self.good, self._count, self._held = self.good + len(self._held), self._count + 1, b""
        return plain

    def whole(self) -> Iterator[bytes]:
        """The rest of the plain bytes of a finished file."""
        yield from iter(self.piece, b"")
        self.check_end()

    def check_end(self) -> None:
        if self.torn:
            raise Damaged(f"{self._name} was cut or added to: what follows byte {self.good} is not a whole frame")

    def ends_in_zeros(self) -> bool:
        """After Damaged: whether the bad frame runs into zeros to the end, as a power cut may leave a file."""
        if not self._held.endswith(bytes(_PREFIX)):
            return False
        return not any(block.strip(b"\0") for block in iter(lambda: self._file.read(MAX_PLAIN), b""))

    def _begin(self) -> None:
        whole = self._hold(_HEADER)
        if not MAGIC.startswith(self._held[: len(MAGIC)]):
            self.is_plain = True
        elif whole:
            if (version := self._held[len(MAGIC)]) != VERSION:
                raise Damaged(f"{self._name} is in format {version}, and this version reads format {VERSION}")
            if not self._held.startswith(_key_id(self._key), len(MAGIC) + 1):
                raise Damaged(f"{self._name} was changed, or encrypted with another key than keys/recordings")
            self._cipher = _cipher(self._key, self._held, self._name)

    def _hold(self, size: int) -> bool:
        if len(self._held) < size:
            self._held += self._file.read(size - len(self._held))
        return len(self._held) >= size

    def _damaged(self) -> Damaged:
        return Damaged(f"{self._name} was changed: the frame at byte {self.good} is not as it was written")
