import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator

from bastion.store.errors import StoreError

# A probe that has waited this long counts as failed until it ends.
SLOW_SECONDS = 5
log = logging.getLogger(__name__)


class WriteStatus:
    """Whether the database takes writes, as a relay's regular probes find it.

    One probe that fails says little, since a connection may have been dropped. Nor does one that waits while other
    writers commit, which `progress` shows by changing its result.
    """

    def __init__(self, progress: Callable[[], object]) -> None:
        self.is_up = True
        self._progress = progress
        self._failures = 0
        self._timer: asyncio.TimerHandle | None = None

    @contextlib.contextmanager
    def probing(self) -> Iterator[None]:
        """Wraps one probe at a time, and suppresses its StoreError."""
        self._watch(self._progress())
        first = self._timer
        try:
            yield
        except StoreError as error:
            # A probe whose time was extended has only been starved by other writers.
            self._failures = self._failures + 1 if self._timer is first else 0
            if self._failures > 1:
                self._fail(str(error))
        else:
            if not self.is_up:
                log.info("the database can be written again")
            self.is_up, self._failures = True, 0
        finally:
            assert self._timer
            self._timer.cancel()

    def _watch(self, before: object) -> None:
        def is_slow() -> None:
            if (now := self._progress()) == before:
                self._fail(f"a write has waited for over {SLOW_SECONDS} seconds")
            else:
                self._watch(now)

        self._timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, is_slow)

    def _fail(self, reason: str) -> None:
        if self.is_up:
            log.error("the database cannot be written: %s", reason)
        self.is_up = False
