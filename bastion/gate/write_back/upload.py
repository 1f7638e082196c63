import asyncio
import re
from collections.abc import Callable, Iterable

from bastion.gate.write_back.memory import SessionMemory
from bastion.gate.write_back.values import mask_refused
from bastion.masking import fingerprints
from bastion.masking.fingerprints import ANYWHERE, COMMON_SHAPES, SentText
from protocols.contract import Refused

# The bytes that are checked in one turn of the loop. Each run of stars costs some microseconds.
_AT_ONCE, _AMONG_STARS = 32 << 10, 2 << 10
# Three stars, which JSON or a shell may have escaped. A shorter run has one of the common shapes.
_LONG_RUN = re.compile(rb"\*\\*+\*\\*+\*")


class UploadGuard:
    """The guard for one stream of bytes. With no `memory`, it lets everything pass.

    It keeps each piece's last line, so that the pieces may be cut anywhere.
    """

    def __init__(self, memory: SessionMemory | None, place: str, logged: Callable[[Refused], Refused]) -> None:
        self._memory = memory
        self._place = place
        self._logged = logged
        self._tail = b""
        self._lines = 0
        self._shown: set[bytes] = set()
        # Cache of the runs of stars that most files have, and that the user has not been shown. It lasts a second.
        self._common: set[bytes] = set()
        self._looked = 0.0

    async def check(self, data: bytes, *, last: bool = False) -> None:
        if self._memory is None:
            return
        try:
            at = 0
            while True:
                stars = data.find(b"*", at, at + _AT_ONCE) >= 0 and data.count(b"*", at, at + _AT_ONCE)
                end = at + (_AT_ONCE if stars <= _AMONG_STARS else _AMONG_STARS)
                await self._check(self._memory, data[at:end], more=not last or end < len(data))
                if (at := end) >= len(data):
                    break
                await asyncio.sleep(0)
        except Refused as refusal:
            self._tail = b""
            raise self._logged(refusal) from None

    async def _check(self, memory: SessionMemory, data: bytes, *, more: bool) -> None:
        text, before = self._tail + data, self._lines
        self._tail, self._lines = fingerprints.last_line(text), before + data.count(b"\n")
        if b"*" not in text:
            return
        if (now := asyncio.get_running_loop().time()) > self._looked + 1:
            self._looked = now
            self._shown |= await _shown(memory, COMMON_SHAPES)
            self._common = set(COMMON_SHAPES - self._shown)
        if self._common == COMMON_SHAPES and not _LONG_RUN.search(text):
            return
        sent = SentText(text)
        self._shown |= await _shown(memory, sent.shapes - self._shown - self._common)
        if not self._shown.isdisjoint(sent.shapes):
            first = dict(reversed(list(sent.fingerprints(self._shown, more=more))))
            for fingerprint in await memory.known(sorted(first, key=first.__getitem__)):
                raise mask_refused(f"line {before + first[fingerprint] + 1} of {self._place}")


async def _shown(memory: SessionMemory, shapes: Iterable[bytes]) -> set[bytes]:
    return {shape for _, shape in await memory.known((ANYWHERE, shape) for shape in shapes)}
