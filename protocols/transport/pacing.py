"""Ways to do much work without holding the event loop, for which every other session waits.

Work that can be cut is done in slices, with a turn of the loop between them. Work that cannot goes to a thread. A
thread helps only while it runs Python: a call into C that keeps the interpreter's lock stalls the loop all the same.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")
_LARGE = 16 << 10
_AT_ONCE = 100


async def offload(size: int, work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work`, in a thread if the `size` bytes that it works on are many."""
    return await asyncio.to_thread(work, *args) if size > _LARGE else work(*args)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields a snapshot of the items, with turns of the loop between them, so that thousands delay nobody's typing."""
    for number, item in enumerate(list(items), 1):
        yield item
        if not number % _AT_ONCE:
            await asyncio.sleep(0)
