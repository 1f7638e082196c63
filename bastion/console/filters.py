"""Reading a filter or a period from a form. A mistake is blamed on its field."""

from bastion.base.clock import moment
from bastion.console.page_request import PageRequest
from bastion.operations.errors import reading
from bastion.operations.filters import EventFilter, check_order, check_period


def read_filter(visit: PageRequest) -> EventFilter:
    since, until = read_period(visit)
    user, target, session, kind = map(visit.text, ("user", "target", "session", "type"))
    return EventFilter(user, target, since, until, session=session, type=kind)


def read_period(visit: PageRequest, start: str = "since", end: str = "until") -> tuple[int | None, int | None]:
    """From the fields with these names. A date in the second includes its day."""
    since, until = _moment(visit, start, end=False), _moment(visit, end, end=True)
    with reading(end):
        check_order(since, until, ("Since", "Until"))
    return since, until


def _moment(visit: PageRequest, name: str, *, end: bool) -> int | None:
    if (text := visit.text(name)) is None:
        return None
    with reading(name):
        found = moment(text, visit.caller.services.clock.now(), end=end)
        check_period(found, None)
    return found
