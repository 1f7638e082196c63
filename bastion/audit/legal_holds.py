"""What the legal holds keep from retention. In doubt, they keep it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, select

from bastion.audit.event import Event
from bastion.store.tables import legal_holds, requests

# A grant names its targets by pattern, so its requests may concern any of them.
_ANY = "*"


class _Hold(NamedTuple):
    user: str | None
    target: str | None
    since: int | None
    until: int | None


class LegalHolds:
    def __init__(self, db: Connection) -> None:
        self._rows = [_Hold(row.user, row.target, row.since, row.until) for row in db.execute(select(legal_holds))]
        # Until emergency access is reviewed, what its user did while they had it is held too.
        unreviewed = db.execute(select(requests).filter_by(unreviewed=True))
        self._rows += [_Hold(row.user, None, row.created, row.expires) for row in unreviewed]

    @property
    def everything(self) -> bool:
        return any((hold.user, hold.target, hold.since, hold.until) == (None,) * 4 for hold in self._rows)

    def session(self, row: Row[Any]) -> bool:
        return self._cover([row.user], row.target, row.started, row.ended)

    def event(self, event: Event, time: int) -> bool:
        """By whoever acted, whom it was about, and who allowed it."""
        if not self._rows:
            return False
        of = event.get("of")
        users = [event.get("user"), event.get("requester"), of.get("user") if isinstance(of, dict) else of]
        users += approvers if isinstance(approvers := event.get("approver"), list) else [approvers]
        return self._cover(users, event.get("target", _ANY if "grant" in event else None), time, time)

    def request(self, row: Row[Any]) -> bool:
        ended = max(row.expires, row.decided or 0)
        return self._cover([row.user, row.approver], row.details.get("target", _ANY), row.created, ended)

    def _cover(self, users: Iterable[object], target: str | None, first: int, last: int) -> bool:
        names = {user.casefold() for user in users if isinstance(user, str)}
        return any(
            (hold.user is None or hold.user.casefold() in names)
            and (hold.target is None or target in (hold.target, _ANY))
            and (hold.since is None or last >= hold.since)
            and (hold.until is None or first < hold.until)
            for hold in self._rows
        )
