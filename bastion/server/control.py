"""How `bastion reload` finds the server that owns a state folder, and learns the outcome."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import orjson

from bastion.base.disk import is_locked, locked, write_whole

_PID = "server.pid"
_VERDICT = "reload.json"
_WAIT_SECONDS = 120


class ControlError(Exception):
    """The server cannot be started, or cannot be reached. The message is for its operator."""


@contextlib.contextmanager
def owning(state: Path) -> Iterator[None]:
    """Claims the state folder. The lock says that a server is running, since a process id may have been reused."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = stack.enter_context(locked(state / _PID, wait=False))
        except BlockingIOError:
            raise ControlError(f"another bastion is already serving {state}") from None
        (state / _VERDICT).unlink(missing_ok=True)
        os.ftruncate(descriptor, 0)
        os.write(descriptor, b"%d\n" % os.getpid())
        yield


def report(state: Path, began: int, applied: bool, lines: Sequence[str]) -> None:
    write_whole(state / _VERDICT, orjson.dumps({"began": began, "applied": applied, "lines": lines}))


def reload(state: Path) -> tuple[bool, list[str]]:
    """Returns whether the files were applied, and what the server had to say about them."""
    if not is_locked(state / _PID):
        raise ControlError(f"no bastion is serving {state}; start one with `bastion serve`")
    asked = time.monotonic_ns()
    os.kill(int((state / _PID).read_text()), signal.SIGHUP)
    while time.monotonic_ns() - asked < _WAIT_SECONDS * 10**9 and is_locked(state / _PID):
        with contextlib.suppress(FileNotFoundError):
            verdict = orjson.loads((state / _VERDICT).read_bytes())
            if asked <= verdict["began"]:
                return verdict["applied"], verdict["lines"]
        time.sleep(0.05)
    raise ControlError("the server did not answer; its log may say why")
