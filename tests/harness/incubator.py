"""The process that `forks.py` asks for forks. It imports the server, and runs none of it."""

import asyncio
import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import warnings
from types import SimpleNamespace

# Whatever is missing here is imported by each fork that needs it, which is only slower.
PRELOADED = (
    "bastion.cli.main",
    "bastion.cli.local",
    "bastion.server.wiring",
    "protocols.http.handler",
    "protocols.http.kinds.mcp.stdio",
    "protocols.mysql.handler",
    "protocols.postgres.handler",
    "bastion.cli.mask",
    "alembic.command",
    "alembic.config",
    "sqlalchemy.dialects.sqlite",
    "sqlite3",
    "httpcore",
    "anyio._backends._asyncio",
)


def incubate(line):
    """Answers until the line closes, and then returns None. In each fork it returns the words that follow `python`."""
    while True:
        message, descriptors, _, _ = socket.recv_fds(line, 1 << 18, 3)
        if not message:
            return None
        request = json.loads(message)
        if "poll" in request:
            ended, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if ended else None
        elif (answer := os.fork()) == 0:
            os.setsid()
            os.chdir(request["cwd"])
            os.environ.clear()
            os.environ.update(request["env"])
            for number, descriptor in enumerate(descriptors):
                os.dup2(descriptor, number)
                os.close(descriptor)
            return request["words"]
        for descriptor in descriptors:
            os.close(descriptor)
        line.send(json.dumps(answer).encode())


def with_spare_keeper(words):
    """Returns twice: with the server's words, and in a child with its keeper's, once the server starts one.

    By then the server has threads and locks, so the fork is made beforehand. Any later keeper is started as usual.
    """
    stdin, feed = os.pipe()
    if (pid := os.fork()) == 0:
        os.dup2(stdin, 0)
        os.close(stdin)
        os.close(feed)
        return json.loads(sys.stdin.buffer.readline() or "null")
    os.close(stdin)
    usual = asyncio.create_subprocess_exec

    async def start(*command, **options):
        if command[1:5] != ("-P", "-m", "bastion", "keeper") or options != {"stdin": asyncio.subprocess.PIPE}:
            return await usual(*command, **options)
        asyncio.create_subprocess_exec = usual
        os.write(feed, json.dumps(command[2:]).encode() + b"\n")
        return Child(pid, feed)

    asyncio.create_subprocess_exec = start
    return words


def with_spare_reader():
    """Returns twice: with False in the server, and with True in its first reader, once the server starts one.

    The reader is not the server's child, and ends only because its socket closes. Any later one is started as usual.
    """
    ours, theirs = socket.socketpair()
    if (middle := os.fork()) == 0:
        ours.close()
        with theirs:
            if os.fork() or not (descriptors := socket.recv_fds(theirs, 1, 1)[1]):
                os._exit(0)
        os.dup2(descriptors[0], 0)
        os.close(descriptors[0])
        return True
    os.waitpid(middle, 0)
    theirs.close()
    readers = sys.modules["bastion.server.readers"]
    usual, spare = readers.spawn, [ours]

    def spawn(connection):
        try:
            line = spare.pop()
        except IndexError:
            return usual(connection)
        with line:
            socket.send_fds(line, [b"."], [connection.fileno()])
        return SimpleNamespace(kill=lambda: None, wait=lambda: 0)

    readers.spawn = spawn
    return False


class Child:
    """As much of `asyncio.subprocess.Process` as the server needs of its keeper."""

    def __init__(self, pid, feed):
        self.pid = pid
        self.stdin = open(feed, "wb", buffering=0)  # noqa: SIM115
        self.returncode = None

    async def wait(self):
        while self.returncode is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            if ended:
                self.returncode = os.waitstatus_to_exitcode(status)
            else:
                await asyncio.sleep(0.1)
        return self.returncode

    def kill(self):
        if self.returncode is not None:
            raise ProcessLookupError
        os.kill(self.pid, signal.SIGKILL)


def leave(statuses):
    """Ends a fork whose program has exited, after its threads and its own exit handlers.

    The interpreter would next free every module, and so copy each page that the fork shares with the incubator. That
    takes longer than most commands do.
    """
    if statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])


def main():
    statuses = []
    # Exit handlers run in reverse order, so this one is the last.
    atexit.register(leave, statuses)
    gc.disable()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "DSA is deprecated")
        for name in PRELOADED:
            importlib.import_module(name)
    # A collection writes to every object that it visits, and each fork would then copy them all.
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=int(sys.argv[1])) as line:
        words = incubate(line)
    if words and words[-1] == "serve":
        words = with_spare_keeper(words)
    if words and words[-1] == "serve" and with_spare_reader():
        words = ["-m", "bastion", "reader"]
    if words:
        how, what, *sys.argv[1:] = words
        try:
            if how == "-c":
                exec(what, {"__name__": "__main__"})
            else:
                runpy.run_module(what, run_name="__main__", alter_sys=True)
        except SystemExit as ending:
            if isinstance(ending.code, int | None):
                statuses.append(ending.code or 0)
            raise


if __name__ == "__main__":
    main()
