"""Reading a filter or a period from a form."""

from bastion.clock import moment
from bastion.console.visit import Visit
from bastion.operations.filters import Filter, check_period
from protocols.contract import Refused


def read_filter(visit: Visit) -> Filter:
    return Filter(visit.text("user"), visit.text("target"), *read_period(visit))


def read_period(visit: Visit, start: str = "since", end: str = "until") -> tuple[int | None, int | None]:
    """From the fields with these names. A date in the second includes its day."""
    since, until = _moment(visit, start, end=False), _moment(visit, end, end=True)
    check_period(since, until, ("Since", "Until"))
    return since, until


def _moment(visit: Visit, name: str, *, end: bool) -> int | None:
    if (text := visit.text(name)) is None:
        return None
    try:
        return moment(text, visit.caller.core.clock.now(), end=end)
    except ValueError as error:
        raise Refused("usage", str(error)) from None
