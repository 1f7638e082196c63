"""When a server's process looks through all its objects for garbage, and gives memory back.

That stops everything, for longer the more sessions are open. Python would do it whenever enough objects had grown old,
as the timers of idle sessions keep doing. But old objects turn into garbage when sessions come and go, which shows in
how much is allocated, so that decides here. A few objects can hold large buffers, so it is also done when a spell of
work is over, if it is quick. Young objects are left to Python.
"""

import ctypes
import gc
import sys
import time

# Allocations. So many are about 2 MB.
_LEAST_CHANGE = 20_000
_NEVER = 2**31 - 1
# Of a core.
_BUSY = 0.05
# A look at so many allocations takes a few hundredths of a second.
_QUICK = 300_000
_LOOK_SECONDS = 1


class GarbageCollector:
    def __init__(self) -> None:
        """Make it once everything is imported. What exists by then is never looked at again."""
        gc.freeze()
        self._frozen = self._kept = sys.getallocatedblocks()
        self._looked, self._spent, self._busy = time.monotonic(), time.process_time(), False
        # glibc keeps what is freed in the middle of its heaps until it is asked for it.
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda spare: 0)
        # With PYTHONMALLOC=malloc nothing is counted.
        gc.set_threshold(700, 10, _NEVER if self._frozen else 10)

    def poll(self) -> None:
        """Call every second or two."""
        held, old = sys.getallocatedblocks(), self._kept - self._frozen
        rests = self._came_to_rest() and old < _QUICK
        if rests or abs(held - self._kept) > max(_LEAST_CHANGE, old // 3):
            gc.collect()
            if rests:
                self._trim(ctypes.c_size_t(0))
            self._kept = sys.getallocatedblocks()
            # This is not work that needs clearing up after.
            self._spent = time.process_time()

    def _came_to_rest(self) -> bool:
        now, spent, was_busy = time.monotonic(), time.process_time(), self._busy
        if now - self._looked >= _LOOK_SECONDS:
            self._busy = spent - self._spent > _BUSY * (now - self._looked)
            self._looked, self._spent = now, spent
        return was_busy and not self._busy
