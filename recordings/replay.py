"""Plays a recording on someone's terminal, at its own pace and through a `Sanitiser`.

Keys: space pauses and resumes, `+` and `-` double and halve the speed, `.` steps while paused, and `q`
or Ctrl-C ends. Resizes are not played: the window belongs to the viewer.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from recordings.cast import CastEvent
from recordings.sanitise import Sanitiser

MIN_SPEED = 1 / 16
MAX_SPEED = 64.0

_BATCH_EVENTS = 256
_BATCH_CHARACTERS = 64 * 1024
_WRITE_SIZE = 32 * 1024
_RESTORE_SECONDS = 1.0

# Switching these off moves the cursor, so it is done only for those that the recording left on.
_MOVING_MODES = ("1049", "1047", "47", "6")
_MODE_SWITCH = re.compile(r"\x1b\[\?([0-9;]+)([hl])")
# This resets the scroll region (around which the cursor is saved), colours, character sets, insertion, reverse
# video, wrapping, and the cursor's blink, visibility and shape.
RESTORE = b"\x1b7\x1b[r\x1b8\x1b[0m\x0f\x1b(B\x1b)B\x1b[4l\x1b[?5l\x1b[?7h\x1b[?12l\x1b[?25h\x1b[0 q"


async def play(
    batches: AsyncIterator[list["Frame"]],
    write: Callable[[bytes], Awaitable[None]],
    read_key: Callable[[], Awaitable[bytes]] | None,
    *,
    speed: float = 1.0,
    now: Callable[[], float] = time.monotonic,
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> None:
    """Plays what `frames` made, with its pauses divided by `speed`. `read_key` ends its keys with b""."""
    if not speed > 0:
        raise ValueError("the speed must be above zero")
    pace, terminal = _Pacer(speed, now, sleep), _Terminal(write)
    keys = asyncio.create_task(pace.follow(read_key))
    try:
        while not pace.ended and (batch := await anext(batches, None)) is not None:
            for frame in batch:
                if not await pace.wait(frame.delay):
                    break
                await terminal.show(frame)
    except BaseException:
        # The viewer may be gone or stalled, and the first error is the one to tell.
        with suppress(Exception):
            await asyncio.wait_for(terminal.restore(), _RESTORE_SECONDS)
        raise
    else:
        await terminal.restore()
    finally:
        keys.cancel()
        await asyncio.wait([keys])
        failure = None if keys.cancelled() else keys.exception()
    if failure:
        raise failure


@dataclass(frozen=True)
class Frame:
    """Output to show after a delay, and the terminal's modes that are on once it has been shown."""

    delay: float
    data: bytes
    modes: frozenset[str]


def frames(events: Iterable[CastEvent], idle: float = 2.0) -> Iterator[list[Frame]]:
    """Iterating blocks. The output that is safe to show, in bounded batches, with pauses cut to `idle` seconds."""
    if not idle >= 0:
        raise ValueError("the idle time must be zero or more")
    sanitiser, latest, modes = Sanitiser(), 0.0, frozenset[str]()
    batch: list[Frame] = []
    count = size = 0
    try:
        for event in events:
            if event.code == "o" and (text := sanitiser.feed(event.data)):
                for named, switch in _MODE_SWITCH.findall(text):
                    modes = modes.union(named.split(";")) if switch == "h" else modes.difference(named.split(";"))
                batch.append(Frame(min(max(event.time - latest, 0.0), idle), text.encode(), modes))
                latest = max(latest, event.time)
            count, size = count + 1, size + len(event.data)
            if count >= _BATCH_EVENTS or size >= _BATCH_CHARACTERS:
                yield batch
                batch, count, size = [], 0, 0
    except Exception:
        # What came before the damage is played first.
        yield batch
        raise
    yield batch


class _Terminal:
    def __init__(self, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._write = write
        self._modes: frozenset[str] = frozenset()

    async def show(self, frame: Frame) -> None:
        # If the frame is cut short, a mode may be as before it or as after it.
        self._modes |= frame.modes
        for start in range(0, len(frame.data), _WRITE_SIZE):
            await self._write(frame.data[start : start + _WRITE_SIZE])
            # Other sessions get their turn even if `write` never waits.
            await asyncio.sleep(0)
        self._modes = frame.modes

    async def restore(self) -> None:
        switches = "".join(f"\x1b[?{mode}l" for mode in _MOVING_MODES if mode in self._modes)
        await self._write(switches.encode() + RESTORE)


class _Pacer:
    """Decides when the next frame is due, from the clock and the viewer's keys."""

    def __init__(self, speed: float, now: Callable[[], float], sleep: Callable[[float], Awaitable[None]]) -> None:
        self.ended = False
        self._speed = speed
        self._now = now
        self._sleep = sleep
        self._paused = False
        self._steps = 0
        # Recorded seconds still to wait. Oversleeping leaves it negative, so that errors do not add up.
        self._owed = 0.0
        self._changed = asyncio.Event()

    async def follow(self, read_key: Callable[[], Awaitable[bytes]] | None) -> None:
        try:
            while read_key and (keys := await read_key()):
                for key in keys.decode("latin-1"):
                    self._press(key)
                self._changed.set()
                await asyncio.sleep(0)
        except Exception:
            self.ended = True
            raise
        finally:
            # With no more keys to come, a pause would last for ever.
            self._paused = False
            self._changed.set()

    async def wait(self, delay: float) -> bool:
        """False when the viewer has ended the replay."""
        self._owed += delay
        while not self.ended:
            self._changed.clear()
            if self._steps:
                self._steps -= 1
                self._owed = 0.0
                return True
            if self._paused:
                await self._changed.wait()
            elif self._owed / self._speed < 0.001:
                return True
            else:
                await self._sleep_until_changed()
        return False

    async def _sleep_until_changed(self) -> None:
        speed, start = self._speed, self._now()
        waits: list[asyncio.Future[object]] = [
            asyncio.ensure_future(self._sleep(self._owed / speed)),
            asyncio.ensure_future(self._changed.wait()),
        ]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
            await asyncio.wait(waits)
        self._owed -= (self._now() - start) * speed

    def _press(self, key: str) -> None:
        if key in "q\x03":
            self.ended = True
        elif key == " ":
            self._paused = not self._paused
        elif key == "." and self._paused:
            self._steps += 1
        elif key in "+=" and self._speed < MAX_SPEED:
            self._speed = min(self._speed * 2, MAX_SPEED)
        elif key == "-" and self._speed > MIN_SPEED:
            self._speed = max(self._speed / 2, MIN_SPEED)
