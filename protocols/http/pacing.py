"""Works on a large body in ways that do not delay other sessions."""

import asyncio
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from protocols.contract import BodyFilter
from protocols.transport.streams import CHUNK

T = TypeVar("T")
Args = TypeVarTuple("Args")
_LARGE = 16 << 10


async def offload(size: int, work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work`, in a thread if the `size` bytes that it works on are many."""
    return await asyncio.to_thread(work, *args) if size > _LARGE else work(*args)


async def apply_filter(body: BodyFilter, data: bytes, *, last: bool = True) -> bytes:
    """Feeds a filter chunk by chunk, with a turn of the event loop after each."""
    shown = []
    for at in range(0, len(data) or 1, CHUNK):
        shown.append(await body.feed(data[at : at + CHUNK], last=last and at + CHUNK >= len(data)))
        if len(data) > CHUNK:
            await asyncio.sleep(0)
    return b"".join(shown)
