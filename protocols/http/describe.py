"""Turns a request into an action, with its text for the log, for rules and for an approver."""

import hashlib
import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, unquote, unquote_plus

from protocols.contract import Action, JsonLayout, Pair, Refused, Session
from protocols.http import codings, headers
from protocols.http.model import Request
from protocols.http.sliced_json import loads
from protocols.http.strict_json import dump
from protocols.transport.pacing import offload

# When a kind does not need the whole body, this much of it is read before it is forwarded.
MAX_READ = 1 << 20
_LONGEST_LOGGED = 1024
_NOT_TEXT = re.compile(rb"[\x00-\x06\x10-\x1a\x1c\x1d\x1f]")
_FORM = re.compile(rb"[^\s=]++=\S*+")
# These headers differ between two tries at the same request, so an approval is not bound to them.
_VOLATILE = re.compile(
    r"x-stainless-.*|.*(request|correlation|session|opaque)-?id|.*trace.*|baggage|b3|idempotency-key|date|kubectl-.*"
)


def is_text(data: bytes) -> bool:
    return not _NOT_TEXT.search(data, 0, 512)


def action(session: Session, request: Request, pairs: Sequence[Pair], layout: JsonLayout, *, read_only: bool) -> Action:
    """`matches` sees the method, the path and the query, decoded, and from the next line on, the body."""
    line = f"{request.method} {unquote(request.path)}"
    body = _readable(request)
    query = "?" * bool(request.query)
    shown = _stored_body(session, body, request.header("content-type").lower(), layout)
    meant = sorted(pair for pair in headers.for_target(request.headers) if not _VOLATILE.fullmatch(pair[0]))
    unread = "its body is too large or too slow to read first" if not request.whole else "its body cannot be decoded"
    return Action(
        tuple(pairs),
        line + query + _stored_form(session, request.query, layout),
        line + query + unquote_plus(request.query) + ("\n" + _unescaped(body) if body else ""),
        (shown if len(shown) <= _LONGEST_LOGGED else f"({len(request.body)} bytes)",) if shown else (),
        read_only=read_only,
        exact=(request.path, request.query, hashlib.sha256(request.body).digest(), meant),
        in_full=lambda: (shown,) if shown else (),
        unread=unread if body is None else None,
    )


async def paced_action(
    session: Session, request: Request, pairs: Sequence[Pair], layout: JsonLayout, *, read_only: bool
) -> Action:
    """As `action`, off the event loop if the request is large or may expand."""
    size = MAX_READ if request.coding else 4 * (len(request.body) + len(request.query))
    return await offload(size, lambda: action(session, request, pairs, layout, read_only=read_only))


def _readable(request: Request) -> bytes | None:
    try:
        return codings.decoded(request.body, request.coding, MAX_READ) if request.whole else None
    except Refused:
        return None


def _unescaped(body: bytes) -> str:
    """Decodes a body's escapes, so that writing a letter as one does not get round a rule."""
    # Without its NULs, UTF-16 reads as the same text.
    text = body.replace(b"\0", b"").decode(errors="replace")
    if text.lstrip()[:1] not in ("{", "[") and (decoded := unquote_plus(text)) != text:
        text += f"\n{decoded}"
    return re.sub(r"\\u([0-9A-Fa-f]{4})", _character, text).replace("\\/", "/") if "\\" in text else text


def _character(escape: re.Match[str]) -> str:
    return escape[0] if 0xD800 <= int(escape[1], 16) < 0xE000 else chr(int(escape[1], 16))


def _stored_body(session: Session, body: bytes | None, media: str, layout: JsonLayout) -> str:
    if body is None or not is_text(body) or "multipart/" in media or len(body) > MAX_READ:
        return "(a body that is not kept)"
    is_form = "x-www-form-urlencoded" in media or _FORM.fullmatch(body)
    if is_form and body.lstrip()[:1] not in (b"{", b"["):
        return _stored_form(session, body.decode(errors="replace"), layout)
    return session.masks.for_log(body, layout) if body else ""


def _stored_form(session: Session, form: str, layout: JsonLayout) -> str:
    """A parameter is masked as a key of that name would be, and `a[b]` is the key `a.b`."""
    pairs = [
        {re.sub(r"\[[0-9]*\]|\]", "", key).replace("[", "."): value}
        for key, value in parse_qsl(form, keep_blank_values=True)
    ]
    stored = (
        loads(session.masks.for_log(dump(pairs, ensure_ascii=True), JsonLayout(layout.scopes)).encode())
        if pairs
        else []
    )
    return "&".join(f"{key}={value}".removesuffix("=") for pair in stored for key, value in pair.items())
