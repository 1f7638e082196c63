from dataclasses import dataclass

from protocols.contract import Action, Permit, Refused, Session, Waiter
from protocols.ssh.channel import Channel
from protocols.transport.streams import CHUNK

# Masking, recording and sending each cost something for a piece, whatever its size.
_AT_ONCE = 8 * CHUNK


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

    async def relay_masked_output(self) -> None:
        """Passes stdout and stderr through the permit to the client, until the target's EOF."""
        await self._relay(mask_stdout=True)

    async def from_target(self) -> bytes:
        """Returns the next stdout bytes of a transfer, or none at the end. Stderr is masked and sent meanwhile."""
        return await self._relay(mask_stdout=False)

    async def _relay(self, *, mask_stdout: bool) -> bytes:
        stream = self.permit.stream
        while True:
            piece = await self.target.take(stream.flush_timeout, _AT_ONCE if mask_stdout else CHUNK)
            (data, stderr), timed_out = piece or (b"", False), piece is None
            if not data:
                out, err = await stream.release(last=not timed_out)
                await self.client.write(out)
                await self.client.write(err, True)
                if timed_out:
                    continue
                if stream.spoiled:
                    await self.waiter.tell(stream.spoiled)
                return b""
            if not (stderr or mask_stdout):
                self.session.touch()
                return data
            await self.client.write(await stream.feed(data, stderr=stderr), stderr)
