"""The geometry of charts, in percent. Templates draw them as SVG, whose attributes need no inline style."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime

from bastion.operations.browsing import Activity


@dataclass(frozen=True)
class Bar:
    """One bar of a chart: two stacked counts, and their sizes."""

    label: str
    counts: tuple[int, int]
    sizes: tuple[float, float]


@dataclass(frozen=True)
class Chart:
    """The bars of a chart, and the count at the top of its scale."""

    bars: list[Bar]
    top: int


def _chart(rows: list[tuple[str, int, int]]) -> Chart:
    most = max((one + other for _, one, other in rows), default=0)
    # A round number whose half is whole.
    top = next(step * 10**power for power in range(20) for step in (2, 4, 6, 8, 10) if step * 10**power >= most)

    def size(count: int) -> float:
        return round(max(100 * count / top, 1), 2) if count else 0

    return Chart([Bar(label, (one, other), (size(one), size(other))) for label, one, other in rows], top)


def over_time(activity: Activity, lower: str, upper: str) -> Chart:
    form = {1: "%H:00", 24: "%d %b"}.get(activity.hours, "%d %b %H:00")
    starts = (activity.start + number * activity.hours * 3600 for number in range(len(activity.periods)))
    labels = (datetime.fromtimestamp(start, UTC).strftime(form) for start in starts)
    return _chart([(label, of[lower], of[upper]) for label, of in zip(labels, activity.periods, strict=True)])


def by_kind(total: Counter[str]) -> Chart:
    kinds = {name.partition(".")[2] for name in total if name.startswith(("masked.", "revealed."))}
    rows = [(kind, total[f"masked.{kind}"], total[f"revealed.{kind}"]) for kind in sorted(kinds)]
    return _chart(sorted(rows, key=lambda row: -row[1] - row[2]))
