"""FF1, the format-preserving cipher of NIST SP 800-38G, with numerals given as the integer that they spell."""

import threading
from collections.abc import Callable

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

_ROUNDS = 10


class Aes(threading.local):
    """The AES block function under one key. Each thread has a context of its own."""

    def __init__(self, key: bytes) -> None:
        self.block: Callable[[bytes], bytes] = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update


class FF1:
    """The cipher for one tweak, on strings of `length` numerals. The names are those of the standard."""

    def __init__(self, aes: Aes, tweak: bytes, radix: int, length: int) -> None:
        self._block = aes.block
        u = length // 2
        self._moduli: tuple[int, int] = radix**u, radix ** (length - u)
        b = ((self._moduli[1] - 1).bit_length() + 7) // 8
        self._b, self._d = b, 4 * ((b + 3) // 4) + 4
        p = bytes([1, 2, 1, *radix.to_bytes(3), _ROUNDS, u % 256]) + length.to_bytes(4) + len(tweak).to_bytes(4)
        fixed = p + tweak + bytes((-len(tweak) - b - 1) % 16)
        # The blocks that are the same in every round go through the CBC-MAC once.
        whole = len(fixed) - len(fixed) % 16
        self._state, self._rest = self._mac(0, fixed[:whole]), fixed[whole:]

    def encrypt(self, number: int) -> int:
        a, b = divmod(number, self._moduli[1])
        for i in range(_ROUNDS):
            a, b = b, (a + self._round(i, b)) % self._moduli[i % 2]
        return a * self._moduli[1] + b

    def decrypt(self, number: int) -> int:
        a, b = divmod(number, self._moduli[1])
        for i in reversed(range(_ROUNDS)):
            a, b = (b - self._round(i, a)) % self._moduli[i % 2], a
        return a * self._moduli[1] + b

    def _mac(self, state: int, data: bytes) -> int:
        for at in range(0, len(data), 16):
            state = int.from_bytes(self._block((state ^ int.from_bytes(data[at : at + 16])).to_bytes(16)))
        return state

    def _round(self, i: int, half: int) -> int:
        r = self._mac(self._state, self._rest + (i << 8 * self._b | half).to_bytes(self._b + 1))
        if self._d <= 16:
            return r >> 8 * (16 - self._d)
        more = self._block(b"".join((r ^ j).to_bytes(16) for j in range(1, (self._d + 15) // 16)))
        return int.from_bytes((r.to_bytes(16) + more)[: self._d])
