"""Limits on sign-ins by link and code. Keys and certificates never meet them."""

from collections.abc import Callable

from protocols.contract import Code, Refused
from protocols.transport.throttle import LoginLimits, MinuteCounter

# Each link is a row in the database. An address may leave this many unused for each failure that it is allowed.
_LINKS_PER_FAILURE = 10
_CROWDED = "too many people are signing in; try again shortly"

Evict = Callable[[Refused], None]


class SignInLimits:
    """The places of those who wait for a code, apart from the places for logins since a sign-in takes minutes.

    A code is short and counts only on its own link, so an address that keeps guessing gets no more links.
    """

    def __init__(self, limits: Callable[[], LoginLimits], now: Callable[[], float]) -> None:
        self.wrong_codes, self.unused_links = MinuteCounter(now), MinuteCounter(now)
        self._limits = limits
        self._waiting: dict[str, list[Evict]] = {}

    def enter(self, source: str, evict: Evict) -> None:
        """Takes a place or raises Refused. When all are taken, the address that has most gives up its oldest."""
        limits, own = self._limits(), len(self._waiting.get(source, ()))
        if self.wrong_codes[source] >= (most := limits.failures_per_minute):
            raise Refused(
                Code.THROTTLED, f"{most} codes from your address were wrong within a minute; try again shortly"
            )
        if self.unused_links[source] >= most * _LINKS_PER_FAILURE or own >= limits.pending_per_address:
            raise Refused(Code.THROTTLED, "too many sign-ins from your address are unfinished; try again shortly")
        if sum(map(len, self._waiting.values())) >= max(limits.pending // 2, 1):
            largest, waiting = max(self._waiting.items(), key=lambda item: len(item[1]))
            if len(waiting) <= own + 1:
                raise Refused(Code.THROTTLED, _CROWDED)
            self.leave(largest, oldest := waiting[0])
            oldest(Refused(Code.THROTTLED, _CROWDED))
        self._waiting.setdefault(source, []).append(evict)

    def leave(self, source: str, evict: Evict) -> None:
        if evict in (waiting := self._waiting.get(source, [])):
            waiting.remove(evict)
            if not waiting:
                del self._waiting[source]
