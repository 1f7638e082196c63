"""A copy like `dataclasses.replace`, which takes ten times as long, for values that are copied for each statement."""

from typing import TypeVar

T = TypeVar("T")


def fast_replace(value: T, **changes: object) -> T:
    """The value must be a dataclass with no slots, no `__post_init__` and no cached property."""
    copy = object.__new__(type(value))
    object.__setattr__(copy, "__dict__", value.__dict__ | changes)
    return copy
