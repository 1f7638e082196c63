"""A session channel as the bastion's own verbs see it: input, two outputs, and the user's agent."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any, cast

import asyncssh

from protocols.ssh.channel import Channel
from protocols.ssh.channel_setup import ChannelSetup
from protocols.transport.tasks import forever

AGENT = b"auth-agent@openssh.com"
_AGENT_SECONDS = 30
_MAX_AGENT_REPLY = 256 * 1024


class VerbChannel:
    def __init__(self, start: ChannelSetup, user_name: str) -> None:
        self.user_name = user_name
        self._start = start

    @property
    def width(self) -> int | None:
        """Of the terminal, if there is one."""
        return (self._start.terminal.width or 80) if self._start.terminal else None

    @property
    def has_agent(self) -> bool:
        return self._start.agent

    async def read(self) -> bytes:
        return await self._start.channel.read()

    async def interrupted(self) -> None:
        """Returns on Ctrl-C."""
        if not await self._start.gives_up():
            await forever()

    async def write(self, data: bytes, stderr: bool = False) -> None:
        await self._start.channel.write(data, stderr)

    @contextlib.asynccontextmanager
    async def agent(self) -> AsyncIterator[asyncssh.SSHAgentClient]:
        async with asyncio.timeout(_AGENT_SECONDS):
            channel = await Channel.open(self._start.channel.link, AGENT)
            try:
                yield await asyncssh.connect_agent(cast(Any, _AgentPipe(channel)))
            finally:
                channel.close()


class _AgentPipe:
    """The reader and writer that asyncssh's agent client wants, over one of our channels."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._outgoing = self._incoming = b""
        self.close = channel.close

    async def open_agent_connection(self) -> tuple["_AgentPipe", "_AgentPipe"]:
        return self, self

    def write(self, data: bytes) -> None:
        self._outgoing += data

    async def readexactly(self, size: int) -> bytes:
        outgoing, self._outgoing = self._outgoing, b""
        await self._channel.write(outgoing)
        while len(self._incoming) < size:
            if size > _MAX_AGENT_REPLY or not (data := await self._channel.read()):
                raise EOFError("the agent gave no usable answer")
            self._incoming += data
        taken, self._incoming = self._incoming[:size], self._incoming[size:]
        return taken

    async def wait_closed(self) -> None:
        """There is nothing to wait for: closing a channel is only a message."""
