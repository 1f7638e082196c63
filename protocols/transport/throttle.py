"""Limits on connections that have not logged in yet."""

import asyncio
import ipaddress
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

_MAX_REMEMBERED = 65536


@dataclass(frozen=True)
class LoginLimits:
    seconds: float
    pending: int
    pending_per_address: int
    failures_per_minute: int


def origin(address: str) -> str:
    """Whoever has one IPv6 address has its whole /64."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv4Address):
        return address
    return str(ip.ipv4_mapped or ipaddress.ip_network((ip, 64), strict=False))


def address_of(peer: tuple[str, int]) -> str:
    """A client as the log names it."""
    return f"[{peer[0]}]:{peer[1]}" if ":" in peer[0] else f"{peer[0]}:{peer[1]}"


class Throttle:
    """Only failures count toward the rate, so that a busy, honest address (Ansible, a CI farm) is never slowed."""

    def __init__(self, limits: Callable[[], LoginLimits], now: Callable[[], float]) -> None:
        self._limits = limits
        self._now = now
        self._pending: Counter[str] = Counter()
        self._total = 0
        self._failures: Counter[str] = Counter()
        self._reported: set[str] = set()
        self._minute = now()

    def exhausted(self, source: str) -> str | None:
        """Says so if a source has used up this minute's failures."""
        if self._now() - self._minute >= 60:
            self._minute = self._now()
            self._failures.clear()
            self._reported.clear()
        most = self._limits().failures_per_minute
        if self._failures[source] >= most:
            return f"{most} logins from your address failed within a minute; try again shortly"
        return None

    def fail(self, source: str) -> None:
        if source in self._failures or len(self._failures) < _MAX_REMEMBERED:
            self._failures[source] += 1

    def exceeded(self, source: str) -> str | None:
        """Says why there is no place for another connection, if there is none."""
        limits = self._limits()
        if self._pending[source] >= limits.pending_per_address:
            return f"{limits.pending_per_address} connections from your address are already logging in"
        if self._total >= limits.pending:
            return "too many connections are logging in; try again shortly"
        return None

    def enter(self, source: str) -> Callable[[], None]:
        """Takes a place, and returns what gives it back. Only the first call of that counts."""
        self._pending[source] += 1
        self._total += 1
        held = [source]

        def leave() -> None:
            if held:
                self._total -= 1
                self._pending[held.pop()] -= 1
                if not self._pending[source]:
                    del self._pending[source]

        return leave

    def is_news(self, source: str) -> bool:
        """True once a minute for a source, and for only so many, so that a flood cannot fill the log."""
        if source in self._reported or len(self._reported) >= self._limits().pending:
            return False
        self._reported.add(source)
        return True


class AcceptHook(asyncio.Protocol):
    """Stands in until we know the client's address, so that a refused connection costs next to nothing."""

    def __init__(self, arrived: Callable[[asyncio.Transport], None]) -> None:
        self._arrived = arrived

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._arrived(cast(asyncio.Transport, transport))
