"""Joins a client's stream to a TCP target."""

import asyncio

from protocols.contract import Action, Claim, Gate, Outcome, Pair, Refused, Session, Stream
from protocols.streams import SocketStream, Splice
from protocols.tasks import within


async def serve(gate: Gate, claim: Claim, client: Stream) -> None:
    session = await gate.admit(claim)
    try:
        await within(session, _connect(session, claim, client))
    finally:
        session.close("the connection was closed")


async def _connect(session: Session, claim: Claim, client: Stream) -> None:
    # Connecting is itself the action, so the permit comes before the dial.
    permit = await session.begin(Action((Pair("connect"),), f"connect to {claim.target}"))
    try:
        upstream = await session.dial()
    except Refused as refusal:
        permit.finish(Outcome("failed", reason=str(refusal)))
        raise
    reader, writer = await asyncio.open_connection(sock=upstream.socket)
    # With no buffer of its own, a write that has returned cannot be lost to the abort below.
    writer.transport.set_write_buffer_limits(0)
    splice = Splice(client, SocketStream(reader, writer), session.touch)
    try:
        await splice.run()
    finally:
        writer.transport.abort()
        permit.finish(splice.outcome)
