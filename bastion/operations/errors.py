"""Refusals that a form treats specially."""

import contextlib
from collections.abc import Iterator

from protocols.contract import Code, Refused


class BadField(Refused):
    """The value given for one field is wrong. `field` is the name of the form's input."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(Code.USAGE, message)
        self.field = field


class AlreadyDone(Refused):
    """The caller has done this very thing before, as by pressing a button twice."""


@contextlib.contextmanager
def reading(field: str) -> Iterator[None]:
    """Blames this field for a `ValueError` or a usage refusal."""
    try:
        yield
    except (ValueError, Refused) as error:
        if isinstance(error, Refused) and error.code != Code.USAGE:
            raise
        raise BadField(field, str(error)) from None
