"""`ca show`, `ca status` and `ca rotate`."""

import asyncio
from dataclasses import asdict

import click

from bastion.cli.io import Invocation
from bastion.cli.tree import VerbGroup, as_json
from bastion.identity.authorities import NAMES
from bastion.operations import rotation

_NAME = click.Choice(NAMES, case_sensitive=False)


@click.group(cls=VerbGroup)
def ca() -> None:
    """The certificate authorities."""


@ca.command()
@click.argument("name", type=_NAME)
@click.pass_obj
async def show(call: Invocation, name: str) -> None:
    """Print the public half of each key that a CA has. Hosts list `targets` in TrustedUserCAKeys."""
    call.caller.require("admin", "ca show")
    authorities = call.caller.services.storage.authorities
    await asyncio.to_thread(authorities.ring, name, reload=True)
    await call.say(authorities.public(name))


@ca.command(short_help="Say where each rotation stands, and what to do next.")
@click.argument("name", type=_NAME, required=False)
@as_json
@click.pass_obj
async def status(call: Invocation, name: str | None, as_json: bool) -> None:
    """Say where each CA's rotation stands, what to do next, and who would be locked out by it."""
    standings = [await rotation.status(call.caller, each) for each in ([name] if name else NAMES)]
    if as_json:
        await call.json([asdict(standing) for standing in standings])
    else:
        await call.say("\n\n".join(map(_told, standings)))


@ca.command(short_help="Replace a CA's key, one step at a time.")
@click.argument("name", type=_NAME)
@click.argument("step", type=click.Choice(rotation.STEPS, case_sensitive=False), required=False)
@click.option("--force", is_flag=True, help="Take the step even if it locks someone out.")
@click.option("--host-key", is_flag=True, help="With `hosts prepare`: replace the bastion's host key as well.")
@as_json
@click.pass_obj
async def rotate(call: Invocation, name: str, step: str | None, force: bool, host_key: bool, as_json: bool) -> None:
    """Replace a CA's key, one step at a time. With no step, prepare, or say where the rotation stands.

    \b
    prepare   A new key is published and trusted. The old one signs.
    switch    The new key signs. The old one is still trusted.
    finish    The old key is destroyed.
    rollback  Undoes the last switch or prepare.
    """
    standing = await rotation.rotate(call.caller, name, step, force=force, host_key=host_key)
    if as_json:
        await call.json(asdict(standing))
    else:
        await call.say(_told(standing))


def _told(standing: rotation.RotationStatus) -> str:
    lines = [("signs" if key == standing.signs else "trusted", key) for key in standing.trusted]
    lines += [("next", standing.next), *(("not yet", obstacle) for obstacle in standing.obstacles)]
    began = f", in a rotation begun at {standing.began}" if standing.began else ""
    return "\n".join([f"{standing.id}: {standing.phase}{began}", *(f"  {key:8} {text}" for key, text in lines)])
