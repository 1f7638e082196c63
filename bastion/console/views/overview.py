"""The first page, with the geometry of its charts, and signing out."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from starlette.responses import Response

from bastion.console.page_request import PageRequest, redirect
from bastion.console.views.requests import active_grants, described
from bastion.operations import access, browsing, requests, sessions
from bastion.operations.filters import EventFilter

# How many bars, and of how many hours.
PERIODS = {"24h": (24, 1), "7d": (28, 6), "30d": (30, 24)}


@dataclass(frozen=True)
class Bar:
    """One bar of a chart: two stacked counts, and their sizes in percent, as SVG attributes need no inline style."""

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


def _over_time(activity: browsing.Activity, lower: str, upper: str) -> Chart:
    form = {1: "%H:00", 24: "%d %b"}.get(activity.hours, "%d %b %H:00")
    starts = (activity.start + number * activity.hours * 3600 for number in range(len(activity.periods)))
    labels = (datetime.fromtimestamp(start, UTC).strftime(form) for start in starts)
    return _chart([(label, of[lower], of[upper]) for label, of in zip(labels, activity.periods, strict=True)])


def _by_kind(total: Counter[str]) -> Chart:
    kinds = {name.partition(".")[2] for name in total if name.startswith(("masked.", "revealed."))}
    rows = [(kind, total[f"masked.{kind}"], total[f"revealed.{kind}"]) for kind in sorted(kinds)]
    return _chart(sorted(rows, key=lambda row: -row[1] - row[2]))


async def show(request: PageRequest) -> Response:
    caller = request.caller
    period = chosen if (chosen := request.fields.get("period", "")) in PERIODS else "24h"
    asked = [described(caller, row) for row in reversed(await requests.listing(caller, everything=False))]
    values: dict[str, Any] = {
        "waiting": [facts for facts in reversed(asked) if facts["decidable"]],
        "own": [facts for facts in asked if facts["own"] and not facts["active"]],
        "grants": await active_grants(caller),
        "live": await sessions.live(caller),
        "most_live": sessions.MOST_LIVE,
        "recent": [found.session for found in (await sessions.browse(caller, EventFilter(), None, 6)).rows],
        "places": await access.reachable(caller),
    }
    if caller.roles:
        activity = await browsing.recent_activity(caller, *PERIODS[period])
        values.update(total=activity.total, actions=_over_time(activity, "allowed", "refused"))
        values.update(kinds=_by_kind(activity.total))
    if "auditor" in caller.roles:
        values.update(alerts=await browsing.alerts(caller, 5), state=await browsing.state(caller))
    return await request.render("overview", period=period, periods=PERIODS, **values)


async def sign_out(request: PageRequest) -> Response:
    await request.console.browsers.end(request.cookie, request.caller.client)
    response = redirect("/sign-in", left="1")
    request.console.set_cookie(response, "console", "", 0)
    return response
