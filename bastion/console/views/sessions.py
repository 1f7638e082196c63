"""Finding sessions."""

from dataclasses import replace

from starlette.responses import Response

from bastion.console.page_request import PageRequest, redirect
from bastion.operations import sessions
from bastion.operations.paging import Page
from protocols.contract import Refused

_FILTERS = ("user", "target", "since", "until")


async def listing(request: PageRequest, text: str | None = None) -> Response:
    try:
        wanted = replace(request.event_filter(), search=text)
        page = await sessions.browse(request.caller, wanted, request.number("before"))
    except Refused as refusal:
        request, page = request.refused(refusal), Page([], None)
    return await request.render("sessions", page=page, search=text, kept=request.kept(*_FILTERS))


async def search(request: PageRequest) -> Response:
    """What is searched for may be personal, so it stays out of the address."""
    if text := request.text("search"):
        return await listing(request, text)
    return redirect("/sessions", **request.kept(*_FILTERS, "before"))
