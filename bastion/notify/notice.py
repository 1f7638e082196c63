"""What may be said of an event to a receiver that does not take them all. A key not named here never goes to one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from bastion.audit.event import Event
from bastion.base.alias import ALIAS
from bastion.base.clock import stamp
from bastion.config.notify import CHECKPOINT
from bastion.policy.snapshot import ConfigSnapshot

TEST = "notify.test"

# The bastion generates these values. A run of digits in one can look like a document's number, so they are not masked.
_GENERATED = (
    *("request", "session", "certificate", "token", "expires", "length"),
    *("emergency", "review", "forced", "rows", "more_than", "within"),
)
# Fixed words, and names from the server's own files.
_WORDS = (
    *("kind", "decision", "state", "code", "source", "ca", "change", "receiver"),
    *("rule", "rules", "grant", "approvers", "target", "protocol", "kinds", "reveal", "filter"),
)
_PEOPLE = ("user", "requester")
_GENERATED_FORM = re.compile(r"[A-Za-z0-9:.-]{1,64}")
_LONGEST = 254
_MOST = 20


@dataclass(frozen=True)
class Notice:
    """The part of an event that may be sent to any receiver."""

    id: str
    type: str
    time: str
    facts: Mapping[str, Any]


def notice_of(event: Event, snapshot: ConfigSnapshot, *, names: bool) -> Notice:
    facts = _allowed(event, snapshot, names)
    for key in ("of", "counts"):
        if isinstance(event.get(key), dict) and (inner := _allowed(event[key], snapshot, names)):
            facts[key] = inner
    if "request" in facts:
        if console := snapshot.settings.server.console_url:
            facts["link"] = f"{console}/requests/{quote(str(facts['request']))}"
        if event["type"] == "request":
            facts["command"] = f"ssh {ALIAS} approve {facts['request']}"
    return Notice(event["id"], event["type"], event["time"], facts)


def checkpoint_notice(size: int, note: str, now: float) -> Notice:
    facts = {"size": size, CHECKPOINT: note}
    return Notice(f"{CHECKPOINT}-{size}-{int(now)}", CHECKPOINT, stamp(now, exact=True), facts)


def _allowed(event: Event, snapshot: ConfigSnapshot, names: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for key, value in event.items():
        if key in _GENERATED:
            if isinstance(value, int | float) or (isinstance(value, str) and _GENERATED_FORM.fullmatch(value)):
                facts[key] = value
        elif key in _WORDS and isinstance(value, list):
            facts[key] = [word for word in value[:_MOST] if _is_impersonal(word, snapshot)]
        elif key in _PEOPLE and names:
            facts[key] = str(value)[:_LONGEST]
        elif key in _WORDS + _PEOPLE and _is_impersonal(value, snapshot):
            facts[key] = value
    return facts


def _is_impersonal(word: object, snapshot: ConfigSnapshot) -> bool:
    return isinstance(word, str) and len(word) <= _LONGEST and snapshot.redact(word) == word
