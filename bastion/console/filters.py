"""Reading a filter or a period from a form. A mistake is blamed on its field."""

from bastion.clock import moment
from bastion.console.visit import Visit
from bastion.operations.errors import reading
from bastion.operations.filters import Filter, check_order, check_period


def read_filter(visit: Visit) -> Filter:
    since, until = read_period(visit)
    user, target, session, kind = map(visit.text, ("user", "target", "session", "type"))
    return Filter(user, target, since, until, session=session, type=kind)


def read_period(visit: Visit, start: str = "since", end: str = "until") -> tuple[int | None, int | None]:
    """From the fields with these names. A date in the second includes its day."""
    since, until = _moment(visit, start, end=False), _moment(visit, end, end=True)
    with reading(end):
        check_order(since, until, ("Since", "Until"))
    return since, until


def _moment(visit: Visit, name: str, *, end: bool) -> int | None:
    if (text := visit.text(name)) is None:
        return None
    with reading(name):
        found = moment(text, visit.caller.core.clock.now(), end=end)
        check_period(found, None)
    return found
