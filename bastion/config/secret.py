import asyncio
from pathlib import Path

from bastion.base.clock import Clock
from protocols.settings.secret import Secret


class Secrets:
    """A server's reader of secrets. It reads a file at each use, and keeps a command's output for its `refresh`."""

    def __init__(self, folder: Path, clock: Clock) -> None:
        self._folder = folder
        self._clock = clock
        self._kept: dict[Secret, tuple[float, str]] = {}
        self._running: dict[Secret, asyncio.Lock] = {}

    async def get(self, secret: Secret) -> str:
        if not secret.command:
            return await asyncio.to_thread(secret.read, self._folder)
        async with self._running.setdefault(secret, asyncio.Lock()):
            if secret not in self._kept or self._clock.monotonic() >= self._kept[secret][0]:
                text = await asyncio.to_thread(secret.read, self._folder)
                self._kept[secret] = self._clock.monotonic() + secret.refresh, text
            return self._kept[secret][1]
