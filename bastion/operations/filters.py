"""Which sessions or events are wanted."""

from dataclasses import dataclass

from protocols.contract import Refused

_LAST = 250_000_000_000 * 10**6


@dataclass(frozen=True)
class Filter:
    user: str | None = None
    target: str | None = None
    since: int | None = None
    until: int | None = None
    search: str | None = None


def check_period(since: int | None, until: int | None, names: tuple[str, str] = ("--since", "--until")) -> None:
    """Refuses a period that holds no time. `names` are what the user knows its two ends by."""
    if since is not None and until is not None and since >= until:
        raise Refused("usage", f"{names[0]} must be before {names[1]}")
    if any(time is not None and not 0 <= time < _LAST for time in (since, until)):
        raise Refused("usage", "a time must be in 1970 or later, and before the year 9800")
