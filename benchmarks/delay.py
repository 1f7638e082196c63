"""A TCP proxy on loopback that adds a delay to each round trip, as a network between two zones does.

python -m benchmarks.delay PORT TARGET_PORT SECONDS
"""

import contextlib
import select
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from tests.harness.daemon import Daemon, free_port, listening

SECONDS = 0.001


@contextlib.contextmanager
def delayed(folder: Path, target: int, seconds: float = SECONDS) -> Iterator[int]:
    """The port of a proxy to the port `target`. It is a process of its own, so that nothing else makes it late."""
    port = free_port()
    command = [sys.executable, "-m", __name__, str(port), str(target), str(seconds)]
    daemon = Daemon(command, folder / f"delay{port}.log", lambda: listening(port), cwd=Path(__file__).parent.parent)
    try:
        yield port
    finally:
        daemon.kill()


def _carry(client: socket.socket, port: int, seconds: float) -> None:
    """What goes to the target is held for the whole delay. It uses select, as epoll counts only whole milliseconds."""
    held: deque[tuple[float, bytes]] = deque()
    with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as target:
        sources = [client, target]
        for each in sources:
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while client in sources or held:
            wait = max(held[0][0] - time.monotonic(), 0) if held else None
            for source in select.select(sources, [], [], wait)[0]:
                data = source.recv(1 << 16)
                if source is target and not data:
                    return
                if source is target:
                    client.sendall(data)
                elif data:
                    held.append((time.monotonic() + seconds, data))
                else:
                    sources.remove(client)
            while held and held[0][0] <= time.monotonic():
                target.sendall(held.popleft()[1])


def _serve(port: int, target: int, seconds: float) -> None:
    with socket.create_server(("127.0.0.1", port)) as listener:
        while True:
            threading.Thread(target=_carry, args=(listener.accept()[0], target, seconds), daemon=True).start()


if __name__ == "__main__":
    _serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
