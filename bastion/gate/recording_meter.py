"""The limits on what one session records: a size, and a share of a disk that is running short."""

import contextlib

from bastion.base.reserve import no_space
from bastion.gate.health import Health, LimitReached
from bastion.gate.lifetime import SessionLifetime
from bastion.gate.session_log import SessionLog
from bastion.gate.session_policy import SessionPolicy

# The limits are looked at each time that a session has recorded this many more bytes.
_STEP = 32 * 1024
# About what the events of one step take, in the journal and then in the database.
_EVENT_BYTES = 4096


class RecordingMeter:
    """The count of the bytes in all of one session's recordings. It ends the session that passes a limit."""

    def __init__(self, policy: SessionPolicy, log: SessionLog, lifetime: SessionLifetime, health: Health) -> None:
        self._policy = policy
        self._log = log
        self._lifetime = lifetime
        self._health = health
        self._size = self._checked = self._due = self._steps = 0
        self._reached: str | None = None

    def add(self, size: int) -> None:
        """Call it before the bytes are written. It raises OSError if they must not be."""
        self._size += size
        if self._size > self._due or self._health.disk_full:
            self._check()

    def check_events(self) -> None:
        """Call it every second or so. Actions fill the disk with their events too, even those that record nothing."""
        added = (self._log.steps - self._steps) * _EVENT_BYTES
        if added > _STEP and not self._reached:
            self._steps = self._log.steps
            with contextlib.suppress(LimitReached):
                self._take(added)

    def _take(self, size: int) -> None:
        health, user = self._health, self._policy.login.user
        room = health.reserve.measure(recount=False)
        if room.is_short and not health.disk_full and not health.shares.take(user, size, room.spare):
            self._end("the bastion's disk is nearly full, and this session was filling it", code="disk-filling")

    def _check(self) -> None:
        health, limit = self._health, self._policy.config.settings.server.limits.recording_per_session
        if self._reached:
            raise LimitReached(self._reached)
        if health.disk_full:
            raise no_space()
        if limit is not None and self._size > limit:
            reason = f"this session's recording has reached the limit of {_in_units(limit)}"
            self._end(f"{reason} (limits.recording_per_session)", code="recording-limit")
        if (added := self._size - self._checked) > _STEP:
            self._checked = self._size
            self._take(added)
        self._due = self._size + _STEP if limit is None else min(self._size + _STEP, limit)

    def _end(self, reason: str, *, code: str) -> None:
        self._reached, self._due = reason, 0
        self._health.limits_reached[code] += 1
        self._log.limit_reached(code, reason, self._size)
        self._lifetime.end(reason)
        raise LimitReached(reason)


def _in_units(size: int) -> str:
    units = (("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10), ("B", 1))
    return next(f"{size // unit}{name}" for name, unit in units if size % unit == 0)
