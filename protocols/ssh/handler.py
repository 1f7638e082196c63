"""Takes one channel through the gate to its target."""

import asyncio
import contextlib

from protocols.contract import Action, Code, Malformed, Outcome, Pair, Permit, Refused, Session
from protocols.ssh import commands, describe, inputs, pumps, rsync, scp, sftp
from protocols.ssh.channel import Channel
from protocols.ssh.channel_setup import ChannelSetup
from protocols.ssh.paths import PathResolver
from protocols.ssh.session import SshSession
from protocols.ssh.transfers import TransferCommand, recognise, wrapped_upload
from protocols.ssh.wire import PacketReader, string, text, uint32
from protocols.transport.streams import Splice, TunnelWaiter
from protocols.transport.tasks import first, forever

# How long a target gets to take the input that a client sent before it left.
LAST_INPUT_SECONDS = 3
# The exit status of what the bastion refuses.
REFUSED = 126
_STOPPING_SECONDS = 2
# The most that Linux passes to a shell as one argument.
MAX_COMMAND = 128 * 1024
# Other variables (LD_PRELOAD, BASH_ENV, GIT_CONFIG_*) could make a transfer program do something else.
_TRANSFER_VARIABLES = (b"LANG", b"GIT_PROTOCOL")

# The target's `exit-status` or `exit-signal` request, to be passed on.
Ending = tuple[bytes, bytes]


async def relay(hop: SshSession, start: ChannelSetup, *, keep_open: bool = False) -> Ending | None:
    """Run a shell, command or subsystem. With `keep_open`, the client's channel can be used again afterwards."""
    return await hop.use(lambda session: _Relay(hop, session, start, keep_open).run())


async def forward(hop: SshSession, client: Channel, host: str, port: int) -> None:
    """Reach a port on the target's own loopback. The target dials it."""

    async def job(session: Session) -> None:
        action = Action((Pair("forward", str(port)),), f"forward to {host} port {port}")
        permit = await session.begin(action, TunnelWaiter(client))
        try:
            target = await hop.open(b"direct-tcpip", string(host) + uint32(port) + string("127.0.0.1") + uint32(0))
        except Refused as refusal:
            permit.finish(Outcome("failed", reason=str(refusal)))
            raise
        splice = Splice(client, target, session.touch)
        try:
            await splice.run()
        finally:
            target.close()
            permit.finish(splice.outcome)

    await hop.use(job)


