"""The one source of time, and how times and lengths of time are written."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from cachetools import FIFOCache

from protocols.settings.durations import UNITS, duration

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


@dataclass(frozen=True)
class Deadline:
    """A moment, by both the wall clock and the monotonic clock."""

    wall: float
    monotonic: float


class Clock:
    """The source of time, which tests can replace."""

    def now(self) -> float:
        return time.time()

    def now_micros(self) -> int:
        return int(self.now() * 1e6)

    def monotonic(self) -> float:
        return time.monotonic()

    def deadline(self, wall: float) -> Deadline:
        return Deadline(wall, self.monotonic() + wall - self.now())

    def left(self, deadline: Deadline) -> float:
        """The seconds left by whichever clock gives fewer, so that setting the time back extends nothing."""
        return min(deadline.wall - self.now(), deadline.monotonic - self.monotonic())


class DeadlineCache:
    """The monotonic deadline of each stored credential, fixed at first sight. The store has only wall-clock times."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._known: FIFOCache[object, Deadline] = FIFOCache(50_000)

    def of(self, credential: object, wall: float) -> Deadline:
        first = self._known.setdefault(credential, self._clock.deadline(wall))
        return Deadline(wall, first.monotonic)


def stamp(seconds: float, *, exact: bool = False) -> str:
    """RFC 3339, in UTC."""
    whole, part = divmod(round(seconds * 1e6), 10**6)
    return f"{_second(whole)}.{part:06d}Z" if exact else f"{_second(whole)}Z"


@lru_cache(4)
def _second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat()


def microseconds(text: str) -> int:
    """Parses an ISO 8601 date or time, which is in UTC unless it says otherwise."""
    moment = datetime.fromisoformat(text)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def moment(text: str, now: float, *, end: bool = False) -> int:
    """Microseconds, from a date, a time, or a length of time ago. A date that ends a period includes its day."""
    written = text.strip().upper()
    try:
        if re.fullmatch(r"[0-9.]+ *[DHMS].*", written):
            return max(int((now - duration(written)) * 1e6), 0)
        return microseconds(written) + (_days_in(written) * UNITS["d"] * 10**6 if end else 0)
    except (ValueError, OverflowError):
        example = "write it like 2026-03-01, 2026-03-01T14:00-03:00, or 2h for ago"
        raise ValueError(f"{text[:64]!r} is not a time; {example}") from None


def _days_in(written: str) -> int:
    """How many days an ISO 8601 text names: seven for a week, one for a date and none for a time."""
    try:
        date.fromisoformat(written)
    except ValueError:
        return 0
    return 7 if re.search(r"W[0-9]{2}$", written) else 1


def format_duration(seconds: float) -> str:
    """The two largest units of a length of time."""
    parts, rest = [], round(seconds)
    for unit, size in UNITS.items():
        count, rest = divmod(rest, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts[:2]) or "0s"
