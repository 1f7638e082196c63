"""The first page, and signing out."""

from typing import Any

from starlette.responses import Response

from bastion.console import charts
from bastion.console.page_request import PageRequest, redirect
from bastion.console.views.requests import active_grants, described
from bastion.operations import access, browsing, requests, sessions
from bastion.operations.filters import EventFilter

# How many bars, and of how many hours.
PERIODS = {"24h": (24, 1), "7d": (28, 6), "30d": (30, 24)}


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
        "places": access.reachable(caller),
    }
    if caller.roles:
        activity = await browsing.recent_activity(caller, *PERIODS[period])
        values.update(total=activity.total, actions=charts.over_time(activity, "allowed", "refused"))
        values.update(kinds=charts.by_kind(activity.total))
    if "auditor" in caller.roles:
        values.update(alerts=await browsing.alerts(caller, 5), state=await browsing.state(caller))
    return await request.render("overview", period=period, periods=PERIODS, **values)


async def sign_out(request: PageRequest) -> Response:
    await request.console.browsers.end(request.cookie, request.caller.client)
    response = redirect("/sign-in", left="1")
    request.console.set_cookie(response, "console", "", 0)
    return response
