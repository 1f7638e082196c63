"""Ownership of tasks: whatever starts one also ends it and waits for it."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

from protocols.contract import Code, Refused, Session

T = TypeVar("T")
log = logging.getLogger(__name__)


async def first(*jobs: Awaitable[T]) -> T:
    """The result of whichever job ends first. The others are cancelled and waited for."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def within(session: Session, job: Awaitable[T]) -> T:
    """Run a job for as long as its session lasts."""

    async def ending() -> T:
        raise Refused(Code.ENDED, await asyncio.shield(session.ended))

    return await first(job, ending())


async def forever() -> Any:
    """Never returns. A job under `first` awaits it when its own end must not end the others."""
    await asyncio.Event().wait()


class Tasks:
    """A set of tasks in which one failing does not disturb the others."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(job)
        self._running.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a task failed", exc_info=error)

    async def wait(self, seconds: float | None = None) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await self.wait()
