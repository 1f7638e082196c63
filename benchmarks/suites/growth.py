"""How the relay's time and memory grow when each heavy input is ten times as large."""

from collections.abc import Iterator

from benchmarks.heavy_rig import costs
from benchmarks.report import Row
from benchmarks.turns import Run

# Growth with the square of the size would be 100.
_MOST_GROWTH = 20
_MOST_MB = 512
# Processor time is counted in hundredths of a second.
_LEAST_SECONDS = 0.05


def measure(run: Run) -> Iterator[Row]:
    usual = dict(costs(run.folder, run.scale))
    for name, cost in costs(run.folder, run.scale * 10):
        work = f"{name}, ten times over" + " (refused)" * cost.refused
        growth, memory = cost.processor / max(usual[name].processor, _LEAST_SECONDS), cost.memory / 1e6
        yield Row(work, "time", "times", growth, required=f"at most {_MOST_GROWTH}", met=growth <= _MOST_GROWTH)
        yield Row(work, "memory", "MB", memory, required=f"at most {_MOST_MB} MB", met=memory <= _MOST_MB)
        yield Row(work, "longest step", "ms", cost.longest_step * 1e3)
