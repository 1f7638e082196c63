"""The keeper and the further relays. Each ends when its standard input does, so none outlives a killed server."""

import asyncio
import contextlib
import json
import logging
import sys
from collections.abc import Callable
from typing import Any

from bastion.server.ipc import LONGEST, Texts

log = logging.getLogger(__name__)


class Child:
    """A child process, which is started again whenever it ends."""

    def __init__(self, name: str, words: list[str], texts: Callable[[], Texts]) -> None:
        self.name = name
        self._words = words
        self._texts = texts
        self._process: asyncio.subprocess.Process | None = None
        self._wanted = True

    async def run(self) -> None:
        """Returns once the child has been told to stop, and has ended."""
        while self._wanted:
            # -P keeps the working folder out of the import path.
            process = self._process = await self._start(sys.executable, "-P", "-m", "bastion", *self._words)
            try:
                # A `stop` during the start reached no process. This one has no files yet, so it has opened nothing.
                if not self._wanted:
                    return
                self.send_files()
                status = await self._follow(process)
            finally:
                self._process = None
                self._kill(process)
                await process.wait()
            if self._wanted:
                log.error("%s ended with status %s; starting another", self.name, status)
                await asyncio.sleep(1)

    async def _start(self, *command: str) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(*command, stdin=asyncio.subprocess.PIPE)

    async def _follow(self, process: asyncio.subprocess.Process) -> int:
        return await process.wait()

    @staticmethod
    def _kill(process: asyncio.subprocess.Process | None) -> None:
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()

    def send_files(self) -> None:
        self._send({"files": self._texts()})

    def _send(self, message: dict[str, object]) -> None:
        if self._process and self._process.stdin:
            # If the child has just ended, its successor is sent the files when it starts.
            with contextlib.suppress(OSError, RuntimeError):
                self._process.stdin.write(json.dumps(message).encode() + b"\n")


class Worker(Child):
    """A child that is a relay. It takes messages one by one, and answers those that have a number."""

    def __init__(self, number: int, path: str, texts: Callable[[], Texts]) -> None:
        super().__init__(f"worker {number}", ["worker", path, str(number)], texts)
        self._asked = 0
        self._answers: dict[int, asyncio.Future[Any]] = {}

    async def _start(self, *command: str) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        return await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, limit=LONGEST)

    async def _follow(self, process: asyncio.subprocess.Process) -> int:
        assert process.stdout
        try:
            while (line := await process.stdout.readline()).endswith(b"\n"):
                number, answer = json.loads(line)
                if (waiter := self._answers.get(number)) and not waiter.done():
                    waiter.set_result(answer)
            return await process.wait()
        finally:
            for waiter in self._answers.values():
                if not waiter.done():
                    waiter.set_result(None)

    async def ask(self, seconds: float, **message: object) -> Any:
        """Returns the answer, or None if the worker is not running or does not answer in time."""
        if self._process is None:
            return None
        number = self._asked = self._asked + 1
        waiter = self._answers[number] = asyncio.get_running_loop().create_future()
        try:
            self._send({"number": number, **message})
            return await asyncio.wait_for(waiter, seconds)
        except TimeoutError:
            return None
        finally:
            del self._answers[number]

    async def apply(self, seconds: float) -> str | None:
        """Sends the new files. A worker that cannot take them must not go on under the old, so it is replaced."""
        process, answer = self._process, await self.ask(seconds, files=self._texts())
        if process is None or answer is True:
            return None
        self._kill(process)
        return f"{self.name} did not take the new files ({answer or 'no answer'}), and is being replaced"

    def stop(self) -> None:
        self._wanted = False
        self._send({"stop": True})
