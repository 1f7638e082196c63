"""Locking people out, and letting them back."""

from starlette.responses import HTMLResponse, Response

from bastion.console.page_request import PageRequest, go
from bastion.operations import revoking
from protocols.contract import Code, Refused


async def listing(visit: PageRequest) -> Response:
    return await visit.page("locks", rows=await revoking.locks(visit.caller))


async def lock(visit: PageRequest) -> Response:
    user, reason = visit.text("user") or "", visit.fields.get("reason", "")
    own = await revoking.locks_self(visit.caller, user)
    if own and visit.text("confirmed") != user:
        return await visit.page("locks", rows=await revoking.locks(visit.caller), confirming=user)
    done = await revoking.lock(visit.caller, user, reason)
    if own:
        return HTMLResponse(visit.site.templates.render("locked", {}))
    return go("/locks", done="already" if not done["changed"] else "locked" if done["known"] else "unknown")


async def unlock(visit: PageRequest) -> Response:
    try:
        await revoking.unlock(visit.caller, visit.text("name") or "")
    except Refused as refusal:
        if refusal.code != Code.NOT_FOUND:
            raise
        return go("/locks", done="free")
    return go("/locks", done="lifted")
