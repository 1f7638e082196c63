from typing import NamedTuple

import orjson

from bastion.audit.event import Event


class SealedEvent(NamedTuple):
    """An event's row in the log, for receivers that are sent events whole."""

    seq: int
    id: str
    type: str
    # Microseconds since 1970.
    time: int
    # None once retention has erased it.
    body: str | None

    @property
    def json(self) -> str:
        """The event as it was stored, with its `seq` first. An erased event keeps its number, and leaves no gap."""
        rest = self.body[1:] if self.body else '"type":"erased"}'
        return f'{{"seq":{self.seq},{rest}'

    @property
    def event(self) -> Event:
        event: Event = orjson.loads(self.json)
        return event
