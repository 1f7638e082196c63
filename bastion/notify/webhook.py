"""Messages as version 1.0.0 of Standard Webhooks has them, with symmetric signatures."""

import base64
import hmac
from collections.abc import Sequence

import orjson

from bastion.base.clock import stamp
from bastion.notify.entry import SealedEvent
from bastion.notify.notice import Notice


def body(notice: Notice) -> bytes:
    return orjson.dumps({"type": notice.type, "timestamp": notice.time, "data": notice.facts})


def batch(entries: Sequence[SealedEvent]) -> tuple[str, bytes]:
    """The id and the body. A retry may contain more events, and must then not pass for a repeat of the first."""
    events = orjson.Fragment(f"[{','.join(entry.json for entry in entries)}]")
    message = {"type": "events", "timestamp": stamp(entries[-1].time / 1e6, exact=True), "data": {"events": events}}
    return f"{entries[0].id}-{len(entries)}", orjson.dumps(message)


def headers(message_id: str, now: float, content: bytes, keys: Sequence[bytes]) -> dict[str, str]:
    """The id is the same in each attempt, and the time is that of this one."""
    signed = f"{message_id}.{int(now)}.".encode() + content
    signatures = (f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in keys)
    return {"webhook-id": message_id, "webhook-timestamp": str(int(now)), "webhook-signature": " ".join(signatures)}
