"""The event format, version 1. Events are kept for ever: a key may be added here, but never change its meaning.

An event is one flat JSON object. A key with nothing to say is left out. docs/reference/events.md lists them.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

import orjson

from bastion.audit import subjects
from bastion.base.clock import stamp

VERSION = 1
Event = dict[str, Any]

# Who and where. The event that ends something repeats these from the one that began it.
CONTEXT = (
    *("user", "provider", "subject", "claims", "credential", "client"),
    *("target", "protocol", "login", "session", "step", "policy"),
)
# The keys whose values are the bastion's own words, numbers, or names from the files or from a provider. The value of
# any other key is masked before it is logged, so a new key that carries a user's text cannot leak by oversight.
SAFE = frozenset(
    [
        *CONTEXT,
        *[
            "decision",
            "code",
            "grants",
            "grant",
            "rules",
            "rule",
            "reveals",
            "purpose",
            "basis",
            "touches",
            "terminal",
            "recording",
            "subjects",
        ],
        *[
            "outcome",
            "status",
            "signal",
            "tag",
            "sqlstate",
            "rows",
            "refused",
            "withheld",
            "masked",
            "revealed",
            "masked_outward",
            "slips",
        ],
        *[
            "unmasked",
            "truncated",
            "script",
            "size",
            "sha256",
            "sent",
            "received",
            "model",
            "usage",
            "recording_size",
            "recording_sha256",
        ],
        *[
            "request",
            "requests",
            "requester",
            "kind",
            "approver",
            "approvers",
            "approvals",
            "unapproved",
            "state",
            "review",
            "emergency",
        ],
        *[
            "length",
            "counts",
            "found",
            "columns",
            "may_reveal",
            "expires",
            "groups",
            "serial",
            "fingerprint",
            "token",
            "once",
            "of",
            "source",
        ],
        *[
            "directory",
            "former",
            "ca",
            "change",
            "old",
            "new",
            "host_key",
            "forced",
            "receiver",
            "receivers",
            "event",
            "format",
            "characters",
        ],
        *[
            "with_answers",
            "follow",
            "values",
            "language",
            "result",
            "problems",
            "hold",
            "targets",
            "providers",
            "retention",
            "node",
        ],
        *[
            "fleet",
            "address",
            "key",
            "labels",
            "via",
            "signed",
            "connector",
            "relay",
            "links",
            "logins",
            "verbs",
            "objects",
            "reveal",
        ],
    ]
)
# JSON lets these stand, but a terminal would act on them, or a reader take them for the end of a line.
_UNSAFE = re.compile("[\\x7f-\\x9f\\u2028-\\u202e\\u2066-\\u2069]")


def encode_unmasked(kind: str, time: float, fields: Mapping[str, object], event_id: str | None = None) -> bytes:
    """If `subjects` holds hashes, they follow the event after a tab, which JSON never has."""
    if parts := fields.get("subjects"):
        assert isinstance(parts, list)
        packed = subjects.packed(parts)
        return _body(kind, time, {**fields, "subjects": subjects.digest_of(packed)}, event_id) + b"\t" + packed
    return _body(kind, time, fields, event_id)


def _body(kind: str, time: float, fields: Mapping[str, object], event_id: str | None) -> bytes:
    # Ids that begin with the time keep the database's index of them compact.
    event_id = event_id or f"{int(time * 1000):012x}{os.urandom(10).hex()}"
    head: Event = {"v": VERSION, "id": event_id, "time": stamp(time, exact=True), "type": kind}
    body = orjson.dumps(head | {key: value for key, value in fields.items() if value or value == 0})
    if body.isascii() and b"\x7f" not in body:
        return body
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", body.decode()).encode()
