"""A notice as a message for Slack's incoming webhooks."""

import html
from typing import Any

import orjson

from bastion.config.notify import CHECKPOINT
from bastion.notify.notice import TEST, Notice
from recordings.sanitise import printable

_TITLES = {
    "alert": "Alert",
    "lock": "A user was locked",
    "unlock": "A user was unlocked",
    "kill": "A session was ended",
    "revoke": "Access was revoked",
    "ca.rotate": "A CA is being rotated",
    "request.end": "A request has ended",
    TEST: "A test: this channel gets the bastion's notifications",
}
_ASKED = {"action": "An action is held", "result": "A result is held", "grant": "Access is asked for"}
# These facts are in the title or the last line.
_NOT_LISTED = ("link", "command", "emergency", "review", "decision", "kind")


def body(notice: Notice) -> bytes:
    text = _checkpoint(notice) if notice.type == CHECKPOINT else _event(notice)
    return orjson.dumps({"text": text, "unfurl_links": False, "unfurl_media": False})


def _checkpoint(notice: Notice) -> str:
    title = f"*A checkpoint of the audit log, at {notice.facts['size']} events*"
    use = "Save it as FILE for `bastion audit verify BUNDLE --key KEY --checkpoint FILE`"
    return f"{title}\n```{notice.facts[CHECKPOINT]}```\n{use}"


def _event(notice: Notice) -> str:
    facts = dict(notice.facts)
    if notice.type not in ("request", "request.end", "alert") and "user" in facts:
        facts["by"] = facts.pop("user")
    facts.update(facts.pop("of", {}), **facts.pop("counts", {}))
    lines = [f"*{_title(notice)}*"]
    lines += [
        f"{key.replace('_', ' ')}: {_code(value)}" for key, value in facts.items() if value and key not in _NOT_LISTED
    ]
    ways = [f"<{_escaped(facts['link']).replace('|', '%7C')}|Open the request>"] if "link" in facts else []
    ways += [_code(facts["command"])] if "command" in facts else []
    lines.append(" or run ".join(ways) or f"event {_code(notice.id)} at {_code(notice.time[:19] + 'Z')}")
    return "\n".join(lines)


def _title(notice: Notice) -> str:
    facts = notice.facts
    if notice.type == "request":
        if facts.get("emergency"):
            return "Emergency access was taken, and needs a review"
        if facts.get("filter") and not facts.get("reveal"):
            return "Filtering by masked data is asked for, and needs approval"
        return f"{_ASKED.get(facts.get('kind', ''), 'A request is made')}, and needs approval"
    if notice.type == "approval":
        what = "Emergency access was reviewed and" if facts.get("review") else "A request was"
        return f"{what} {'approved' if facts.get('decision') == 'approve' else 'denied'}"
    return _TITLES[notice.type]


def _escaped(text: str) -> str:
    """Slack takes &, < and > as control characters, and knows no other entities."""
    return html.escape(printable(text), quote=False)


def _code(value: Any) -> str:
    """In a code span nothing is a mention or formatting. Nothing can escape a backtick there."""
    text = ", ".join(value) if isinstance(value, list) else "yes" if value is True else str(value)
    return f"`{_escaped(text).replace('`', 'ˋ')}`"
