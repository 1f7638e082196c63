"""`dataclasses.replace` for what is copied once for each statement. That takes ten times as long."""

from typing import TypeVar

T = TypeVar("T")


def fast_replace(value: T, **changes: object) -> T:
    """Of a dataclass with no slots, no `__post_init__` and no cached property."""
    copy = object.__new__(type(value))
    copy.__dict__.update(value.__dict__, **changes)
    return copy
