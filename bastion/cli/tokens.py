"""`token` and `tokens`."""

import click

from bastion.base.clock import stamp
from bastion.cli.io import Invocation
from bastion.cli.tree import Verb, as_json
from bastion.operations import access
from bastion.operations.instructions import Instructions
from protocols.contract.route import read_route


@click.command(cls=Verb, short_help="Print a token for one target.")
@click.argument("target", metavar="[LOGIN+]TARGET")
@click.option("--for", "length", metavar="TIME", help="How long it lasts: 1h by default, and never past your login.")
@click.option("--once", is_flag=True, help="It opens one session only.")
async def token(call: Invocation, target: str, length: str | None, once: bool) -> None:
    """Print a token for one target, to give its listener as the password."""
    await call.say(await access.token(call.caller, target, length, once=once))
    name = read_route(target).target.lower()
    for place in (place for place in access.reachable(call.caller) if place.target == name):
        if (url := Instructions(call.caller.services.config.settings).listener_url(place)) is None:
            await call.note(f"no listener here takes a token for {name}; `config {name}` shows the way by a tunnel")
        elif call.streams.width:
            await call.note(f"it is for {url}")


@click.command(cls=Verb, short_help="List tokens that can still be used.")
@as_json
async def tokens(call: Invocation) -> None:
    """List your tokens that can still be used, or everyone's if you are an administrator."""
    caller = call.caller
    rows = [
        {
            "id": row.id,
            "user": row.identity["user"],
            **{key: getattr(row, key) for key in ("target", "login", "once")},
            "expires": stamp(row.expires / 10**6),
        }
        for row in await caller.services.tokens.live(None if "admin" in caller.roles else caller.user)
    ]
    await call.listing(rows, ("id", "user", "target", "login", "expires", "once"), "there are no tokens")
