"""Decides when a server's process makes a full collection of garbage, and gives memory back.

A full collection stops everything, for longer the more sessions are open. Python would make one whenever enough objects
had grown old, as the timers of idle sessions keep doing. But old objects become garbage when sessions come and go, so
here it is triggered by a change in the number of allocations that new sessions do not explain. A few objects can own
large buffers, so one is also made when the process falls idle, if that would be quick. Python sees to young objects.
"""

import ctypes
import gc
import sys
import time
from collections.abc import Callable

# This many allocations are about 2 MB.
_LEAST_CHANGE = 20_000
# A session takes no more allocations than this.
_A_SESSION = 3000
_NEVER = 2**31 - 1
# A process that uses more than this share of a core is busy.
_BUSY = 0.05
# A collection over this many allocations takes a few hundredths of a second.
_QUICK = 300_000
_SAMPLE_SECONDS = 1
_MOST_WAITS = 30
# So many new allocations in a busy process are most likely one large document's, and are given a few polls to go.
_SURGE, _WAITS_FOR_A_SURGE = 100_000, 4


class GarbageCollector:
    """The scheduler of a process's full collections."""

    def __init__(self, should_wait: Callable[[], bool] = lambda: False, sessions: Callable[[], int] = int) -> None:
        """Make it once everything is imported. What exists by then is never collected.

        `should_wait` says that many objects are in use for a short while, which would make a collection slow and vain.
        `sessions` counts those that are open.
        """
        self._should_wait, self._waited = should_wait, 0
        self._count_sessions, self._sessions = sessions, 0
        gc.freeze()
        self._frozen = self._kept = sys.getallocatedblocks()
        self._sampled, self._spent, self._busy = time.monotonic(), time.process_time(), False
        # glibc keeps what is freed in the middle of its heaps until it is asked for it.
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda spare: 0)
        # With PYTHONMALLOC=malloc nothing is counted.
        gc.set_threshold(700, 10, _NEVER if self._frozen else 10)

    def poll(self) -> None:
        """Call every second or two."""
        self._allow_for_sessions(allocated := sys.getallocatedblocks())
        old = self._kept - self._frozen
        idle = self._fell_idle() and old < _QUICK
        if idle or abs(allocated - self._kept) > max(_LEAST_CHANGE, old // 3):
            self._waited += 1
            is_surge = self._busy and allocated - self._kept > _SURGE and self._waited <= _WAITS_FOR_A_SURGE
            if is_surge or (self._waited <= _MOST_WAITS and self._should_wait()):
                return
            self._waited = 0
            gc.collect()
            if idle:
                self._trim(ctypes.c_size_t(0))
            self._kept = sys.getallocatedblocks()
            # The collection's own time must not count as being busy.
            self._spent = time.process_time()
        else:
            self._waited = 0

    def _allow_for_sessions(self, allocated: int) -> None:
        """What new sessions have allocated is in use, so a burst of logins needs no collection. Their end may."""
        before, self._sessions = self._sessions, self._count_sessions()
        if (more := self._sessions - before) > 0:
            self._kept += min(max(allocated - self._kept, 0), more * _A_SESSION)
        elif more:
            self._kept -= min((self._kept - self._frozen) * -more // before, -more * _A_SESSION)

    def _fell_idle(self) -> bool:
        now, spent, was_busy = time.monotonic(), time.process_time(), self._busy
        if now - self._sampled >= _SAMPLE_SECONDS:
            self._busy = spent - self._spent > _BUSY * (now - self._sampled)
            self._sampled, self._spent = now, spent
        return was_busy and not self._busy
