"""The time from a key going into ssh to its echo, from the target's terminal, coming out."""

from collections.abc import Iterator

from benchmarks.report import Row, compare, p99
from benchmarks.rig import ssh_rig
from benchmarks.turns import Run, take_turns
from benchmarks.typist import Typist


def measure(run: Run) -> Iterator[Row]:
    with ssh_rig(run.folder) as rig:
        typists = {name: Typist(route) for name, route in rig.routes.items()}
        samples = take_turns(typists, run.scaled(2000), Typist.press)
    yield from compare("Keystroke echo, median", samples, most_extra_ms=1)
    yield from compare("Keystroke echo, p99", samples, statistic=p99)
