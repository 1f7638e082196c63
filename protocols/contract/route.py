"""Routes: `target` or `login+target`, given where a client expects a user name."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Route:
    """A target's name, and the login that the client asks for there, if any."""

    target: str
    login: str | None = None


def parse_route(name: str, is_target: Callable[[str], bool]) -> Route | None:
    """A space counts as a plus, which an ssh:// URL turns into one. A name with no plus must be a target's."""
    login, plus, target = name.rpartition("+")
    if plus:
        return Route(target, login or None)
    login, _, target = name.rpartition(" ")
    # A local account may well be called "Ana Lima", and that is no route.
    return Route(target, login or None) if is_target(target) else None


def read_route(text: str) -> Route:
    """Parses text that can only be meant as a route."""
    return parse_route(text, lambda name: True) or Route(text)
