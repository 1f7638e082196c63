"""One's own targets, and asking for more."""

from starlette.responses import Response

from bastion.console.page_request import PageRequest, go
from bastion.operations import access, requests
from bastion.operations.instructions import Instructions


async def show(visit: PageRequest) -> Response:
    how = Instructions(visit.caller.services.config.settings)
    places = [(place, how.reaching(place)) for place in access.reachable(visit.caller)]
    return await visit.page("targets", places=places, logins=how.signing_in(), grants=requests.askable(visit.caller))


async def ask(visit: PageRequest) -> Response:
    reason = visit.fields.get("reason", "")
    row = await requests.ask(visit.caller, visit.text("grant") or "", visit.text("for"), reason, visit.text("basis"))
    return go(f"/requests/{row.id}")
