"""Finding sessions."""

from dataclasses import replace

from starlette.responses import Response

from bastion.console.filters import read_filter
from bastion.console.page_request import PageRequest, go
from bastion.operations import sessions
from bastion.operations.paging import Page
from protocols.contract import Refused

_FILTERS = ("user", "target", "since", "until")


async def listing(visit: PageRequest, text: str | None = None) -> Response:
    try:
        page = await sessions.browse(visit.caller, replace(read_filter(visit), search=text), visit.number("before"))
    except Refused as refusal:
        visit, page = visit.refused(refusal), Page([], None)
    return await visit.page("sessions", page=page, search=text, kept=visit.kept(*_FILTERS))


async def search(visit: PageRequest) -> Response:
    """What is searched for may be personal, so it stays out of the address."""
    if text := visit.text("search"):
        return await listing(visit, text)
    return go("/sessions", **visit.kept(*_FILTERS, "before"))
