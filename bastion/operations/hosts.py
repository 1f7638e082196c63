"""What administrators do with enrolled hosts."""

from sqlalchemy import or_, select

from bastion.base.clock import stamp
from bastion.fleet import rows
from bastion.fleet.rules import EnrolmentRules
from bastion.operations.caller import Caller
from bastion.store.database import Record
from bastion.store.tables import hosts
from protocols.contract import Code, Refused
from protocols.transport.pacing import paced


async def listing(caller: Caller) -> list[dict[str, object]]:
    """The hosts that are live, and those that were removed and may not come back."""
    caller.require("admin", "hosts")
    live = (hosts.c.state == "live") & (hosts.c.expires > int(caller.services.clock.now() * 1e6))
    query = select(hosts).where(or_(live, hosts.c.state == "removed")).order_by(hosts.c.name, hosts.c.seq)
    return [_shown(row, caller.services.inventory.rules) async for row in paced(await caller.rows(query))]


def _shown(row: Record, rules: EnrolmentRules) -> dict[str, object]:
    host, live = rows.registration(row), row.state == "live"
    violation = rules.violation(host)
    target = None if violation else rules.target(host)
    return {
        "id": host.name,
        **rows.facts(row),
        "state": "withdrawn" if live and violation else row.state,
        "reason": violation[1] if live and violation else None,
        "via": target.via if target else None,
        "labels": target.labels if target else host.labels,
        "claims": host.claims,
        "enrolled": stamp(row.enrolled / 1e6),
        "renewed": stamp(row.renewed / 1e6),
        "expires": stamp(row.expires / 1e6) if live else None,
    }


async def remove(caller: Caller, name: str, reason: str | None) -> None:
    caller.require("admin", "hosts remove")
    reason = caller.clean_reason(reason) if reason else None
    services = caller.services
    if not await services.transactions.run(lambda change: rows.remove(change, name.lower(), caller.context, reason)):
        raise Refused(Code.NOT_FOUND, f"no host is enrolled as {name[:200]!r}; `hosts` lists them")
    await services.inventory.poll()


async def readmit(caller: Caller, name: str) -> None:
    caller.require("admin", "hosts readmit")
    if not await caller.services.transactions.run(lambda change: rows.readmit(change, name.lower(), caller.context)):
        raise Refused(Code.NOT_FOUND, f"no host called {name[:200]!r} has been removed; `hosts` lists them")
