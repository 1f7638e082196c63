"""A typist's slowest echo beside each heavy input, and the longest step of the relay's loop."""

from collections.abc import Iterator

from benchmarks.heavy_rig import costs
from benchmarks.report import Row
from benchmarks.turns import Run, WrongResult

_SLOWEST_MS = 100


def measure(run: Run) -> Iterator[Row]:
    for name, cost in costs(run.folder, run.scale):
        if cost.refused and run.scale <= 1:
            raise WrongResult(f"{name} was refused")
        echo = cost.slowest_echo * 1e3
        yield Row(name, "slowest echo", "ms", echo, required=f"at most {_SLOWEST_MS} ms", met=echo <= _SLOWEST_MS)
        yield Row(name, "longest step", "ms", cost.longest_step * 1e3)
