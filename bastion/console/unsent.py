"""A form that was sent after its login had ended. Nothing is done, and what was typed waits in a cookie."""

import base64
import zlib
from collections.abc import Mapping

import orjson
from starlette.requests import Request
from starlette.responses import Response

from bastion.console.context import ConsoleContext
from bastion.operations.caller import LONGEST_REASON
from protocols.contract import Code, Refused

_SECONDS = 900
_MOST_COOKIE_BYTES = 3800
_MOST_BYTES = 16 * 1024
_TYPED = ("reason", "grant", "for", "basis", "user")


class UnsentForm(Refused):
    """The notice on a page whose form has been filled in again with what was not sent."""

    def __init__(self) -> None:
        super().__init__(Code.UNSENT, "Your login had ended, so nothing was done. Check the form, and send it again.")


def keep(console: ConsoleContext, response: Response, path: str, form: Mapping[str, str]) -> None:
    """Only forms with a reason are kept, masked. The others contain filters, or a person's data."""
    typed = {name: form[name][:LONGEST_REASON] for name in _TYPED if name in form and "reason" in form}
    for name in typed.keys() & {"reason", "basis"}:
        typed[name] = console.services.config.snapshot.redact(typed[name])
    for fields in (typed, {}):
        value = base64.urlsafe_b64encode(zlib.compress(orjson.dumps([path, fields]))).decode().rstrip("=")
        if len(value) <= _MOST_COOKIE_BYTES:
            console.set_cookie(response, "unsent", value, _SECONDS)
            return


def kept(console: ConsoleContext, request: Request) -> dict[str, str] | None:
    """What was typed, if this is the page that it was typed on. It only ever fills a form in."""
    try:
        packed = base64.urlsafe_b64decode(console.cookie(request, "unsent") + "==")
        path, fields = orjson.loads(zlib.decompressobj().decompress(packed, _MOST_BYTES))
        return {name: str(fields[name]) for name in _TYPED if name in fields} if path == request.scope["path"] else None
    except (ValueError, TypeError, zlib.error):
        return None


def forget(console: ConsoleContext, response: Response) -> None:
    console.set_cookie(response, "unsent", "", 0)
