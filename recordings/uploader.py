import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from recordings.bucket import THREADS
from recordings.remote import FULL_PIECE, LARGEST_PIECE, piece_key, pieces
from recordings.spool import Spool
from recordings.storage import Unavailable, UploadBacklog

# Some stores take only one write a second to a key.
PAUSE_SECONDS = 1.0
# With more files growing than this, each waits longer for its turn.
FILES_A_SECOND = 100
# A short recording is usually delivered whole within this time, and then needs no piece.
HEAD_START_SECONDS = 1.5
_PIECES_A_TURN = 16
# A sink locks its file just after making it, so for a moment an empty file may look finished.
_EMPTY_SECONDS = 5


@dataclass
class _File:
    name: str
    seen: float
    size: int = 0
    finished: bool = False
    # The start and end of the piece that is being filled. The start is None until the bucket has been asked.
    offset: int | None = None
    sent: int = 0
    # The end of a piece that was sent with no answer. It goes again unchanged, since a reader may have had it.
    unanswered: int | None = None
    behind_since: float | None = None
    last_turn: float = -PAUSE_SECONDS
    job: Future[None] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Uploader:
    """The upload of one spool's pieces. One thread calls `step`; another may call `finished` and `release`."""

    def __init__(self, spool: Spool) -> None:
        # Why the last piece did not reach the bucket.
        self.failure: str | None = None
        self._spool = spool
        self._files: dict[str, _File] = {}
        self._threads = ThreadPoolExecutor(THREADS, "upload")
        self._stepped = time.monotonic() - 1

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def finished(self) -> list[str]:
        """The files that nobody writes to any more, as of the last step."""
        return [file.name for file in self._files.values() if file.finished]

    def release(self, name: str) -> None:
        # The file's lock keeps a piece from arriving after the others have been deleted.
        with file.lock if (file := self._files.get(name)) else threading.Lock():
            self._spool.release(name)

    def step(self, skip: Collection[str] = (), *, hurry: bool = False) -> UploadBacklog:
        """Starts the uploads that are due, without waiting for them. Those in `skip` are about to go whole."""
        now = time.monotonic()
        self._scan(now)
        behind = [file for file in self._files.values() if file.behind_since is not None]
        due = [file for file in behind if file.name not in skip and self._is_due(file, now, hurry)]
        busy = sum(not file.job.done() for file in behind if file.job)
        room = min(int(FILES_A_SECOND * min(now - self._stepped, 1)), FILES_A_SECOND - busy)
        # Live sessions go first, since someone may be watching. Among them, the longest wait goes first.
        due.sort(key=lambda file: file.last_turn + 30 * file.finished)
        for file in due if hurry else due[: max(room, 0)]:
            file.last_turn, file.job = now, self._threads.submit(self._send, file)
        self._stepped = now
        if not behind:
            self.failure = None
        size = sum(max(file.size - file.sent, 0) for file in behind)
        oldest = min((file.behind_since or now for file in behind), default=now)
        return UploadBacklog(len(behind), size, now - oldest, self.failure is not None)

    def _scan(self, now: float) -> None:
        files = {}
        for name, size in self._spool.files():
            file = files[name] = self._files.get(name) or _File(name, now, last_turn=now - PAUSE_SECONDS)
            if not file.finished and (size or now - file.seen > _EMPTY_SECONDS):
                file.finished = not self._spool.is_growing(name)
            file.size = size
            if size <= file.sent or name in self._spool.delivered:
                file.behind_since = None
            elif file.behind_since is None:
                file.behind_since = now
        self._files = files

    def _is_due(self, file: _File, now: float, hurry: bool) -> bool:
        if file.job and not file.job.done():
            return False
        early = file.finished and file.offset is None and now - file.seen < HEAD_START_SECONDS
        return now - file.last_turn >= PAUSE_SECONDS and (hurry or not early)

    def _send(self, file: _File) -> None:
        began, size = time.monotonic(), file.size
        try:
            with file.lock:
                for _ in range(_PIECES_A_TURN):
                    if file.name in self._spool.delivered or not self._send_piece(file, size):
                        file.behind_since = began if file.behind_since and file.sent < file.size else None
                        break
            self.failure = None
        except FileNotFoundError:
            return
        except (Unavailable, OSError) as error:
            self.failure = str(error)

    def _send_piece(self, file: _File, size: int) -> bool:
        if file.offset is None:
            # An earlier keeper may have sent some pieces already.
            offset, sizes = 0, pieces(self._spool.bucket, file.name)
            while sizes.get(offset, 0) >= FULL_PIECE:
                offset += sizes[offset]
            file.offset, file.sent = offset, offset + sizes.get(offset, 0)
        if file.sent >= size:
            return False
        end = file.unanswered = file.unanswered or min(size, file.offset + LARGEST_PIECE)
        data = self._spool.stored(file.name, file.offset, end)
        self._spool.bucket.put(piece_key(file.name, file.offset), [data])
        file.sent, file.unanswered = end, None
        if len(data) >= FULL_PIECE:
            file.offset += len(data)
        return True
