"""A reader: a process that runs a relay's jobs, one after another, so that their time and memory are not the relay's.

Its standard input is a socket to the relay, and it ends when that closes. Each message is a size and a pickle.
"""

import contextlib
import os
import pickle
import queue
import signal
import socket
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from bastion.archive.storage import Storage, open_storage
from bastion.base.clock import Clock
from bastion.policy.snapshot import ConfigSnapshot
from bastion.server import ipc
from bastion.services.jobs import Evidence
from protocols.contract import Code, Refused
from recordings.storage import Unavailable

HEADER = 8
Reply = tuple[Literal["item", "done", "refused", "failed"], Any]


@dataclass(frozen=True)
class Files:
    """The files in force, and the keys of bastion.toml that say where the evidence was when the server started."""

    path: Path
    texts: tuple[str, str]
    fixed: dict[str, object]

    def load(self) -> ConfigSnapshot:
        snapshot = ipc.read(self.path, [self.texts], whole=False)
        server = snapshot.settings.server.model_copy(update=self.fixed)
        return replace(snapshot, settings=replace(snapshot.settings, server=server))


@dataclass(frozen=True)
class Request:
    """A job to run. It has `files` if this reader has not had them yet."""

    files: Files | None
    job: Callable[..., Iterator[object]]
    args: tuple[object, ...]


def message(value: Request | Reply) -> bytes:
    body = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(HEADER) + body


def run() -> None:
    # Ctrl-C and a service manager signal the whole group. The relay says when a reader is done.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.nice(5)
    relay, requests = socket.socket(fileno=0), queue.SimpleQueue[bytes]()
    threading.Thread(target=_receive, args=(relay, requests), daemon=True).start()
    snapshot: ConfigSnapshot | None = None
    storage: Storage | None = None
    with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
        while True:
            last: Reply = "done", None
            try:
                request: Request = pickle.loads(requests.get())
                snapshot = request.files.load() if request.files else snapshot
                assert snapshot
                state = snapshot.settings.server.state
                storage = storage or stack.enter_context(open_storage(state, Clock(), snapshot.settings))
                for item in request.job(Evidence(storage, snapshot), *request.args):
                    relay.sendall(message(("item", item)))
            except Exception as error:
                last = _failure(error)
            relay.sendall(message(last))


def _receive(relay: socket.socket, requests: queue.SimpleQueue[bytes]) -> None:
    """A job only reads, so the process may end in the middle of one."""
    with contextlib.suppress(OSError), relay.makefile("rb") as file:
        while size := int.from_bytes(file.read(HEADER)):
            requests.put(file.read(size))
    os._exit(0)


def _failure(error: Exception) -> Reply:
    if isinstance(error, Unavailable):
        error = Refused(Code.UNAVAILABLE, str(error))
    if isinstance(error, Refused):
        return "refused", (type(error), error.args, vars(error))
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = (ValueError if isinstance(error, ValueError) else RuntimeError)(str(error))
    error.add_note(f"In a reader:\n{trace}")
    return "failed", error
