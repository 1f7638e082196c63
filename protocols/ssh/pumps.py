"""Pumps for a shell or a command, and for transfers that pass unchanged."""

import hashlib
from dataclasses import replace
from typing import Protocol

from protocols.contract import Outcome, Refused
from protocols.ssh.context import PumpContext
from protocols.ssh.inputs import StandardInput, reworded
from protocols.ssh.transfers import TransferCommand


class Pump(Protocol):
    """A carrier of a started channel's bytes. Its two directions run independently."""

    async def inbound(self) -> None:
        """Carries from the client to the target, until the client's EOF."""

    async def outbound(self) -> None:
        """Carries from the target to the client, until the target's EOF."""

    def close(self, outcome: Outcome) -> Outcome:
        """Finish whatever the pump began, and add what it knows to the channel's outcome."""


class MaskedPump:
    """The pump for a shell or a command, whose output is masked and recorded."""

    def __init__(self, context: PumpContext, source: StandardInput, *, terminal: bool) -> None:
        self._context = context
        self._source = source
        self._terminal = terminal
        self._sent = 0

    async def inbound(self) -> None:
        stream = self._context.permit.stream
        while data := await self._source.read():
            if self._terminal:
                stream.typed(data)
            else:
                await stream.piped(data)
            self._sent += len(data)
            await self._context.target.write(data)
        await stream.piped(b"", last=True)

    async def outbound(self) -> None:
        await self._context.relay_masked_output()

    def close(self, outcome: Outcome) -> Outcome:
        # On a terminal the count could give away the length of a password.
        return outcome if self._terminal else replace(outcome, sent=self._sent)


class VerbatimPump:
    """The pump for rsync and git, whose bytes pass unchanged. Those that carry the files are counted and hashed."""

    def __init__(self, context: PumpContext, transfer: TransferCommand) -> None:
        self._context = context
        self._transfer = transfer
        self._size = 0
        self._hash = hashlib.sha256()

    async def inbound(self) -> None:
        try:
            await self._check_and_send()
        except Refused as refusal:
            fate = "may be incomplete" if self._transfer.in_place else "is as it was"
            raise reworded(refusal, f"The transfer was stopped, and that file on the host {fate}") from None

    async def _check_and_send(self) -> None:
        upload = self._context.permit.upload(f"what {self._transfer.program} sent")
        while data := await self._context.from_client():
            if self._transfer.verb == "upload":
                await upload.check(data, last=True)
            await self._to_target(data)

    async def _to_target(self, data: bytes) -> None:
        self._count(data, "upload")
        await self._context.target.write(data)

    async def outbound(self) -> None:
        while data := await self._context.from_target():
            self._count(data, "download")
            await self._context.client.write(data)

    def _count(self, data: bytes, verb: str) -> None:
        if verb == self._transfer.verb:
            self._size += len(data)
            self._hash.update(data)

    def close(self, outcome: Outcome) -> Outcome:
        path = " ".join(word.value for word in self._transfer.paths)
        return replace(outcome, path=path, size=self._size, sha256=self._hash.hexdigest())
