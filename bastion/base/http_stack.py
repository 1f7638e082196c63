"""The modules that httpx imports when it is first used, which takes too long for the event loop."""

import contextlib

from protocols.transport.pacing import preload


async def preload_http() -> None:
    # Two of the names are private. If a release moves them, the first request is only slower.
    with contextlib.suppress(ImportError):
        await preload(("httpcore", "anyio._backends._asyncio", "anyio._core._synchronization"))
