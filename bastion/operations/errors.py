"""Refusals that a form treats specially."""

import contextlib
from collections.abc import Iterator

from protocols.contract import Code, Refused


class BadField(Refused):
    """A refusal of the value given for one field. `field` is the name of the form's input."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(Code.USAGE, message)
        self.field = field


class AlreadyDone(Refused):
    """A refusal of something that the caller has just done, as by pressing a button twice."""


@contextlib.contextmanager
def blaming(field: str) -> Iterator[None]:
    """Blames this field for a `ValueError` or a usage refusal."""
    try:
        yield
    except (ValueError, Refused) as error:
        if isinstance(error, Refused) and error.code != Code.USAGE:
            raise
        raise BadField(field, str(error)) from None
