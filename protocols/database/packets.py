"""MySQL's rows while they are still joined, since making an object of each costs a tenth of all that it takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Packets(Sequence[bytes]):
    """The payloads of some whole packets, which are cut apart only when they are read one by one."""

    # The packets with their headers. Whoever sends them gives them their sequence numbers.
    data: bytes
    size: int

    @classmethod
    def of(cls, payloads: Sequence[bytes]) -> "Packets":
        """Each payload must fit in one packet."""
        if isinstance(payloads, Packets):
            return payloads
        return cls(b"".join([len(each).to_bytes(4, "little") + each for each in payloads]), len(payloads))

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return self._payloads[index]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._payloads)

    @cached_property
    def _payloads(self) -> list[bytes]:
        data, payloads, end = self.data, [], 0
        for _ in range(self.size):
            start = end + 4
            end = start + int.from_bytes(data[end : end + 3], "little")
            payloads.append(data[start:end])
        return payloads
