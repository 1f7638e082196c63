"""What a directory can say about a person."""

from dataclasses import dataclass
from typing import Literal


class DirectoryError(Exception):
    """A failure to get a reliable answer. It is never a reason to lock anyone."""


class DirectoryUnreachable(DirectoryError):
    """A failure of the whole directory, so that asking about the next person is of no use."""


@dataclass(frozen=True)
class Person:
    """Someone to look up in a directory."""

    user: str
    subject: str
    # Where they were last found, if anywhere.
    dn: str = ""
    entry_id: str = ""


@dataclass(frozen=True)
class DirectoryAccount:
    """What a directory says of one person."""

    # `deleted`: the entry that they had is gone. `unmatched`: they had none, or the filter no longer finds it.
    state: Literal["active", "disabled", "deleted", "unmatched"]
    dn: str = ""
    groups: frozenset[str] = frozenset()
    # The entry's UUID, which it keeps when it is renamed or moved.
    entry_id: str = ""
