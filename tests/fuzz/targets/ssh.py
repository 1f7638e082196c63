"""The pumps run whole, between two tapes, for a session that may do everything."""

import contextlib
import shlex
from types import SimpleNamespace

from protocols.contract import Malformed, Pair, Refused
from protocols.ssh import describe, sftp_wire
from protocols.ssh.channel_setup import ChannelSetup
from protocols.ssh.paths import readable
from protocols.ssh.scp import ScpPump
from protocols.ssh.sftp import SftpPump
from protocols.ssh.transfers import recognise
from protocols.ssh.wire import PacketReader, string, uint32
from tests.fuzz.target import Tape, same_however_cut, target

_REQUESTS = (b"pty-req", b"env", b"window-change", b"signal", b"exec", b"subsystem", b"shell", b"break", b"x11-req")


class _Context:
    """Also the session, its paths and every permit. It keeps what the gate is told."""

    def __init__(self, choice, from_client, from_target):
        self.client, self.target = Tape(from_client), Tape(from_target)
        self.from_client, self.from_target = self.client.read, self.target.read
        self.session = self.masks = self
        self.checks_paths = self.guards_writes = False
        self.refuse = Refused
        self.told = []
        self._downloads = bool(choice & 2)

    def allows(self, verb, path=None):
        return verb != "download" or self._downloads

    def text(self, text):
        return text

    async def pairs(self, verb, path, **_):
        return [Pair(verb, readable(path))]

    async def takes_files(self, path):
        return True

    async def begin(self, action):
        self.told.append(action.text.encode())
        return self

    def finish(self, outcome):
        self.told.append(outcome)


def _by_turns(*coroutines):
    """Runs each until it ends, or until all of them wait for one another."""
    running = list(coroutines)
    try:
        while running:
            for coroutine in list(running):
                try:
                    coroutine.send(None)
                except StopIteration:
                    running.remove(coroutine)
    finally:
        for coroutine in coroutines:
            coroutine.close()


def _sftp(kind, number, *fields):
    return string(bytes([kind]) + uint32(number) + b"".join(fields))


class _Turn:
    def __await__(self):
        yield


class _Exchanges(_Context):
    """Packets are a request and its reply by turns."""

    def __init__(self, choice, packets):
        super().__init__(choice, [_sftp(sftp_wire.INIT, 3), *packets[::2]], [_sftp(sftp_wire.VERSION, 3)])
        self._replies = iter(packets[1::2])
        self.from_client, self.from_target = self._request, self._reply

    async def _request(self):
        await _Turn()
        return await self.client.read()

    async def _reply(self):
        await _Turn()
        return await self.target.read() or next(self._replies, b"")


_OK, _HANDLE = uint32(0) + string("") * 2, string("h")


@target(
    Malformed,
    seeds=[
        _sftp(sftp_wire.OPEN, 1, string("/a"), uint32(3), uint32(0))
        + _sftp(sftp_wire.HANDLE, 1, _HANDLE)
        + _sftp(sftp_wire.READ, 2, _HANDLE, bytes(8), uint32(9))
        + _sftp(sftp_wire.DATA, 2, string("abc"))
        + _sftp(sftp_wire.WRITE, 3, _HANDLE, bytes(8), string("abc"))
        + _sftp(sftp_wire.STATUS, 3, _OK)
        + _sftp(sftp_wire.EXTENDED, 4, string("copy-data"), _HANDLE, bytes(16), _HANDLE, bytes(8))
        + _sftp(sftp_wire.STATUS, 4, _OK)
        + _sftp(sftp_wire.CLOSE, 5, _HANDLE)
        + _sftp(sftp_wire.STATUS, 5, _OK),
        _sftp(sftp_wire.OPENDIR, 1, string("/"))
        + _sftp(sftp_wire.HANDLE, 1, _HANDLE)
        + _sftp(sftp_wire.READDIR, 2, _HANDLE)
        + _sftp(sftp_wire.NAME, 2, uint32(1), string("a") * 2, uint32(0x80000004), uint32(0o644), uint32(0))
        + _sftp(sftp_wire.RENAME, 3, string("a"), string("b"))
        + _sftp(sftp_wire.STATUS, 3, _OK),
    ],
)
def sftp(choice, data):
    fields, packets = PacketReader(data), []
    with contextlib.suppress(Malformed):
        # Fewer than may be in flight, since the pump would rightly wait for the target.
        while len(packets) < 4000:
            packets.append(string(fields.string()))
    context = _Exchanges(choice, packets)
    pump = SftpPump(context, context)
    try:
        _by_turns(pump.inbound(), pump.outbound())
    finally:
        pump.close(None)


class _Acknowledged(ScpPump):
    """The receiver's answers are read when they are due, so that no event loop is needed."""

    async def _accepted(self):
        self._answers.put_nowait(await self._answer(self._receiver, from_target=self._uploads))
        return await super()._accepted()


@target(Malformed, seeds=[b"T1 0 1 0\nD0755 0 d\nC0644 3 a\nabc\0E\n\1no\nC0644 1 b\nx\1lost\n"])
def scp(choice, data):
    def carried(pieces):
        answers = [b"\0" * (choice // 8), b"\1refused\n" * bool(choice & 4), b"\0" * len(data), b"\0"]
        answers = [b"".join(answers)]
        context = _Context(choice, *((pieces, answers) if choice & 1 else (answers, pieces)))
        pump = _Acknowledged(context, context, recognise(b"scp -r -t /in" if choice & 1 else b"scp -r -f /out/*"))
        _by_turns(pump._records())
        pump.close(None)
        return context.told, context.client.written, context.target.written

    same_however_cut(carried, choice, data, Malformed)


@target(
    Malformed,
    seeds=[
        b"\0"
        + string(string("xterm") + uint32(80) + uint32(24) + bytes(8) + string("\0"))
        + b"\1"
        + string(string("LANG") + string("C"))
        + b"\2"
        + string(bytes(16))
        + b"\4"
        + string(string("ls"))
    ],
)
def ssh_requests(choice, data):
    channel, fields = SimpleNamespace(accept=lambda: None), PacketReader(data)
    setup, left = ChannelSetup(channel), len(data)
    while left:
        name, payload = _REQUESTS[fields.take(1)[0] % len(_REQUESTS)], fields.string()
        channel.on_request(name, payload)
        left -= 5 + len(payload)
    action = describe.run(setup)
    "".join([action.text, *action.arguments, *action.in_full()]).encode()


@target(
    seeds=[
        b"scp -r -f -- a\\ b 'c d' *.txt",
        b'rsync --server --sender -vlogDtpre.iLsfxC --timeout=5 --link-dest "x" . ~/a',
        b"git-upload-pack '/srv/a.git'",
        b"git receive-pack a",
    ]
)
def transfer_commands(choice, data):
    if transfer := recognise(data):
        words = shlex.split(transfer.command[:4096].decode("latin-1")) if len(transfer.command) <= 4096 else None
        paths = [path.value.encode(errors="surrogateescape").decode("latin-1") for path in transfer.paths]
        assert words is None or all(path in words or f"./{path}" in words for path in paths), (
            "a shell reads it otherwise"
        )
