"""Joins a client's stream to a TCP target."""

from protocols.contract import Action, Claim, Gate, Pair, Stream
from protocols.transport.streams import SocketStream, tunnel
from protocols.transport.tasks import within


async def serve(gate: Gate, claim: Claim, client: Stream) -> None:
    async def dial() -> SocketStream:
        return await SocketStream.over((await session.dial()).socket)

    session = await gate.admit(claim)
    try:
        action = Action((Pair("connect"),), f"connect to {claim.target}")
        if reason := (await within(session, tunnel(session, action, client, dial))).reason:
            # SSH has no way to reset a channel, so the client's own socket ends as usual.
            client.remark(f"{claim.target}: {reason}")
    finally:
        session.close("the connection was closed")
