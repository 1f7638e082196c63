"""Recordings as encrypted files in a folder that only its owner can read. Callers see only the plain bytes."""

import fcntl
import hashlib
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from recordings.frames import KEY_BYTES, MAX_PLAIN, Damaged, FrameDecoder, FrameEncoder

__all__ = ["Damaged", "Digest", "NotYetUploaded", "RecordingFolder", "RecordingSink", "Unavailable", "UploadBacklog"]

# A file takes a block of the disk however small it is.
_BLOCK = 4096


class Unavailable(Exception):
    """It cannot be read now, which says nothing of whether it is there or intact. The text is for the user."""


class NotYetUploaded(Unavailable):
    """It has ended, but the node that made it has not sent all of it to the bucket."""


@dataclass(frozen=True)
class UploadBacklog:
    """The files with bytes that the bucket lacks, those bytes, and how long the oldest have waited."""

    files: int = 0
    size: int = 0
    seconds: float = 0.0
    away: bool = False


@dataclass(frozen=True)
class Digest:
    """Of the plain bytes, so that someone without the key can check an exported copy."""

    size: int
    sha256: str


class RecordingSink:
    """A file being appended to. It keeps no buffer, so what `write` took survives `kill -9`.

    It does not compress, which would slow the relay: `RecordingFolder.compact` does that later.
    """

    def __init__(self, descriptor: int, folders: list[Path], encoder: FrameEncoder) -> None:
        self._descriptor: int | None = descriptor
        self._folders = folders
        self._encoder = encoder
        self._failure: OSError | None = None
        self._size = self._stored = 0
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> Digest:
        """Of exactly the bytes that can be read back, also after a failed write or close."""
        return Digest(self._size, self._hash.hexdigest())

    def write(self, data: bytes) -> None:
        """Raises OSError, then and ever after, so that a recording never goes on past a gap."""
        if self._descriptor is None:
            raise OSError("the recording is closed")
        if self._failure:
            raise OSError(*self._failure.args)
        for start in range(0, len(data), MAX_PLAIN):
            plain = data[start : start + MAX_PLAIN]
            frame = self._encoder.frame(plain)
            try:
                _write_all(self._descriptor, frame)
            except OSError as error:
                self._failure = OSError(*error.args)
                raise
            self._hash.update(plain)
            self._size += len(plain)
            self._stored += len(frame)

    def close(self) -> Digest:
        """Blocks until the file is on disk. Closing again only returns the digest."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            try:
                if self._failure:
                    # In a closed file, part of a frame would count as bytes that someone had added.
                    os.ftruncate(descriptor, self._stored)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
            _sync(self._folders)
        return self.digest


class RecordingFolder:
    """Files by relative name, such as `2026-12-25/abcdef.1.cast`. A name that leaves it is a ValueError.

    A `Spool` is one with a bucket behind it. The methods from `is_own` on have work to do only there.
    """

    def __init__(self, root: Path, key: bytes) -> None:
        if len(key) != KEY_BYTES:
            raise ValueError(f"the key for recordings has {len(key)} bytes, not {KEY_BYTES}")
        self._root = root.resolve()
        self._key = key

    def create(self, name: str) -> RecordingSink:
        """Raises FileExistsError rather than touch an existing recording."""
        path = self._path(name)
        folders, encoder = self._make_folders(path), FrameEncoder(self._key, name)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # Held for as long as the sink is open, so that nothing rewrites the file under it.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        return RecordingSink(descriptor, folders, encoder)

    def open(self, name: str) -> BinaryIO:
        """Cannot seek. Reading may raise Damaged. At the end of a file that is growing, a later read gives more."""
        return io.BufferedReader(self._decoder(name))

    def put(self, name: str, data: bytes) -> None:
        """After a crash the name holds the old content or the new, never a part."""
        self._store(name, self._compacted(name, [data]))

    def compact(self, name: str) -> None:
        """Blocks. Rewrites a finished file in large, compressed frames, with the same digest.

        A file that is being written is left alone. So is a damaged one, which raises Damaged.
        """
        path = self._path(name)
        with _locked(path.parent), self._decoder(name) as decoder:
            if _being_written(path):
                return
            first = decoder.piece()
            if decoder.is_plain or path.stat().st_size > _BLOCK:
                self._replace(name, self._compacted(name, itertools.chain([first], decoder.whole())))

    def salvage(self, name: str) -> Digest:
        """Blocks. For a file whose writer died: drops a torn last frame, and gives the digest of what can be read.

        Other damage is left in place for `digest` to report, and is not raised here.
        """
        path, size, hashed = self._path(name), 0, hashlib.sha256()
        with _locked(path.parent), self._decoder(name) as decoder:
            finished = not _being_written(path)
            try:
                while piece := decoder.piece():
                    size += len(piece)
                    hashed.update(piece)
                torn = decoder.torn
            except Damaged:
                torn = decoder.ends_in_zeros()
            if torn and finished:
                with path.open("r+b") as file:
                    file.truncate(decoder.good)
                    os.fsync(file.fileno())
        return Digest(size, hashed.hexdigest())

    def remove(self, name: str) -> bool:
        """Blocks until it is gone for good. Returns whether it was there."""
        path = self._path(name)
        with suppress(FileNotFoundError), _locked(path.parent):
            _draft(path).unlink(missing_ok=True)
            path.unlink()
            _sync([path.parent])
            return True
        return False

    def exists(self, name: str) -> bool:
        return self.is_local(name)

    def is_local(self, name: str) -> bool:
        """Whether it is on this disk."""
        return self._path(name).is_file()

    def is_growing(self, name: str) -> bool:
        with suppress(FileNotFoundError):
            return _being_written(self._root / name)
        return False

    def digest(self, name: str) -> Digest:
        """Of a finished file. After any change to its bytes this differs, or raises Damaged."""
        size, hashed = 0, hashlib.sha256()
        with self._decoder(name) as decoder:
            for piece in decoder.whole():
                size += len(piece)
                hashed.update(piece)
        return Digest(size, hashed.hexdigest())

    def is_own(self, name: str) -> bool:
        """Whether it is for this node to transcribe and deliver."""
        return True

    def check_reachable(self) -> None:
        """Blocks. Raises Unavailable if the bucket does not answer."""

    def wait_for_upload(self, name: str) -> None:
        """Blocks until all of a recording that has ended can be read here, or raises Late."""

    def deliver(self, names: Iterable[str]) -> None:
        """Blocks until the bucket has each of these finished files that is on this disk, as one object."""

    def adopt(self, name: str) -> None:
        """Blocks. Brings to this disk what the bucket has of a recording whose node is gone for good."""

    def backlog(self) -> UploadBacklog:
        return UploadBacklog()

    def _decoder(self, name: str) -> FrameDecoder:
        return FrameDecoder(self._path(name).open("rb"), self._key, name)

    def _compacted(self, name: str, pieces: Iterable[bytes]) -> Iterator[bytes]:
        encoder = FrameEncoder(self._key, name)
        return (encoder.frame(block, compress=True) for block in _blocks(pieces))

    def _store(self, name: str, stored: Iterable[bytes]) -> None:
        path = self._path(name)
        self._make_folders(path)
        with _locked(path.parent):
            self._replace(name, stored)

    def _replace(self, name: str, stored: Iterable[bytes]) -> None:
        """The caller holds the folder's lock, so the draft is its own, and a file that is removed stays removed."""
        path = self._path(name)
        draft = _draft(path)
        draft.unlink(missing_ok=True)
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            for block in stored:
                _write_all(descriptor, block)
            os.fsync(descriptor)
            os.replace(draft, path)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise
        finally:
            os.close(descriptor)
        _sync(self._folders(path))

    def _path(self, name: str) -> Path:
        path = self._root / name
        if {"", ".", ".."} & set(name.split("/")) or not path.resolve().is_relative_to(self._root):
            raise ValueError(f"{name!r} is not a name inside the recordings folder")
        return path

    def _folders(self, path: Path) -> list[Path]:
        """From the file's up to the root: it is durable once they all are."""
        return [folder for folder in path.parents if folder.is_relative_to(self._root)]

    def _make_folders(self, path: Path) -> list[Path]:
        folders = self._folders(path)
        for folder in reversed(folders):
            # One by one, because mkdir gives its mode to the last folder only.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folders


def _blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) >= MAX_PLAIN:
            yield bytes(held[:MAX_PLAIN])
            del held[:MAX_PLAIN]
    if held:
        yield bytes(held)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _draft(path: Path) -> Path:
    """Always the same, so that what a crash leaves there goes with the next rewrite or with the file."""
    return path.with_name(f".{path.name}.part")


def _being_written(path: Path) -> bool:
    try:
        with _locked(path, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True


@contextmanager
def _locked(path: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def _sync(folders: list[Path]) -> None:
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
