from dataclasses import dataclass

from protocols.contract import Action, Permit, Refused, Session, Waiter
from protocols.ssh.channel import Channel


@dataclass(frozen=True)
class PumpContext:
    """What every pump shares: a client's channel and the target's, and the session and permit that join them."""

    session: Session
    permit: Permit
    client: Channel
    target: Channel
    waiter: Waiter

    @property
    def guards_writes(self) -> bool:
        return self.session.view.guards_writes

    async def masks_were_shown(self) -> bool:
        """Whether uploads are worth buffering. If the database cannot say, only those that have stars are stopped."""
        try:
            return await self.session.masks.were_shown()
        except Refused:
            return True

    async def begin(self, action: Action) -> Permit:
        return await self.session.begin(action, self.waiter)

    async def from_client(self) -> bytes:
        self.session.touch()
        return await self.client.read()

    async def from_target(self, *, masked: bool = False) -> bytes:
        """Returns the target's next stdout bytes for the caller to pass on, or none at the end.

        Stderr goes to the client from here, through the permit. With `masked` so does stdout, until its end.
        """
        stream = self.permit.stream
        while True:
            piece = await self.target.take(stream.flush_timeout)
            if piece is None or not piece[0]:
                out, err = await stream.release(last=piece is not None)
                await self.client.write(out)
                await self.client.write(err, True)
                if piece is None:
                    continue
                if stream.spoiled:
                    await self.waiter.tell(stream.spoiled)
                return b""
            data, stderr = piece
            if not (stderr or masked):
                self.session.touch()
                return data
            await self.client.write(await stream.feed(data, stderr=stderr), stderr)