class _Relay:
    def __init__(self, hop: SshSession, session: Session, start: ChannelSetup, keep_open: bool) -> None:
        self._hop = hop
        self._session = session
        self._start = start
        self._keep_open = keep_open
        self._ending: Ending | None = None
        self._sftp = (start.kind, start.argument) == (b"subsystem", b"sftp")
        # On a terminal a transfer program is just a command, whose output is masked.
        self._transfer: TransferCommand | None = None
        if start.kind == b"exec" and not start.terminal:
            self._transfer = recognise(start.argument)
            if not self._transfer and session.view.allows("upload", "/"):
                self._transfer = wrapped_upload(start.argument)
        self._copies = self._sftp or self._transfer is not None

    async def run(self) -> Ending | None:
        if len(self._start.argument) > MAX_COMMAND:
            raise self._session.refuse(Code.TOO_LARGE, f"a command may be at most {MAX_COMMAND} bytes long")
        with contextlib.closing(PathResolver(self._hop, self._session)) as paths:
            if self._transfer:
                action = await describe.transfer(self._transfer, paths)
            else:
                action = describe.sftp(self._session) if self._sftp else describe.run(self._start)
            permit = await self._begin(action)
            pump: pumps.Pump | None = None
            outcome = Outcome("interrupted")
            try:
                source = self._input(permit)
                with contextlib.closing(await self._hop.open(b"session")) as target:
                    pump = await self._pump(permit, paths, target, source)
                    if wait := await self._wait():
                        await source.read_ahead(wait)
                    await self._launch(permit, target)
                    await self._carry_or_stop(pump, target)
                outcome = self._outcome(permit.stream.spoiled or (source.dropped if action.command else None))
            except Malformed as error:
                outcome = Outcome("failed", reason=str(error))
                raise self._session.refuse(Code.MALFORMED, f"the transfer was stopped: {error}") from None
            except Refused as refusal:
                outcome = Outcome("failed", reason=str(refusal))
                raise
            finally:
                self._start.listen(None)
                self._hop.terminals.discard(self._start.channel)
                permit.finish(pump.close(outcome) if pump else outcome)
        return self._ending

    async def _begin(self, action: Action) -> Permit:
        try:
            return await self._session.begin(action, self._start)
        except Refused as refusal:
            if Pair("forward") in action.pairs and refusal.code == Code.DENIED:
                why = "mosh opens a shell that the bastion can neither mask nor record, so it needs forward"
                raise Refused(refusal.code, f"{why}: {refusal}") from None
            if not (self._sftp and action.pairs and refusal.code == Code.DENIED):
                raise
            # The gate names the first verb that is missing, and we cannot know yet which one the user wants.
            raise Refused(refusal.code, f"copying files needs upload or download, and {refusal}") from None

    def _input(self, permit: Permit) -> inputs.StandardInput:
        if self._start.terminal:
            return inputs.TerminalInput(self._session, permit, self._start.channel, self._start)
        return inputs.StandardInput(self._session, permit, self._start.channel)

    async def _wait(self) -> inputs.ReadAheadTimeouts | None:
        """How long to wait for input before the command starts, and so before it can truncate a file."""
        start = self._start
        if self._copies or not self._session.view.guards_writes or (start.terminal and start.kind == b"shell"):
            return None
        # The mask may not have been shown yet, as in `ssh a cat f | sed ... | ssh b 'cat > f'`.
        if stores := commands.stores_input(text(start.argument)):
            # On a terminal, someone may be waiting for sudo's prompt.
            return inputs.PATIENT if stores == "at once" and not start.terminal else inputs.BOUNDED
        return inputs.BRIEF if await inputs.masks_were_shown(self._session) else None

    async def _pump(
        self, permit: Permit, paths: PathResolver, target: Channel, source: inputs.StandardInput
    ) -> pumps.Pump:
        ends = pumps.PumpContext(self._session, permit, self._start.channel, target, self._start)
        if self._sftp:
            return sftp.SftpPump(ends, paths, lambda: self._session.view.guards_writes)
        unreadable = rsync.is_unreadable(self._start.argument, recognised=self._transfer is not None)
        if unreadable and await inputs.masks_were_shown(self._session):
            raise self._session.refuse(Code.UNSUPPORTED, rsync.UNREADABLE)
        if self._transfer is None:
            return pumps.MaskedPump(ends, source, terminal=self._start.terminal is not None)
        if self._transfer.program == "scp":
            return scp.ScpPump(ends, paths, self._transfer, lambda: self._session.view.guards_writes)
        if (self._transfer.program, self._transfer.verb) == (
            "rsync",
            "upload",
        ) and await inputs.masks_were_shown(self._session):
            return rsync.RsyncPump(ends, self._transfer)
        return pumps.VerbatimPump(ends, self._transfer)

    async def _launch(self, permit: Permit, target: Channel) -> None:
        start = self._start
        target.on_request = self._target_requested
        for name, value in start.environment.items():
            if not self._copies or name in _TRANSFER_VARIABLES or name.startswith(b"LC_"):
                target.request(b"env", string(name) + string(value))
        if start.agent and not self._copies:
            await self._offer_agent(target)

        def pass_on(name: bytes, payload: bytes) -> None:
            if name == b"window-change":
                permit.stream.resize(*PacketReader(payload).size())
            target.request(name, payload)

        sent = start.pty_request
        if start.terminal and not self._copies and not await target.ask(b"pty-req", sent):
            await start.notice(f"{self._hop.target} gave no terminal")
        argument = self._transfer.command if self._transfer else start.argument
        if not await target.ask(start.kind, b"" if start.kind == b"shell" else string(argument)):
            raise Refused(Code.FAILED, f"{self._hop.target} would not start the {start.kind.decode()} request")
        if start.terminal:
            # The window may have changed while the action waited for its permit or for the target.
            permit.stream.resize(start.terminal.width, start.terminal.height)
            self._hop.terminals.add(start.channel)
            if start.pty_request != sent:
                target.request(b"window-change", start.window)
        start.listen(pass_on)

    async def _offer_agent(self, target: Channel) -> None:
        """A refused agent costs the agent, not the command: many people forward theirs everywhere."""
        try:
            permit = await self._session.begin(Action((Pair("agent"),), "forward the agent"), self._start)
        except Refused as refusal:
            if refusal.code == Code.CANCELLED:
                raise
            await self._start.notice(f"going on without your agent: {refusal}")
            return
        permit.finish(Outcome("ok"))
        self._hop.agent_allowed = True
        target.request(b"auth-agent-req@openssh.com")

    def _target_requested(self, name: bytes, payload: bytes) -> bool:
        if name == b"exit-status":
            self._ending = name, PacketReader(payload).take(4)
        elif name == b"exit-signal":
            # Its free text would be a way round the masks, and sshd leaves it empty.
            fields = PacketReader(payload)
            signal = bytes(byte for byte in fields.string()[:32] if byte >= ord("@") or byte in b".12")
            self._ending = name, string(signal) + fields.take(1) + string("") + string("")
        elif name in (b"eow@openssh.com", b"xon-xoff") and not self._keep_open:
            self._start.channel.request(name, payload[:1])
        else:
            return False
        return True

    async def _carry_or_stop(self, pump: pumps.Pump, target: Channel) -> None:
        try:
            await self._carry(pump, target)
        except Refused as refusal:
            if refusal.code in (Code.DENIED, Code.UNAVAILABLE) and not self._copies:
                # To `cat > new && mv new old`, a closed channel looks like the end of its input.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_STOPPING_SECONDS):
                        if await target.ask(b"signal", string("HUP" if self._start.terminal else "TERM")):
                            await target.wait_closed()
            raise

    async def _carry(self, pump: pumps.Pump, target: Channel) -> None:
        client = self._start.channel

        delivered = asyncio.Event()

        async def inbound() -> None:
            with contextlib.suppress(ConnectionError):
                await pump.inbound()
                target.write_eof()
            delivered.set()
            await forever()

        async def outbound() -> None:
            try:
                await pump.outbound()
            except ConnectionError:
                await forever()
            if not self._keep_open and not (target.gone and self._ending is None):
                client.write_eof()
            await target.wait_closed()
            if self._ending is None and self._hop.over:
                raise Refused(Code.TARGET_LOST, f"the connection to {self._hop.target} was lost")

        async def abandoned() -> None:
            await client.wait_closed()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(delivered.wait(), LAST_INPUT_SECONDS)
            if not client.gone:
                # OpenSSH closes as soon as both ways have ended, and then waits for the exit status.
                target.close()
                await target.wait_closed()

        await first(inbound(), outbound(), abandoned())

    def _outcome(self, fault: str | None) -> Outcome:
        """With a `fault`, the command must not look as if it had succeeded, whatever its own status."""
        if fault and self._ending in (None, (b"exit-status", uint32(0))):
            self._ending = b"exit-status", uint32(REFUSED)
        if self._ending is None:
            return Outcome("interrupted")
        name, payload = self._ending
        if name == b"exit-signal":
            return Outcome("failed", signal=PacketReader(payload).text(), reason=fault)
        status = PacketReader(payload).uint32()
        return Outcome("failed" if status else "ok", status=status, reason=fault)
