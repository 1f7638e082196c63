"""Keyed permutations of ranges and of strings. Cycle walking (Black and Rogaway, 2002) narrows FF1 to any subset."""

import hashlib
import hmac
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod

from bastion.masking.fake.ff1 import FF1, Aes

# A range that is no larger than this is shuffled whole, since a Feistel network mixes so few values badly.
_SHUFFLED = 256
# In a range that is larger than this, the chance that a value is its own image is too small to pay for avoiding it.
_VAST = 1 << 40

# The choices for one place of a string, and the index of the one that is there.
Place = tuple[Sequence[str], int]


class Permutations:
    """The permutations under one key. A `tweak` chooses among them. Threads may share it."""

    def __init__(self, key: bytes) -> None:
        self._aes = Aes(hmac.digest(key, b"stand-in permutations", "sha256"))
        self._key = hmac.digest(key, b"stand-in noise", "sha256")
        self.shuffled = lru_cache(1024)(self._shuffled)

    def noise(self, tweak: str, size: int) -> bytes:
        return hashlib.shake_256(self._key + tweak.encode(errors="surrogatepass")).digest(size)

    def _shuffled(self, tweak: str, size: int) -> list[int]:
        noise = self.noise(f"{size} {tweak}", 16 * size)
        return sorted(range(size), key=lambda index: noise[16 * index : 16 * index + 16])

    def index(self, tweak: str, index: int, size: int, fits: Callable[[int], bool] = lambda index: True) -> int:
        """Permutes the numbers below `size` that fit, of which `index` must be one. None stays, unless it is alone.

        The key puts the numbers in a circle, and each one's image is the next that fits.
        """
        if size <= _SHUFFLED:
            order = self.shuffled(tweak, size)
            at = order.index(index) + 1
            return next(filter(fits, order[at:] + order[:at]))
        cipher = FF1(self._aes, self.noise(f"{size:x} {tweak}", 16), 2, (size - 1).bit_length())
        if size > _VAST:
            while (index := cipher.encrypt(index)) >= size or not fits(index):
                pass
            return index
        position, circle = cipher.encrypt(index), 1 << (size - 1).bit_length()
        while (index := cipher.decrypt(position := (position + 1) % circle)) >= size or not fits(index):
            pass
        return index

    def string(self, tweak: str, places: Sequence[Place], fits: Callable[[str], bool] | None = None) -> str:
        """Permutes the strings that have these choices, as wholes: two that share a part need not do so afterwards."""

        def spelt(index: int) -> str:
            parts = []
            for choices, _ in reversed(places):
                index, own = divmod(index, len(choices))
                parts.append(choices[own])
            return "".join(reversed(parts))

        index, size = 0, prod(len(choices) for choices, _ in places)
        for choices, own in places:
            index = index * len(choices) + own
        return spelt(self.index(tweak, index, size, lambda each: fits is None or fits(spelt(each))))
