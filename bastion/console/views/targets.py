"""One's own targets, and asking for more."""

from starlette.responses import Response

from bastion.console.page_request import PageRequest, redirect
from bastion.operations import access, requests
from bastion.operations.instructions import Instructions


async def show(request: PageRequest) -> Response:
    caller, how = request.caller, Instructions(request.caller.services.config.settings)
    places = [(place, how.reaching(place)) for place in access.reachable(caller)]
    return await request.render("targets", places=places, logins=how.signing_in(), grants=requests.askable(caller))


async def ask(request: PageRequest) -> Response:
    grant, reason = request.text("grant") or "", request.fields.get("reason", "")
    row = await requests.ask(request.caller, grant, request.text("for"), reason, request.text("basis"))
    return redirect(f"/requests/{row.id}")
