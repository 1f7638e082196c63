"""Reads a database's tables, under as many of its logins as it takes to see them all."""

import asyncio

from bastion.gate.dial import Dialler
from bastion.policy.snapshot import ConfigSnapshot
from protocols.contract import Code, Malformed, Refused
from protocols.contract.tables import Listing

_LABEL = "bastion catalogue"
_SECONDS = 60


async def list_tables(dialler: Dialler, snapshot: ConfigSnapshot, name: str) -> tuple[list[Listing], bool]:
    """Returns the listings, and whether a login's is lacking. Raises Refused if none could be read."""
    target, listings, failure = snapshot.settings.targets[name], [], None
    for login in sorted(getattr(target, "logins", ())):
        try:
            async with asyncio.timeout(_SECONDS):
                listing = await target.list_tables(await dialler.dial(name, target, login, _LABEL, 0))
        except Refused as refusal:
            failure = refusal
        except (OSError, EOFError, Malformed) as error:
            failure = Refused(Code.UNREACHABLE, f"it stopped answering ({str(error) or 'no reason given'})")
        else:
            if listing.is_whole:
                return [listing], False
            listings.append(listing)
        if failure and failure.code == Code.UNREACHABLE:
            break
    if failure and not listings:
        raise failure
    return listings, failure is not None
