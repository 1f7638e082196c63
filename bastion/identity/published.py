import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from bastion.base.clock import Clock
from protocols.contract import Code, Refused

T = TypeVar("T")
FRESH_SECONDS = 600
# While the provider is down, the last good copy serves for this long.
STALE_SECONDS = 6 * 3600
# Tokens that name unknown keys cannot make the bastion fetch more often than this.
FETCH_GAP_SECONDS = 2
log = logging.getLogger(__name__)


class PublishedDocument(Generic[T]):
    """The last good copy of an OIDC issuer's keys or a SAML provider's metadata. A failed `fetch` raises Refused."""

    _copy: T

    def __init__(self, fetch: Callable[[], Awaitable[T]], clock: Clock) -> None:
        # Why the last fetch failed, if it did.
        self.failure = ""
        self._fetch = fetch
        self._clock = clock
        self._fetched = self._tried = -math.inf
        self._fetching = asyncio.Lock()

    async def get(self, max_age: float = FRESH_SECONDS, *, needed_at: float | None = None) -> T:
        """With `needed_at`, a monotonic time, a copy that is too old waits for an attempt that ends after that time."""
        oldest = (self._clock.monotonic() if needed_at is None else needed_at) - max_age
        # While another caller fetches, a usable copy is good enough for one that need not wait.
        if self._fetched > oldest or (needed_at is None and self._fetching.locked() and self._is_usable()):
            return self._copy
        async with self._fetching:
            wait = self._tried + FETCH_GAP_SECONDS - self._clock.monotonic()
            if self._fetched <= oldest and (wait <= 0 or (needed_at is not None and self._tried <= needed_at)):
                await asyncio.sleep(max(wait, 0))
                try:
                    self._copy = await self._fetch()
                    self._fetched, self.failure = self._clock.monotonic(), ""
                except Refused as refusal:
                    self.failure = str(refusal)
                    log.warning("%r", self.failure)
                self._tried = self._clock.monotonic()
        if not self._is_usable():
            raise Refused(Code.PROVIDER, self.failure)
        return self._copy

    def _is_usable(self) -> bool:
        return self._clock.monotonic() - self._fetched < STALE_SECONDS
