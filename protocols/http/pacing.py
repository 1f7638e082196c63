"""Works on a large body in ways that do not delay other sessions."""

from protocols.contract import BodyFilter
from protocols.transport.pacing import joined
from protocols.transport.streams import CHUNK

_AT_ONCE = 2 * CHUNK


async def apply_filter(body: BodyFilter, data: bytes, *, last: bool = True) -> bytes:
    """Feeds a filter chunk by chunk. The filter gives the event loop its turns."""
    starts = range(0, len(data) or 1, _AT_ONCE)
    return await joined([await body.feed(data[at : at + _AT_ONCE], last=last and at == starts[-1]) for at in starts])
