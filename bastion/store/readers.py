import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakValueDictionary

from protocols.contract import Code, Refused
from recordings.storage import Unavailable

T = TypeVar("T")


class ReaderPool:
    """A small pool of threads for short reads of the log and recordings, apart from those that sessions depend on."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(2, "reader")
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self, user: str, work: Callable[[], T]) -> T:
        """One job at a time for each user, so that nobody's searches can keep the others waiting."""
        async with self._turns.setdefault(user, asyncio.Lock()):
            try:
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
            except Unavailable as error:
                raise Refused(Code.UNAVAILABLE, str(error)) from None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
