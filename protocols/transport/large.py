"""Values of many megabytes, handled in slices.

Even one copy of such a value keeps the interpreter's lock for too long, so a thread alone does not spare the loop.
Each function here gives C a slice at a time, and lets another thread run between them.
"""

import asyncio
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator

from protocols.contract import Stream
from protocols.transport.pacing import stop_if_cancelled

# A value of more bytes than this is copied in slices of this size.
LARGE = 256 << 10
# A pattern is given this much at a time.
SLICE = 16 << 10


def slices(data: bytes, size: int = SLICE, start: int = 0, end: int | None = None, overlap: int = 0) -> Iterator[bytes]:
    """Each slice goes on for `overlap` bytes into the next."""
    end = len(data) if end is None else min(end, len(data))
    for at in range(start, end, size):
        stop_if_cancelled()
        yield data[at : min(at + size + overlap, end)]


def gathered(pieces: Iterable[bytes | bytearray]) -> bytes:
    """Joins pieces as they are made, so that they are never all in memory beside the whole."""
    whole = io.BytesIO()
    for piece in pieces:
        whole.write(piece)
    return whole.getvalue()


def copied(buffer: bytearray) -> bytes:
    whole = _with_room(len(buffer))
    whole.writelines(buffer[at : at + LARGE] for at in range(0, len(buffer), LARGE))
    return whole.getvalue()


def part(data: bytes, start: int, end: int) -> bytes:
    """The same as `data[start:end]`, for indices that are not negative."""
    if (size := min(end, len(data)) - start) <= LARGE:
        return data[start:end]
    whole = _with_room(size)
    whole.writelines(slices(data, LARGE, start, end))
    return whole.getvalue()


def _with_room(size: int) -> io.BytesIO:
    """A buffer that is not copied as it fills. Its pages are touched only as they are written."""
    return io.BytesIO(bytes(size))


def contains(pattern: re.Pattern[bytes], data: bytes, start: int = 0, end: int | None = None) -> bool:
    """For a pattern that matches at most 16 bytes, and looks at none around them."""
    if len(data) <= SLICE:
        return pattern.search(data, start, SLICE if end is None else end) is not None
    return any(map(pattern.search, slices(data, SLICE, start, end, overlap=16)))


def has(word: bytes, data: bytes) -> bool:
    """The same as `word in data`."""
    if len(data) <= LARGE:
        return word in data
    return any(data.find(word, at, at + LARGE + len(word)) >= 0 for at in range(0, len(data), LARGE))


def runs(repeated: re.Pattern[bytes], data: bytes, start: int = 0) -> Iterator[tuple[int, int]]:
    """Where a pattern such as `(?:a|bc)*+` matches, in stretches. Each repetition looks at four bytes at most."""
    while found := repeated.match(data, start, limit := start + SLICE):
        stop_if_cancelled()
        yield found.span()
        if (start := found.end()) <= limit - 4 or limit >= len(data):
            return


class PartialMessage:
    """The start of a message whose size is known. It becomes the whole message without a copy."""

    def __init__(self, size: int) -> None:
        self.size = self.missing = size
        self._data = io.BytesIO()

    def add(self, data: bytes) -> bytes:
        """Takes what belongs to the message, and returns the rest."""
        if (had := self.size - self.missing) <= LARGE < had + len(data):
            # Only a peer that has sent this much gets room for the rest.
            start, self._data = self._data.getvalue(), _with_room(self.size)
            self._data.write(start)
        taken = self._data.write(data[: self.missing])
        self.missing -= taken
        return data[taken:]

    def whole(self) -> bytes:
        return self._data.getvalue()


class SlicedWriter:
    """A writer that sends much data a slice at a time. What another task writes meanwhile goes out after all of it."""

    def __init__(self) -> None:
        self._queue: deque[memoryview] = deque()

    async def write(self, stream: Stream, parts: list[bytes]) -> None:
        queue = self._queue
        if not queue and sum(map(len, parts)) <= LARGE:
            if data := b"".join(parts):
                await stream.write(data)
            return
        queue.extend(map(memoryview, parts))
        while queue:
            await stream.write(self._next_slice())
            await asyncio.sleep(0)

    def _next_slice(self) -> bytes:
        queue, taken, room = self._queue, [], LARGE
        while queue and room:
            if len(view := queue.popleft()) > room:
                queue.appendleft(view[room:])
            taken.append(view[:room])
            room -= len(taken[-1])
        return b"".join(taken)
