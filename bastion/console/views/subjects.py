"""Who saw one person's data.

The form is answered with a redirect, so that Back and Reload need no second POST. The address that it leads to has
the form encrypted under the browser's own cookie, which the server does not keep. So the value is in no history or log,
and the address means nothing to anyone else, or after this login.
"""

import base64
import hmac
from dataclasses import replace

import orjson
from cryptography.fernet import Fernet, InvalidToken
from starlette.responses import Response

from bastion.console.page_request import PageRequest, redirect
from bastion.operations import subjects
from protocols.contract import Code, Refused

_FIELDS = ("value", "since", "until")


async def submit(request: PageRequest) -> Response:
    request.caller.require("auditor", "looking up a data subject")
    form = orjson.dumps({name: request.text(name) or "" for name in _FIELDS})
    return redirect("/subjects", form=_cipher(request).encrypt(form).decode())


async def show(request: PageRequest) -> Response:
    request.caller.require("auditor", "looking up a data subject")
    if request.refusal or not (sealed := request.fields.get("form")):
        return await request.render("subjects", findings=None)
    unattributed = "unattributed" in request.fields
    try:
        request = replace(request, fields=_opened(request, sealed))
        since, until = request.period()
        found = await subjects.look_up(request.caller, request.fields["value"], since, until, unattributed=unattributed)
    except Refused as refusal:
        return await request.refused(refusal).render("subjects", findings=None)
    request = replace(request, fields={**request.fields, "value": ", ".join(value.text for value in found.values)})
    return await request.render("subjects", findings=found, sealed=sealed, unattributed=unattributed)


def _cipher(request: PageRequest) -> Fernet:
    secret = request.caller.services.storage.authorities.token_key
    return Fernet(base64.urlsafe_b64encode(hmac.digest(secret, f"subject form {request.cookie}".encode(), "sha256")))


def _opened(request: PageRequest, sealed: str) -> dict[str, str]:
    try:
        return dict(orjson.loads(_cipher(request).decrypt(sealed.encode(errors="replace"))))
    except InvalidToken:
        raise Refused(Code.USAGE, "that look-up is from another login; give the value again") from None
