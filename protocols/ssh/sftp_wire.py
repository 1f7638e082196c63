"""SFTP version 3 (draft-ietf-secsh-filexfer-02, and OpenSSH's PROTOCOL for the extensions)."""

from collections.abc import Callable

from protocols.contract import Malformed
from protocols.ssh.wire import PacketReader, string, uint32
from protocols.transport.buffered import ReceiveBuffer

INIT, VERSION, OPEN, CLOSE, READ, WRITE, LSTAT, FSTAT, SETSTAT, FSETSTAT = range(1, 11)
OPENDIR, READDIR, REMOVE, MKDIR, RMDIR, REALPATH, STAT, RENAME, READLINK, SYMLINK = range(11, 21)
STATUS, HANDLE, DATA, NAME, ATTRS = range(101, 106)
EXTENDED = 200
OK, NO_SUCH_FILE, PERMISSION_DENIED, FAILURE, UNSUPPORTED = 0, 2, 3, 4, 8
FLAG_READ, FLAG_WRITE, FLAG_TRUNCATE, FLAG_EXCLUSIVE = 0x01, 0x02, 0x10, 0x20
HAS_SIZE, HAS_MODE = 1, 4

# OpenSSH's own limit is 256 KiB.
MAX_PACKET = 1024 * 1024
MAX_PATH = 4096


async def read_packet(source: ReceiveBuffer) -> bytes:
    """Returns a packet without its length. Raises EOFError at the end."""
    size = int.from_bytes(await source.exactly(4))
    if not 5 <= size <= MAX_PACKET:
        raise Malformed(f"an SFTP packet claims {size} bytes; the limit is {MAX_PACKET}")
    return await source.exactly(size)


def status(number: int, code: int, message: str) -> bytes:
    return bytes([STATUS]) + uint32(number) + uint32(code) + string(message) + string("")


def failure(reply: bytes) -> str | None:
    code = PacketReader(reply, 5).uint32()
    return None if code == OK else f"the target answered with SFTP status {code}"


def path(data: bytes) -> str:
    """Keeps every byte, so that the name that is checked is the name that is used."""
    if b"\0" in data:
        raise Malformed("a path holds a NUL")
    if len(data) > MAX_PATH:
        raise Malformed(f"a path is longer than {MAX_PATH} bytes")
    return data.decode(errors="surrogateescape")


def attributes(reader: PacketReader) -> tuple[bytes, int | None]:
    """One set of attributes, without extended ones, and the mode in it."""
    flags = reader.uint32()
    before = reader.take(8 * bool(flags & 1) + 8 * bool(flags & 2))
    mode = reader.take(4 * bool(flags & 4))
    times = reader.take(8 * bool(flags & 8))
    if flags & 0x80000000:
        for _ in range(2 * reader.uint32()):
            reader.string()
    return uint32(flags & 15) + before + mode + times, int.from_bytes(mode) if mode else None


def rename_entries(packet: bytes, change: Callable[[str], str]) -> bytes:
    """A NAME reply with each name and its long form changed."""
    reader = PacketReader(packet, 5)
    parts = [packet[:9]]
    for _ in range(reader.uint32()):
        for _ in range(2):
            parts.append(string(change(reader.string().decode(errors="replace"))))
        parts.append(attributes(reader)[0])
    return b"".join(parts)
