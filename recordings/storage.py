"""Recordings as files in a folder that only its owner can read."""

import hashlib
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO


@dataclass(frozen=True)
class Digest:
    size: int
    sha256: str


class Sink:
    """A file being appended to. It keeps no buffer, so what `write` took survives `kill -9`."""

    def __init__(self, descriptor: int, folders: list[Path]) -> None:
        self._descriptor: int | None = descriptor
        self._folders = folders
        self._size = 0
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> Digest:
        """Of exactly the bytes that reached the file, also after a failed write or close."""
        return Digest(self._size, self._hash.hexdigest())

    def write(self, data: bytes) -> None:
        if self._descriptor is None:
            raise OSError("the recording is closed")
        rest = memoryview(data)
        while rest:
            written = os.write(self._descriptor, rest)
            self._hash.update(rest[:written])
            self._size += written
            rest = rest[written:]

    def close(self) -> Digest:
        """Blocks until the file is on disk. Closing again only returns the digest."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
            _sync(self._folders)
        return self.digest


class Folder:
    """Files by relative name, such as `2026-12-25/abcdef.1.cast`. A name that leaves it is a ValueError."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def create(self, name: str) -> Sink:
        """Raises FileExistsError rather than touch an existing recording."""
        path = self._path(name)
        folders = self._make_folders(path)
        return Sink(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), folders)

    def open(self, name: str) -> BinaryIO:
        return self._path(name).open("rb")

    def put(self, name: str, data: bytes) -> None:
        """After a crash the name holds the old content or the new, never a part."""
        path = self._path(name)
        folders = self._make_folders(path)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".part")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise
        _sync(folders)

    def exists(self, name: str) -> bool:
        return self._path(name).is_file()

    def digest(self, name: str) -> Digest:
        size, hashed = 0, hashlib.sha256()
        with self.open(name) as file:
            while block := file.read(1 << 20):
                size += len(block)
                hashed.update(block)
        return Digest(size, hashed.hexdigest())

    def _path(self, name: str) -> Path:
        path = self._root / name
        if {"", ".", ".."} & set(name.split("/")) or not path.resolve().is_relative_to(self._root):
            raise ValueError(f"{name!r} is not a name inside the recordings folder")
        return path

    def _make_folders(self, path: Path) -> list[Path]:
        """Returns the folders from the file's up to the root: it is durable once they all are."""
        folders = [folder for folder in path.parents if folder.is_relative_to(self._root)]
        for folder in reversed(folders):
            # One by one, because mkdir gives its mode to the last folder only.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folders


def _sync(folders: list[Path]) -> None:
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
