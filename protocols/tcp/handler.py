"""Joins a client's stream to a TCP target."""

from protocols.contract import Action, Claim, Gate, Outcome, Pair, Refused, Session, Stream
from protocols.transport.streams import SocketStream, Splice, TunnelWaiter
from protocols.transport.tasks import within


async def serve(gate: Gate, claim: Claim, client: Stream) -> None:
    session = await gate.admit(claim)
    try:
        await within(session, _connect(session, claim, client))
    finally:
        session.close("the connection was closed")


async def _connect(session: Session, claim: Claim, client: Stream) -> None:
    # Connecting is itself the action, so the permit comes before the dial.
    permit = await session.begin(Action((Pair("connect"),), f"connect to {claim.target}"), TunnelWaiter(client))
    try:
        upstream = await session.dial()
    except Refused as refusal:
        permit.finish(Outcome("failed", reason=str(refusal)))
        raise
    target = await SocketStream.over(upstream.socket)
    splice = Splice(client, target, session.touch)
    try:
        await splice.run()
        if reason := splice.outcome.reason:
            # SSH has no way to reset a channel, so the client's own socket ends as usual.
            client.remark(f"{claim.target}: {reason}")
    finally:
        target.close()
        permit.finish(splice.outcome)
