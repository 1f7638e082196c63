"""The log: reading, exporting, verifying and reporting on it."""

from typing import Literal

from starlette.responses import HTMLResponse, Response

from bastion.console.filters import read_filter, read_period
from bastion.console.page_request import PageRequest, go
from bastion.console.streams import attachment, download
from bastion.operations import browsing, evidence, report, sessions
from bastion.operations.errors import BadField
from bastion.operations.filters import EventFilter
from bastion.operations.paging import Page
from protocols.contract import Code, Refused

_FILTERS = ("user", "target", "type", "session", "since", "until")
_FORMATS: dict[Literal["jsonl", "csv", "bundle"], str] = {
    "jsonl": "application/x-ndjson",
    "csv": "text/csv",
    "bundle": "application/octet-stream",
}


async def _filter(visit: PageRequest) -> EventFilter:
    wanted = read_filter(visit)
    try:
        return await sessions.resolved(visit.caller, wanted)
    except Refused as refusal:
        raise BadField("session", str(refusal)) from None


async def listing(visit: PageRequest) -> Response:
    caller = visit.caller
    caller.require("auditor", "reading the log")
    try:
        page = await browsing.page(caller, await _filter(visit), visit.number("before"))
    except Refused as refusal:
        visit, page = visit.refused(refusal), Page([], None)
    kept = visit.kept(*_FILTERS)
    return await visit.page("log", page=page, state=await browsing.state(caller), kept=kept)


async def export(visit: PageRequest) -> Response:
    visit.caller.require("auditor", "exporting the log")
    form = next((name for name in _FORMATS if name == visit.text("format")), None)
    if form is None:
        raise Refused(Code.USAGE, f"the format must be one of {', '.join(_FORMATS)}")
    wanted = evidence.Export(form, await _filter(visit), "with_answers" in visit.fields)
    return await download(visit, evidence.export(visit.caller, wanted), f"audit.{form}", _FORMATS[form])


async def download_report(visit: PageRequest) -> Response:
    page = await report.render(visit.caller, *read_period(visit, "from", "to"), visit.text("language") or "en")
    return HTMLResponse(page, headers=attachment("access-report.html"))


async def verify(visit: PageRequest) -> Response:
    await evidence.verify(visit.caller)
    return go("/log", **visit.kept(*_FILTERS))
