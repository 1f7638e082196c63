"""One's own targets, and asking for more."""

from starlette.responses import Response

from bastion.console.page_request import PageRequest, redirect
from bastion.operations import access, requests
from bastion.operations.instructions import Instructions


async def show(request: PageRequest) -> Response:
    how = Instructions(request.caller.services.config.settings)
    places = [(place, how.reaching(place)) for place in access.reachable(request.caller)]
    return await request.render(
        "targets", places=places, logins=how.signing_in(), grants=requests.askable(request.caller)
    )


async def ask(request: PageRequest) -> Response:
    reason = request.fields.get("reason", "")
    row = await requests.ask(
        request.caller, request.text("grant") or "", request.text("for"), reason, request.text("basis")
    )
    return redirect(f"/requests/{row.id}")
