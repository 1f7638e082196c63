"""Long reads of the log and the recordings. A relay runs them in other processes, and a local command in a thread.

A job is a generator at the top level of a module. It is given the `Evidence` and arguments that can be pickled, and
yields values that can be. It decides nothing and logs nothing: whoever starts it has checked and logged the request.
"""

import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from bastion.archive.storage import Storage
from bastion.policy.snapshot import ActiveConfig, ConfigSnapshot
from bastion.store.readers import ReaderPool

T = TypeVar("T")
_CHUNK = 64 * 1024


@dataclass(frozen=True)
class Evidence:
    """What a job reads: the storage, and the files in force without the hosts that have enrolled."""

    storage: Storage
    snapshot: ConfigSnapshot


class Jobs(Protocol):
    """A place where jobs run."""

    def stream(self, user: str, job: Callable[..., Iterator[T]], *args: object) -> AsyncGenerator[T, None]:
        """Yields what the job yields, as fast as it is taken, and raises what it raises. Closing it ends the job."""


class ThreadJobs:
    """Runs jobs in this process's pool of readers."""

    def __init__(self, readers: ReaderPool, storage: Storage, config: ActiveConfig) -> None:
        self._readers = readers
        self._storage = storage
        self._config = config

    async def stream(self, user: str, job: Callable[..., Iterator[T]], *args: object) -> AsyncGenerator[T, None]:
        items: Any = ([item] for item in job(Evidence(self._storage, self._config.written), *args))
        try:
            while found := await self._readers.run(user, lambda: next(items, None)):
                yield found[0]
        finally:
            # If a thread is still inside it, it is closed when that thread lets go of it.
            with contextlib.suppress(ValueError):
                items.close()


def once(evidence: Evidence, work: Callable[..., T], *args: object) -> Iterator[T]:
    """A job that yields what `work` returns."""
    yield work(evidence, *args)


def chunked(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Joins small pieces and cuts large ones. A failure in the first chunk comes alone, and a later one last."""
    chunk, begun = bytearray(), False
    try:
        for piece in pieces:
            chunk += piece
            while len(chunk) >= _CHUNK:
                yield bytes(chunk[:_CHUNK])
                del chunk[:_CHUNK]
                begun = True
    except Exception:
        yield from [bytes(chunk)] if chunk and begun else ()
        raise
    yield from [bytes(chunk)] if chunk else ()
