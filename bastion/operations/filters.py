"""Which sessions or events are wanted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Filter:
    user: str | None = None
    target: str | None = None
    since: int | None = None
    until: int | None = None
    search: str | None = None
