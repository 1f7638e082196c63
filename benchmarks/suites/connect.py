"""A new connection that runs `true`, from the start of ssh to its exit."""

import time
from collections.abc import Iterator

from benchmarks.report import Row, compare
from benchmarks.rig import ssh_rig, succeeded
from benchmarks.turns import Run, take_turns
from tests.harness.routes import Route


def _connect(route: Route) -> float:
    start = time.perf_counter()
    # With a timeout, subprocess polls for the exit, and the time is rounded up to its next look.
    succeeded(route.ssh("true", timeout=None))
    return time.perf_counter() - start


def measure(run: Run) -> Iterator[Row]:
    with ssh_rig(run.folder) as rig:
        samples = take_turns(rig.routes, run.scaled(40), _connect)
    yield from compare("Connect and run `true`", samples, least_speed=1.0)
