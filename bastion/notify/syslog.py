"""Messages as RFC 5424 has them, each after its length, as RFC 5425 frames them.

The text is JSON in printable ASCII, and the header contains nothing that a user wrote.
"""

import json
import re
from collections.abc import Iterable

import orjson

from bastion.base.clock import stamp
from bastion.notify.entry import SealedEvent
from bastion.notify.notice import Notice

_LOG_AUDIT = 13
_WARNING, _NOTICE, _INFORMATIONAL = 4, 5, 6
_SEVERITIES = {"alert": _WARNING, "refusal": _NOTICE}
_NOT_PRINTABLE = re.compile("[^ -~]+")
# What surrounds the text of a part takes less than this.
_PART_BYTES = 160


def of_entries(entries: Iterable[SealedEvent], host: str, longest: int) -> bytes:
    return b"".join(
        _framed(_header(entry.type, stamp(entry.time / 1e6, exact=True), host), entry.id, entry.json, longest)
        for entry in entries
    )


def of_notice(notice: Notice, host: str, longest: int) -> bytes:
    text = orjson.dumps({"id": notice.id, "time": notice.time, "type": notice.type, **notice.facts}).decode()
    return _framed(_header(notice.type, notice.time, host), notice.id, text, longest)


def _header(kind: str, time: str, host: str) -> str:
    priority = _LOG_AUDIT * 8 + _SEVERITIES.get(kind, _INFORMATIONAL)
    return f"<{priority}>1 {time} {host} bastion - {kind[:32]} - "


def _framed(header: str, message_id: str, text: str, longest: int) -> bytes:
    if not (text.isascii() and text.isprintable()):
        text = _NOT_PRINTABLE.sub(lambda found: json.dumps(found[0])[1:-1], text)
    texts = [text]
    if len(header) + len(text) > longest:
        # A receiver cuts a longer message, and may take the rest, which a user wrote, for a message of its own.
        # Quoting a piece at most doubles it.
        size = (longest - len(header) - _PART_BYTES) // 2
        starts = range(0, len(text), size)
        texts = [
            orjson.dumps({"id": message_id, "part": part, "parts": len(starts), "json": text[at : at + size]}).decode()
            for part, at in enumerate(starts, 1)
        ]
    return "".join(f"{len(header) + len(each)} {header}{each}" for each in texts).encode("ascii")
