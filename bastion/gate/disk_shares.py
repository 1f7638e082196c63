from collections import Counter

from bastion.base.clock import Clock

# Once the disk is short, a user may take this fraction of what is left.
_SHARE = 8
# A pool reconnects at once, and would fill the disk in many short sessions. So after this many endings it must wait.
_ENDINGS = 3
PAUSE_SECONDS = 60


class DiskShares:
    """What each user has stored through this relay since the disk became short. Reconnecting gives no new share."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._stored: Counter[str] = Counter()
        self._endings: Counter[str] = Counter()
        self._paused_until: dict[str, float] = {}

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

    def clear(self) -> None:
        for counts in (self._stored, self._endings, self._paused_until):
            counts.clear()
