"""A process that outlives the demo just long enough to end everything that the demo started.

It waits for its standard input to close, which happens however the demo ends, `kill -9` included. It finds
processes by a random mark in their environment, so it also catches those that left their shell behind,
and never mistakes a reused process id for one of the demo's. It runs as a script, on the standard library.
"""

import asyncio
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

_VARIABLE = "BASTION_DEMO"
_GRACE_SECONDS = 3


@asynccontextmanager
async def running(lock: int) -> AsyncIterator[Mapping[str, str]]:
    """Yields the mark to add to each child's environment. The reaper keeps `lock` until it is done."""
    value = secrets.token_hex(16)
    reaper = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", __file__),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=[lock],
        start_new_session=True,
    )
    assert reaper.stdin
    reaper.stdin.write(f"{_VARIABLE}={value}".encode())
    try:
        yield {_VARIABLE: value}
    finally:
        reaper.stdin.close()
        await reaper.wait()


def _environments() -> Iterator[tuple[int, bytes]]:
    if sys.platform == "linux":
        for path in Path("/proc").iterdir():
            if path.name.isdigit():
                with suppress(OSError):
                    yield int(path.name), (path / "environ").read_bytes()
    else:
        for line in subprocess.check_output(["ps", "axeww", "-o", "pid=,command="]).splitlines():
            yield int(line.split()[0]), line


def _signal_marked(mark: bytes, *numbers: int) -> bool:
    """Whether any marked process was found."""
    marked = [pid for pid, environment in _environments() if mark in environment]
    for pid in marked:
        for number in numbers:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
    return bool(marked)


def _end_marked(mark: bytes) -> None:
    # An interactive shell ignores SIGTERM, `nohup` ignores SIGHUP, and a stopped job hears neither.
    _signal_marked(mark, signal.SIGTERM, signal.SIGHUP, signal.SIGCONT)
    grace_ends = time.monotonic() + _GRACE_SECONDS
    while (now := time.monotonic()) < grace_ends + _GRACE_SECONDS:
        if not _signal_marked(mark, signal.SIGKILL if now > grace_ends else 0):
            return
        time.sleep(0.05)


if __name__ == "__main__":
    _received = sys.stdin.buffer.read()
    # An empty mark would match every process.
    if _received.startswith(f"{_VARIABLE}=".encode()):
        _end_marked(_received)
