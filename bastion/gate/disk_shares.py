from collections import Counter

from bastion.base.clock import Clock
from bastion.base.reserve import DiskRoom

# Once the disk is short, a user may take this fraction of what is left.
_SHARE = 8
# A pool reconnects at once, and would fill the disk in many short sessions. So after this many endings it must wait.
_ENDINGS = 3
PAUSE_SECONDS = 60
# Shares begin afresh if the disk has lost no room in this long, as when retention keeps it level.
_LEVEL_SECONDS = 600


class DiskShares:
    """What each user has stored through this relay since the disk became short. Reconnecting gives no new share."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._stored: Counter[str] = Counter()
        self._endings: Counter[str] = Counter()
        self._paused_until: dict[str, float] = {}
        # When the present period ends, and what the disk had to spare at its start.
        self._period: tuple[float, int] | None = None

    def take(self, user: str, size: int, spare: int) -> bool:
        """Returns whether the user is within their share. If not, the caller ends the session."""
        key = user.casefold()
        self._stored[key] += size
        if self._stored[key] <= spare // _SHARE:
            return True
        self._endings[key] += 1
        if self._endings[key] >= _ENDINGS:
            self._paused_until[key] = self._clock.monotonic() + PAUSE_SECONDS
        return False

    def is_paused(self, user: str) -> bool:
        until = self._paused_until.get(user.casefold())
        return until is not None and self._clock.monotonic() < until

    def follow(self, room: DiskRoom) -> None:
        """Call it with each measurement of the disk."""
        now = self._clock.monotonic()
        if not room.is_short:
            self._period = None
            self._clear()
        elif self._period is None or now >= self._period[0]:
            if self._period and room.spare >= self._period[1]:
                self._clear()
            self._period = now + _LEVEL_SECONDS, room.spare

    def _clear(self) -> None:
        for counts in (self._stored, self._endings, self._paused_until):
            counts.clear()
