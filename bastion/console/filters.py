"""Reading a filter or a period from a form. A mistake is blamed on its field."""

from bastion.base.clock import moment
from bastion.console.page_request import PageRequest
from bastion.operations.errors import blaming
from bastion.operations.filters import EventFilter, check_order, check_period


def read_filter(request: PageRequest) -> EventFilter:
    since, until = read_period(request)
    user, target, session, kind = map(request.text, ("user", "target", "session", "type"))
    return EventFilter(user, target, since, until, session=session, type=kind)


def read_period(request: PageRequest, start: str = "since", end: str = "until") -> tuple[int | None, int | None]:
    """From the fields with these names. A date in the second includes its day."""
    since, until = _moment(request, start, end=False), _moment(request, end, end=True)
    with blaming(end):
        check_order(since, until, ("Since", "Until"))
    return since, until


def _moment(request: PageRequest, name: str, *, end: bool) -> int | None:
    if (text := request.text(name)) is None:
        return None
    with blaming(name):
        found = moment(text, request.caller.services.clock.now(), end=end)
        check_period(found, None)
    return found
