"""The nodes of an installation, and giving up one that will not come back."""

from collections import Counter

from sqlalchemy import Connection, delete, func, select

from bastion.audit.dead_nodes import unfinished
from bastion.base.clock import stamp
from bastion.operations.caller import Caller
from bastion.store.relays import LIVE, RelayRegistry
from bastion.store.tables import nodes, relays, sessions
from protocols.contract import Code, Refused


async def listing(caller: Caller) -> list[dict[str, object]]:
    caller.require("admin", "listing nodes")
    await caller.seal_log()
    store = caller.store
    running = Counter(name.partition("/")[0] for name in await RelayRegistry(store, caller.services.clock).poll())

    def read(db: Connection) -> list[dict[str, object]]:
        open_now = select(sessions.c.node, func.count()).where(sessions.c.writer > "").group_by(sessions.c.node)
        open_sessions = {row[0]: row[1] for row in db.execute(open_now)}
        known = {row.name: row for row in db.execute(select(nodes))}
        leader = db.scalar(select(relays.c.node).where(LIVE, relays.c.leads)) if store.shared else store.node
        return [
            {
                "id": name,
                "state": "up" if running[name] else "down",
                "relays": running[name],
                "leads": name == leader and name in running,
                "sessions": open_sessions.get(name, 0),
                "version": known[name].version if name in known else None,
                "started": stamp(known[name].started / 1e6) if name in known else None,
                "seen": stamp(known[name].seen / 1e6) if name in known else None,
            }
            for name in (sorted({*known, *unfinished(db)}) if store.shared else [store.node])
        ]

    return await store.read(read)


async def forget(caller: Caller, name: str) -> int:
    """Returns how many sessions and actions it ended."""
    caller.require("admin", "forgetting a node")
    storage, name = caller.services.storage, name.lower()
    node = next((row for row in await listing(caller) if row["id"] == name), None)
    if node is None:
        raise Refused(Code.NOT_FOUND, f"{name[:64]!r} is not a node; `nodes` lists them")
    if node["state"] == "up":
        raise Refused(Code.USAGE, f"the node {name} is running; stop it first")
    if name == storage.store.node:
        raise Refused(Code.USAGE, f"{name} is this node, which ends its own sessions; forget it from another")
    await caller.commit("storage", change="forget", node=name)
    facts = {**caller.context, "reason": "an administrator forgot it"}
    ended = await caller.in_thread(lambda: storage.sealer.give_up(name, facts, for_good=True))
    await storage.store.write(lambda db: db.execute(delete(nodes).filter_by(name=name)))
    return ended
