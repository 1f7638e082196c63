"""A relay's reader processes: how many run, whose turn it is, and how their output reaches a client."""

import asyncio
import contextlib
import io
import logging
import pickle
import socket
import subprocess
import sys
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from bastion.policy.snapshot import ActiveConfig, ConfigSnapshot
from bastion.server.reader import HEADER, Files, Reply, Request, message
from protocols.contract import Code, Refused
from protocols.transport.pacing import offload
from protocols.transport.tasks import Tasks

T = TypeVar("T")
MOST = 8
MOST_PER_USER = 4
# These are kept for users who have no job running.
RESERVED = 2
WAIT_SECONDS = 120
# A job whose client has taken nothing for this long gives way to a user who has none.
STALLED_SECONDS = 30
IDLE_SECONDS = 60
_MOST_IDLE = 2
# So many items are read ahead of the client, so that a short job frees its reader however slowly it is watched.
_AHEAD = 8
_POLL_SECONDS = 0.1
log = logging.getLogger(__name__)


def spawn(connection: socket.socket) -> "subprocess.Popen[bytes]":
    # -P keeps the working folder out of the import path.
    command = [sys.executable, "-P", "-m", "bastion", "reader"]
    return subprocess.Popen(command, stdin=connection.fileno(), stdout=subprocess.DEVNULL)


class _Interruptible(io.BytesIO):
    """A pickle that is read through Python code, at which other threads get the interpreter's lock."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size)


class _Reader:
    """The relay's end of one reader process."""

    def __init__(
        self, process: "subprocess.Popen[bytes]", incoming: asyncio.StreamReader, outgoing: asyncio.StreamWriter
    ) -> None:
        self.incoming = incoming
        # The files that it has been sent.
        self.snapshot: ConfigSnapshot | None = None
        self._process = process
        self._outgoing = outgoing

    @classmethod
    async def start(cls) -> Self:
        """If this is cancelled, the process finds its socket closed, and ends."""
        ours, theirs = socket.socketpair()

        def hand_over() -> "subprocess.Popen[bytes]":
            with theirs:
                return spawn(theirs)

        with contextlib.ExitStack() as stack:
            stack.enter_context(ours)
            process = await asyncio.to_thread(hand_over)
            reader = cls(process, *await asyncio.open_connection(sock=ours))
            stack.pop_all()
        return reader

    def send(self, request: Request) -> None:
        self._outgoing.write(message(request))

    async def receive(self) -> Reply:
        body = await self.incoming.readexactly(int.from_bytes(await self.incoming.readexactly(HEADER)))
        reply: Reply = await offload(len(body) // 8, pickle.load, _Interruptible(body))
        return reply

    async def close(self) -> None:
        self._outgoing.close()
        self._process.kill()
        await asyncio.to_thread(self._process.wait)


@dataclass(eq=False)
class _Run:
    """One job, from when it asks for a reader."""

    user: str
    items: asyncio.Queue[list[Any]] = field(default_factory=asyncio.Queue)
    room: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_AHEAD))
    task: asyncio.Task[None] | None = None
    # Since when it has waited for its client.
    stalled: float | None = None


class ProcessJobs:
    """Runs each job in a reader process. A reader that has finished is kept for a while, since starting one is slow."""

    def __init__(self, config: ActiveConfig) -> None:
        self._config = config
        self._running: set[_Run] = set()
        self._waiting: list[_Run] = []
        self._idle: dict[_Reader, asyncio.TimerHandle] = {}
        self._closing = Tasks()

    async def stream(self, user: str, job: Callable[..., Iterator[T]], *args: object) -> AsyncGenerator[T, None]:
        run = _Run(user.casefold())
        await self._admit(run)

        def ended(task: object) -> None:
            self._running.discard(run)
            run.items.put_nowait([])

        task = run.task = asyncio.create_task(self._fetch(run, job, args))
        task.add_done_callback(ended)
        try:
            while found := await run.items.get():
                run.room.release()
                yield found[0]
            if task.cancelled():
                raise Refused(Code.BUSY, "this output was not being read, and others were waiting; ask for it again")
            task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def aclose(self) -> None:
        tasks = [run.task for run in self._running if run.task and run.task.cancel()]
        await asyncio.gather(*tasks, return_exceptions=True)
        for reader in list(self._idle):
            self._retire(reader)
        await self._closing.wait()

    def _held_by(self, user: str) -> int:
        return sum(run.user == user for run in self._running)

    def _may_start(self, run: _Run) -> bool:
        own = self._held_by(run.user)
        return own < MOST_PER_USER and len(self._running) < MOST - (RESERVED if own else 0)

    async def _admit(self, run: _Run) -> None:
        now = asyncio.get_running_loop().time
        deadline = now() + WAIT_SECONDS
        if sum(each.user == run.user for each in self._waiting) >= 4 * MOST_PER_USER:
            raise Refused(Code.BUSY, "too many of your replays, searches and exports are waiting; end some of them")
        self._waiting.append(run)
        try:
            while next(filter(self._may_start, self._waiting), None) is not run:
                if now() > deadline:
                    raise Refused(Code.BUSY, "too many replays, searches and exports are running; try again shortly")
                if len(self._running) >= MOST and not self._held_by(run.user):
                    self._end_one_stalled(now() - STALLED_SECONDS)
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._waiting.remove(run)
        self._running.add(run)

    def _end_one_stalled(self, since: float) -> None:
        stalled = [run for run in self._running if run.stalled is not None and run.stalled < since]
        if (run := max(stalled, key=lambda run: self._held_by(run.user), default=None)) and run.task:
            run.task.cancel()

    async def _fetch(self, run: _Run, job: Callable[..., Iterator[object]], args: tuple[object, ...]) -> None:
        reader, kind = None, "item"
        try:
            reader = self._take_idle() or await _Reader.start()
            reader.send(Request(self._files_for(reader), job, args))
            while (reply := await reader.receive())[0] == "item":
                run.stalled = asyncio.get_running_loop().time()
                await run.room.acquire()
                run.stalled = None
                run.items.put_nowait([reply[1]])
                await asyncio.sleep(0)
            kind, value = reply
        except (OSError, EOFError) as error:
            log.error("a reader process failed: %s", error)
            raise Refused(Code.UNAVAILABLE, "the process that reads the log and recordings failed; try again") from None
        finally:
            if reader and kind in ("done", "refused") and len(self._idle) < _MOST_IDLE:
                self._idle[reader] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, reader)
            elif reader:
                self._retire(reader)
        if kind == "refused":
            refusal = value[0].__new__(value[0], *value[1])
            vars(refusal).update(value[2])
            raise refusal
        if kind == "failed":
            raise value

    def _files_for(self, reader: _Reader) -> Files | None:
        if reader.snapshot is self._config.written:
            return None
        snapshot = reader.snapshot = self._config.written
        server = snapshot.settings.server
        return Files(snapshot.settings.path, snapshot.texts, {"state": server.state, "storage": server.storage})

    def _take_idle(self) -> _Reader | None:
        while self._idle:
            reader, timer = self._idle.popitem()
            timer.cancel()
            if not (reader.incoming.at_eof() or reader.incoming.exception()):
                return reader
            self._retire(reader)
        return None

    def _retire(self, reader: _Reader) -> None:
        if timer := self._idle.pop(reader, None):
            timer.cancel()
        self._closing.start(reader.close())
