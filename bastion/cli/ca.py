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
async def show(call: Invocation, name: str) -> None:
    """Print the public half of each key that a CA has. Hosts list `targets` in TrustedUserCAKeys."""
    call.caller.require("admin", "ca show")
    authorities = call.caller.services.storage.authorities
    await asyncio.to_thread(authorities.ring, name, reload=True)
    await call.say(authorities.public(name))


@ca.command(short_help="Say where each rotation stands, and what to do next.")
@click.argument("name", type=_NAME, required=False)
@as_json
async def status(call: Invocation, name: str | None) -> None:
    """Say where each CA's rotation stands, what to do next, and who would be locked out by it."""
    statuses = [await rotation.status(call.caller, each) for each in ([name] if name else NAMES)]
    await call.show([asdict(found) for found in statuses], "\n\n".join(map(_as_text, statuses)))


@ca.command(short_help="Replace a CA's key, one step at a time.")
@click.argument("name", type=_NAME)
@click.argument("step", type=click.Choice(rotation.STEPS, case_sensitive=False), required=False)
@click.option("--force", is_flag=True, help="Take the step even if it locks someone out.")
@click.option("--host-key", is_flag=True, help="With `hosts prepare`: replace the bastion's host key as well.")
@as_json
async def rotate(call: Invocation, name: str, step: str | None, force: bool, host_key: bool) -> None:
    """Replace a CA's key, one step at a time. With no step, prepare, or say where the rotation stands.

    \b
    prepare   A new key is published and trusted. The old one signs.
    switch    The new key signs. The old one is still trusted.
    finish    The old key is destroyed.
    rollback  Undoes the last switch or prepare.
    """
    found = await rotation.rotate(call.caller, name, step, force=force, host_key=host_key)
    await call.show(asdict(found), _as_text(found))


def _as_text(found: rotation.RotationStatus) -> str:
    lines = [("signs" if key == found.signs else "trusted", key) for key in found.trusted]
    lines += [("next", found.next), *(("not yet", obstacle) for obstacle in found.obstacles)]
    began = f", in a rotation begun at {found.began}" if found.began else ""
    return "\n".join([f"{found.id}: {found.phase}{began}", *(f"  {key:8} {text}" for key, text in lines)])
