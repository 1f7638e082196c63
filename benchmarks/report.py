"""Figures beside their peer's, and the table that docs/reference/benchmarks.md holds."""

import os
import platform
import re
import statistics
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Samples = Mapping[str, Sequence[float]]
"""Seconds, by route. The first route is the peer, and the second is the one that a requirement binds."""


@dataclass(frozen=True)
class Row:
    work: str
    route: str
    unit: str
    figure: float
    peer: str = ""
    peer_figure: float | None = None
    speed: float | None = None
    """As a multiple of the peer's: more is better."""
    required: str = ""
    met: bool | None = None


def p99(values: Sequence[float]) -> float:
    return sorted(values)[int(0.99 * len(values))]


def compare(
    work: str,
    samples: Samples,
    *,
    size: int | None = None,
    count: int = 1,
    statistic: Callable[[Sequence[float]], float] = statistics.median,
    least_speed: float | None = None,
    most_extra_ms: float | None = None,
) -> Iterator[Row]:
    """A row for each route but the peer: in MB/s if a sample moved `size` bytes, or else in ms divided by `count`."""
    (peer, peer_seconds), *others = ((route, statistic(values)) for route, values in samples.items())

    def figure(seconds: float) -> float:
        return size / seconds / 1e6 if size else seconds * 1e3 / count

    for place, (route, seconds) in enumerate(others):
        speed = peer_seconds / seconds
        required, met = "", None
        if place == 0 and least_speed is not None:
            required, met = f"{least_speed}x", speed >= least_speed
        elif place == 0 and most_extra_ms is not None:
            required, met = (
                f"at most {most_extra_ms} ms more",
                (seconds - peer_seconds) * 1e3 <= most_extra_ms,
            )
        unit = "MB/s" if size else "ms"
        yield Row(work, route, unit, figure(seconds), peer, figure(peer_seconds), speed, required, met)


def _amount(figure: float, unit: str) -> str:
    if isinstance(figure, int):
        return f"{figure:,} {unit}".strip()
    return f"{figure:.{0 if figure >= 100 else 1 if figure >= 10 else 2}f} {unit}"


def table(rows: Sequence[Row]) -> str:
    lines = [("Work", "Route", "Bastion", "Peer", "Speed", "Required")]
    for row in rows:
        verdict = "" if row.met is None else f"{row.required}: {'met' if row.met else 'MISSED'}"
        theirs = "" if row.peer_figure is None else f"{_amount(row.peer_figure, row.unit)} ({row.peer})"
        speed = "" if row.speed is None else f"{row.speed:.2f}x"
        lines.append((row.work, row.route, _amount(row.figure, row.unit), theirs, speed, verdict))
    return markdown(lines)


def markdown(lines: Sequence[Sequence[str]]) -> str:
    """Padded, so that it also reads well in a terminal."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    cells = [[cell.ljust(width) for cell, width in zip(line, widths, strict=True)] for line in lines]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def machine() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    ssh = subprocess.run(["ssh", "-V"], capture_output=True, text=True).stderr.split()[0]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, {ssh}, load average {os.getloadavg()[0]:.1f} at the start"
    )
