"""Limits on connections that have not logged in yet."""

import asyncio
import functools
import ipaddress
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

_MAX_REMEMBERED = 65536


@dataclass(frozen=True)
class LoginLimits:
    """The limits on logins: how long one may take, how many may be under way, and how many may fail."""

    seconds: float
    pending: int
    pending_per_address: int
    failures_per_minute: int


def origin(address: str) -> str:
    """Returns the source that limits count by. Whoever has one IPv6 address has its whole /64."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv4Address):
        return address
    return str(ip.ipv4_mapped or ipaddress.ip_network((ip, 64), strict=False))


def address_of(peer: tuple[str, int]) -> str:
    """Formats a client's address as the log gives it."""
    return f"[{peer[0]}]:{peer[1]}" if ":" in peer[0] else f"{peer[0]}:{peer[1]}"


class Throttle:
    """A limiter of logins by source. Only failures count toward the rate, so a busy, honest address is never slowed."""

    def __init__(self, limits: Callable[[], LoginLimits], now: Callable[[], float]) -> None:
        self._limits = limits
        self._pending: Counter[str] = Counter()
        self._total = 0
        self._now = now
        self._failures: Counter[str] = Counter()
        self._reported: set[str] = set()
        self._minute_ends = -math.inf

    def _start_minute_if_due(self) -> None:
        """A minute's counts expire as a whole. Evicting single sources would let a flood of addresses erase a count."""
        if (now := self._now()) >= self._minute_ends:
            self._failures, self._reported, self._minute_ends = Counter(), set(), now + 60

    def exhausted(self, source: str) -> str | None:
        """Returns the reason for a refusal if the source has used up this minute's failures."""
        self._start_minute_if_due()
        most = self._limits().failures_per_minute
        if self._failures[source] >= most:
            return f"{most} logins from your address failed within a minute; try again shortly"
        return None

    def fail(self, source: str) -> None:
        self._start_minute_if_due()
        if source in self._failures or len(self._failures) < _MAX_REMEMBERED:
            self._failures[source] += 1

    def exceeded(self, source: str) -> str | None:
        """Returns the reason for a refusal if too many connections are logging in."""
        limits = self._limits()
        if self._pending[source] >= limits.pending_per_address:
            return f"{limits.pending_per_address} connections from your address are already logging in"
        if self._total >= limits.pending:
            return "too many connections are logging in; try again shortly"
        return None

    def enter(self, source: str) -> Callable[[], None]:
        """Counts a connection as logging in, and returns a function that ends that. Only its first call counts."""
        self._pending[source] += 1
        self._total += 1

        @functools.cache
        def leave() -> None:
            self._total -= 1
            self._pending[source] -= 1
            if not self._pending[source]:
                del self._pending[source]

        return leave

    def is_news(self, source: str) -> bool:
        """Whether to log a refusal: once a minute for a source, and for only so many, lest a flood fill the log."""
        self._start_minute_if_due()
        if source in self._reported or len(self._reported) >= self._limits().pending:
            return False
        self._reported.add(source)
        return True


class AcceptHook(asyncio.Protocol):
    """A protocol that only hands over its new transport, so that a refused connection costs next to nothing."""

    def __init__(self, arrived: Callable[[asyncio.Transport], None]) -> None:
        self._arrived = arrived

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._arrived(cast(asyncio.Transport, transport))
