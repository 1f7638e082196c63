"""A folder in front of a bucket. Writing stays local and never waits for the bucket; reading looks in both."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from recordings.bucket import THREADS, Bucket
from recordings.frames import MAX_PLAIN, Damaged
from recordings.remote import PieceReader, RemoteRecording, piece_key, pieces, stream
from recordings.storage import Digest, NotYetUploaded, RecordingFolder, UploadBacklog

ARRIVAL_SECONDS = 5.0
_LOOK_SECONDS = 0.2
_BACKLOG = ".backlog"


class Spool(RecordingFolder):
    """`awaited` gives the logged SHA-256 of a recording that has ended and that its node has yet to deliver."""

    def __init__(self, root: Path, key: bytes, bucket: Bucket, awaited: Callable[[str], str | None]) -> None:
        super().__init__(root, key)
        self.bucket = bucket
        # The local files that this process knows the bucket to have.
        self.delivered: set[str] = set()
        self._awaited = awaited
        self._impatient_until = 0.0

    def open(self, name: str) -> BinaryIO:
        with contextlib.suppress(FileNotFoundError):
            return super().open(name)
        self.wait_for_upload(name)
        return stream(self._remote(name).more)

    def digest(self, name: str) -> Digest:
        with contextlib.suppress(FileNotFoundError):
            return super().digest(name)
        self.wait_for_upload(name)
        return self._remote(name).digest()

    def exists(self, name: str) -> bool:
        if self.is_local(name):
            return True
        self.wait_for_upload(name)
        # The object again, since it may have just taken the place of the pieces.
        return any(self.bucket.get(key, 0, 1) for key in (name, piece_key(name, 0), name))

    def remove(self, name: str) -> bool:
        held = super().remove(name)
        keys = [key for key in self.bucket.sizes(name) if key.partition("~")[0] == name]
        for key in keys:
            self.bucket.delete(key)
        return held or bool(keys)

    def compact(self, name: str) -> None:
        """Done on the way to the bucket. The local file must stay as its pieces have it."""

    def is_own(self, name: str) -> bool:
        return self.is_local(name)

    def check_reachable(self) -> None:
        self.bucket.get("probe", 0, 1)

    def wait_for_upload(self, name: str) -> None:
        if self.is_local(name) or (sha256 := self._awaited(name)) is None:
            return
        # A node that is down keeps many recordings back, and a search must not wait for each.
        deadline = time.monotonic() + (ARRIVAL_SECONDS if time.monotonic() > self._impatient_until else 0)
        while True:
            with contextlib.suppress(FileNotFoundError, Damaged):
                remote = self._remote(name)
                if remote.finished or remote.digest().sha256 == sha256 or remote.finished:
                    return
            if time.monotonic() >= deadline:
                break
            time.sleep(_LOOK_SECONDS)
        self._impatient_until = time.monotonic() + ARRIVAL_SECONDS
        raise NotYetUploaded(
            f"the recording {name} has not reached {self.bucket.url} yet from the node that made it; try again"
        )

    def deliver(self, names: Iterable[str]) -> None:
        _each(lambda name: self._deliver(name, name), names)

    def rescue(self, names: Iterable[str]) -> None:
        """Delivers files of which the bucket may have a finished version. That stays, since the log has its hash."""

        def one(name: str) -> None:
            if not self.bucket.get(name, 0, 1):
                self._deliver(name, name)
                return
            with contextlib.suppress(Damaged):
                if self._remote(name).digest() == self.digest(name):
                    self.delivered.add(name)
                    return
            self._deliver(name, f"{name}~other")

        _each(one, names)

    def release(self, name: str) -> None:
        """Drops the pieces and the local copy of a file, if the bucket has it."""
        if name in self.delivered:
            for offset in pieces(self.bucket, name):
                self.bucket.delete(piece_key(name, offset))
            self._path(name).unlink(missing_ok=True)
            self.delivered.discard(name)

    def adopt(self, name: str) -> None:
        if self.is_local(name):
            return
        with contextlib.suppress(FileNotFoundError):
            if (remote := self._remote(name)).finished:
                self._store(name, self._compacted(name, iter(remote.more, b"")))
                return
        # Also with no pieces: an empty file is what is left of it, and lets its session be ended.
        self._store(name, iter(PieceReader(self.bucket, name).more, b""))

    def files(self) -> Iterator[tuple[str, int]]:
        """The name and size of each local recording and transcript. They are all in folders of days."""
        for day in os.scandir(self._root):
            for entry in os.scandir(day) if day.is_dir() else ():
                with contextlib.suppress(FileNotFoundError):
                    if not entry.name.startswith(".") and entry.is_file():
                        yield f"{day.name}/{entry.name}", entry.stat().st_size

    def stored(self, name: str, start: int, end: int) -> bytes:
        """Bytes of the local file as they lie there, encrypted."""
        with self._path(name).open("rb") as file:
            file.seek(start)
            return file.read(end - start)

    def backlog(self) -> UploadBacklog:
        try:
            files, size, since, away = json.loads((self._root / _BACKLOG).read_bytes())
        except (OSError, ValueError):
            return UploadBacklog()
        return UploadBacklog(files, size, max(time.time() - since, 0.0) if files else 0.0, away)

    def publish_backlog(self, backlog: UploadBacklog) -> None:
        """For the other processes of this node."""
        draft = self._root / f"{_BACKLOG}.part"
        with contextlib.suppress(OSError):
            draft.touch(0o600)
            draft.write_text(json.dumps([backlog.files, backlog.size, time.time() - backlog.seconds, backlog.away]))
            draft.replace(self._root / _BACKLOG)

    def _remote(self, name: str) -> RemoteRecording:
        return RemoteRecording(self.bucket, self._key, name)

    def _deliver(self, name: str, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            try:
                with self._decoder(name) as decoder:
                    self.bucket.put(key, self._compacted(name, decoder.whole()))
            except Damaged:
                # As it is, so that the damage stays to be found.
                with self._path(name).open("rb") as file:
                    self.bucket.put(key, iter(lambda: file.read(MAX_PLAIN), b""))
            self.delivered.add(name)


def _each(work: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(THREADS, "deliver") as threads:
        list(threads.map(work, names))
