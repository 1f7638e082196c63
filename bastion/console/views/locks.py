"""Locking people out, and letting them back."""

from starlette.responses import HTMLResponse, Response

from bastion.console.page_request import PageRequest, redirect
from bastion.operations import revoking
from protocols.contract import Code, Refused


async def listing(request: PageRequest) -> Response:
    return await request.render("locks", rows=await revoking.locks(request.caller))


async def lock(request: PageRequest) -> Response:
    user, reason = request.text("user") or "", request.fields.get("reason", "")
    own = await revoking.locks_self(request.caller, user)
    if own and request.text("confirmed") != user:
        return await request.render("locks", rows=await revoking.locks(request.caller), confirming=user)
    done = await revoking.lock(request.caller, user, reason)
    if own:
        return HTMLResponse(request.console.templates.render("locked", {}))
    return redirect("/locks", done="already" if not done["changed"] else "locked" if done["known"] else "unknown")


async def unlock(request: PageRequest) -> Response:
    try:
        await revoking.unlock(request.caller, request.text("name") or "")
    except Refused as refusal:
        if refusal.code != Code.NOT_FOUND:
            raise
        return redirect("/locks", done="free")
    return redirect("/locks", done="lifted")
