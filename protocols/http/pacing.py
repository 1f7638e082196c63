"""Works on a large body in ways that do not delay other sessions."""

import asyncio

from protocols.contract import BodyFilter
from protocols.transport.streams import CHUNK


async def apply_filter(body: BodyFilter, data: bytes, *, last: bool = True) -> bytes:
    """Feeds a filter chunk by chunk, with a turn of the event loop after each."""
    shown = []
    for at in range(0, len(data) or 1, CHUNK):
        shown.append(await body.feed(data[at : at + CHUNK], last=last and at + CHUNK >= len(data)))
        if len(data) > CHUNK:
            await asyncio.sleep(0)
    return b"".join(shown)
