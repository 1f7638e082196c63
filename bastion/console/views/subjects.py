"""Who saw one person's data.

The form is answered with a redirect, so that Back and Reload need no second POST. The address that it leads to holds
the form encrypted under the browser's own cookie, which the server does not keep. So the value is in no history or log,
and the address means nothing to anyone else, or after this login.
"""

import base64
import hmac
from dataclasses import replace

import orjson
from cryptography.fernet import Fernet, InvalidToken
from starlette.responses import Response

from bastion.console.filters import read_period
from bastion.console.page_request import PageRequest, go
from bastion.operations import subjects
from protocols.contract import Code, Refused

_FIELDS = ("value", "since", "until")


async def submit(visit: PageRequest) -> Response:
    visit.caller.require("auditor", "looking up a data subject")
    form = orjson.dumps({name: visit.text(name) or "" for name in _FIELDS})
    return go("/subjects", form=_cipher(visit).encrypt(form).decode())


async def show(visit: PageRequest) -> Response:
    visit.caller.require("auditor", "looking up a data subject")
    if visit.refusal or not (sealed := visit.fields.get("form")):
        return await visit.page("subjects", findings=None)
    unattributed = "unattributed" in visit.fields
    try:
        visit = replace(visit, fields=_opened(visit, sealed))
        since, until = read_period(visit)
        found = await subjects.look_up(visit.caller, visit.fields["value"], since, until, unattributed=unattributed)
    except Refused as refusal:
        return await visit.refused(refusal).page("subjects", findings=None)
    visit = replace(visit, fields={**visit.fields, "value": ", ".join(value.text for value in found.values)})
    return await visit.page("subjects", findings=found, sealed=sealed, unattributed=unattributed)


def _cipher(visit: PageRequest) -> Fernet:
    key = hmac.digest(
        visit.caller.services.storage.authorities.token_key, f"subject form {visit.cookie}".encode(), "sha256"
    )
    return Fernet(base64.urlsafe_b64encode(key))


def _opened(visit: PageRequest, sealed: str) -> dict[str, str]:
    try:
        return dict(orjson.loads(_cipher(visit).decrypt(sealed.encode(errors="replace"))))
    except InvalidToken:
        raise Refused(Code.USAGE, "that look-up is from another login; give the value again") from None
