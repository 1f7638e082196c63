"""Ways to do much work without holding the event loop, for which every other session waits.

Work that can be cut is done in slices, with a turn of the loop between them. Work that cannot goes to a thread. A
thread helps only while it runs Python: a call into C that keeps the interpreter's lock stalls the loop all the same,
so `scanning` has ways to give a long text to `re` in parts.
"""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context, ContextVar
from importlib import import_module
from itertools import islice
from threading import Event
from time import perf_counter
from typing import TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

T = TypeVar("T")
Items = TypeVar("Items", bound=Sized)
Args = TypeVarTuple("Args")
# Work on more bytes than this goes to a thread. A mere copy is cheaper, so `large` has a higher limit.
LARGE = 16 << 10
_AT_ONCE = 100
_SLICE_SECONDS = 0.004
# Each busy thread competes with the loop for the interpreter's lock, so one user gets few.
_THREADS_A_USER = 2
_pool: ContextVar["_Pool | None"] = ContextVar("pool", default=None)
_deadline: ContextVar[float | None] = ContextVar("deadline", default=None)
_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)


class _Pool(ThreadPoolExecutor):
    """One user's threads, with how many jobs are awaited and when the last one ended."""

    jobs = 0
    last_used = -math.inf


class UserThreads:
    """A pool of threads for each user, whose long work then waits behind nobody else's. It ends with their tasks."""

    def __init__(self) -> None:
        self._pools: WeakValueDictionary[str, _Pool] = WeakValueDictionary()

    def assign(self, user: str) -> None:
        """From here on, the current task and those that it starts work for this user."""
        _pool.set(self._pools.setdefault(user, _Pool(_THREADS_A_USER, "user")))

    def were_busy(self, seconds: float) -> bool:
        """Whether any has had work within the last so many seconds."""
        return any(pool.jobs or pool.last_used > perf_counter() - seconds for pool in self._pools.values())


async def in_thread(work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work` in a thread of the user for whom this task works. See `stop_if_cancelled`."""
    cancelled, context = Event(), Context()
    context.run(_cancelled.set, cancelled)
    if pool := _pool.get():
        pool.jobs += 1
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, lambda: context.run(work, *args))
    except asyncio.CancelledError:
        cancelled.set()
        raise
    finally:
        if pool:
            pool.jobs, pool.last_used = pool.jobs - 1, perf_counter()


def stop_if_cancelled() -> None:
    """Ends the work of `in_thread` here, if the task that waited for it has been cancelled."""
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise asyncio.CancelledError


async def offload(size: int, work: Callable[[*Args], T], *args: *Args) -> T:
    """Calls `work`, in a thread if the `size` bytes that it works on are many."""
    return await in_thread(work, *args) if size > LARGE else work(*args)


async def preload(modules: Iterable[str]) -> None:
    """Imports, in a thread, what would otherwise be imported on the loop when it is first used."""
    for name in modules:
        await asyncio.to_thread(import_module, name)


class _Overdue(BaseException):
    """The end of an attempt on the loop. The work's own handlers of errors must not catch it."""


async def offload_if_slow(work: Callable[[], T], size: int = 0) -> T:
    """For work that a small `size` does not make short. At a late `checkpoint`, it starts again in a thread."""
    if size > LARGE:
        return await in_thread(_until_cancelled, work)
    token = _deadline.set(perf_counter() + _SLICE_SECONDS)
    try:
        return work()
    except _Overdue:
        pass
    finally:
        _deadline.reset(token)
    return await in_thread(_until_cancelled, work)


def _until_cancelled(work: Callable[[], T]) -> T:
    _deadline.set(math.inf)
    return work()


def checkpoint(size: int = 0) -> None:
    """Marks a place at which `offload_if_slow` may abandon the work. `size` is that of a step which is about to run."""
    deadline = _deadline.get()
    if deadline == math.inf:
        stop_if_cancelled()
    elif deadline is not None and (size > LARGE or perf_counter() > deadline):
        raise _Overdue


class Pacer:
    """The pace of a task that handles many small things, which are all ready, one after another."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        """Call it when the task has waited for something."""
        self._left, self._until = _AT_ONCE, perf_counter() + _SLICE_SECONDS

    def is_due(self) -> bool:
        """Counts one thing, and returns whether the task should `pause` before it."""
        self._left -= 1
        return self._left < 0 or perf_counter() > self._until

    async def pause(self) -> None:
        await asyncio.sleep(0)
        self.restart()


def batches(items: Iterable[T], size: int = 1000) -> Iterator[list[T]]:
    """Some items at a time, so that no call into C is given them all."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


async def offload_items(work: Callable[[Items, *Args], T], items: Items, *args: *Args) -> T:
    """Calls `work`, in a thread if its items are many."""
    return await in_thread(work, items, *args) if len(items) > _AT_ONCE else work(items, *args)


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields a snapshot of the items, with turns of the loop between them, so that thousands delay nobody's typing."""
    for number, item in enumerate(list(items), 1):
        yield item
        if not number % _AT_ONCE:
            await asyncio.sleep(0)


async def joined(parts: list[bytes]) -> bytes:
    """Joins many megabytes in a thread, which gives up the interpreter's lock while it copies."""
    return await asyncio.to_thread(b"".join, parts) if sum(map(len, parts)) > 4 << 20 else b"".join(parts)


class Turns:
    """A queue of small steps, of which one runs in each turn of the loop, however many become ready together."""

    def __init__(self) -> None:
        self._steps: deque[Callable[[], object]] = deque()

    def __len__(self) -> int:
        return len(self._steps)

    def call(self, step: Callable[[], object]) -> None:
        if not self._steps:
            # A step must not inherit the user for whom its caller works.
            asyncio.get_running_loop().call_soon(self._run_next, context=Context())
        self._steps.append(step)

    async def wait(self) -> None:
        """Returns when it is the caller's turn."""
        ready = asyncio.Event()
        self.call(ready.set)
        await ready.wait()

    def _run_next(self) -> None:
        step = self._steps.popleft()
        if self._steps:
            asyncio.get_running_loop().call_soon(self._run_next)
        step()
