"""The two directions of a started channel, which run independently."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from protocols.contract import Action, Outcome, Permit, Refused, Session, Waiter
from protocols.ssh.channel import Channel
from protocols.ssh.inputs import StandardInput, reworded
from protocols.ssh.transfers import TransferCommand


class Pump(Protocol):
    async def inbound(self) -> None:
        """Client to target, until the client's EOF."""

    async def outbound(self) -> None:
        """Target to client, until the target's EOF."""

    def close(self, outcome: Outcome) -> Outcome:
        """Finish whatever the pump began, and add what it knows to the channel's outcome."""


@dataclass(frozen=True)
class PumpContext:
    session: Session
    permit: Permit
    client: Channel
    target: Channel
    waiter: Waiter

    async def begin(self, action: Action) -> Permit:
        return await self.session.begin(action, self.waiter)

    async def from_client(self) -> bytes:
        self.session.touch()
        return await self.client.read()

    async def from_target(self, *, masked: bool = False) -> bytes:
        """The target's next stdout bytes, for the caller to pass on. With `masked`, there are none before the end.

        Everything else goes to the client from here, through the permit: a transfer's stderr is text like any other.
        """
        while True:
            piece = await self.target.take(self.permit.stream.flush_timeout)
            if piece is None or not piece[0]:
                out, err = await self.permit.stream.release(last=piece is not None)
                await self.client.write(out)
                await self.client.write(err, True)
                if piece is None:
                    continue
                if self.permit.stream.spoiled:
                    await self.waiter.tell(self.permit.stream.spoiled)
                return b""
            data, stderr = piece
            if not (stderr or masked):
                self.session.touch()
                return data
            await self.client.write(await self.permit.stream.feed(data, stderr=stderr), stderr)


class MaskedPump:
    """A shell or a command."""

    def __init__(self, ends: PumpContext, source: StandardInput, *, terminal: bool) -> None:
        self._ends = ends
        self._source = source
        self._terminal = terminal
        self._sent = 0

    async def inbound(self) -> None:
        while data := await self._source.read():
            if self._terminal:
                self._ends.permit.stream.typed(data)
            else:
                self._ends.permit.stream.piped(data)
            self._sent += len(data)
            await self._ends.target.write(data)
        self._ends.permit.stream.piped(b"", last=True)

    async def outbound(self) -> None:
        await self._ends.from_target(masked=True)

    def close(self, outcome: Outcome) -> Outcome:
        # On a terminal the count could give away the length of a password.
        return outcome if self._terminal else replace(outcome, sent=self._sent)


class VerbatimPump:
    """rsync and git, whose streams we do not take apart. The one that carries the files is counted and hashed."""

    def __init__(self, ends: PumpContext, transfer: TransferCommand) -> None:
        self._ends = ends
        self._transfer = transfer
        self._size = 0
        self._hash = hashlib.sha256()

    async def inbound(self) -> None:
        upload = self._ends.permit.upload(f"what {self._transfer.program} sent")
        while data := await self._ends.from_client():
            if self._transfer.verb == "upload":
                with self._stopping():
                    await upload.check(data, last=True)
            await self._to_target(data)

    async def _to_target(self, data: bytes) -> None:
        self._note(data, "upload")
        await self._ends.target.write(data)

    @contextlib.contextmanager
    def _stopping(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            fate = "may be incomplete" if self._transfer.in_place else "is as it was"
            raise reworded(refusal, f"The transfer was stopped, and that file on the host {fate}") from None

    async def outbound(self) -> None:
        while data := await self._ends.from_target():
            self._note(data, "download")
            await self._ends.client.write(data)

    def _note(self, data: bytes, verb: str) -> None:
        if verb == self._transfer.verb:
            self._size += len(data)
            self._hash.update(data)

    def close(self, outcome: Outcome) -> Outcome:
        path = " ".join(word.value for word in self._transfer.paths)
        return replace(outcome, path=path, size=self._size, sha256=self._hash.hexdigest())
