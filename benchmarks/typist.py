"""Someone who types on a terminal, and waits for each key's echo."""

import itertools
import select
import time

from benchmarks.rig import TYPED
from benchmarks.turns import WrongResult
from tests.harness.routes import Route
from tests.harness.waiting import DEADLINE

_PAUSE_SECONDS = 0.003


class Typist:
    def __init__(self, route: Route) -> None:
        self._ssh = route.start("echo ready; exec cat >/dev/null", options=["-tt"])
        self._keys = itertools.cycle(TYPED)
        self._expect(b"ready\r\n")

    def _expect(self, wanted: bytes) -> None:
        seen = b""
        while len(seen) < len(wanted) and select.select([self._ssh.stdout], [], [], DEADLINE)[0]:
            if not (data := self._ssh.stdout.read(4096)):
                break
            seen += data
        if seen != wanted:
            raise WrongResult(f"{self._ssh.args} showed {seen!r}, not {wanted!r}")

    def press(self) -> float:
        key = bytes([next(self._keys)])
        time.sleep(_PAUSE_SECONDS)
        start = time.perf_counter()
        self._ssh.stdin.write(key)
        self._expect(key.replace(b"\r", b"\r\n"))
        return time.perf_counter() - start
