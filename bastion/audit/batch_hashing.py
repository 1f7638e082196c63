"""Normalises and hashes many short ASCII values without the interpreter's lock, which `hashlib` would hold.

The hashes are those of `SubjectHasher.each`: BLAKE2b (RFC 7693) of eight bytes, over the key and the value, which
together fill no more than one block. Uncompiled this gives the same, but far more slowly than `hashlib` does.
"""

import string
import struct

import cython

IS_COMPILED = cython.compiled
LONGEST = 96
_INITIAL = struct.unpack(
    ">8Q",
    bytes.fromhex(
        "6a09e667f3bcc908 bb67ae8584caa73b 3c6ef372fe94f82b a54ff53a5f1d36f1"
        "510e527fade682d1 9b05688c2b3e6c1f 1f83d9abfb41bd6b 5be0cd19137e2179"
    ),
)
# For each round, the order in which it takes the block's words. The last two rounds repeat the first two.
_ORDERS = (
    "0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d"
    "2c6a0b834d75fe19 c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0"
).replace(" ", "")
_SCHEDULE = bytes(int(digit, 16) for digit in (_ORDERS * 2)[: 12 * 16])
# For each byte: 1 for punctuation, 2 for a space, 4 for a digit and 8 for the at sign.
_CLASSES = bytes(
    (each in string.punctuation) + 2 * (each in string.whitespace) + 4 * (each in string.digits) + 8 * (each == "@")
    for each in map(chr, range(256))
)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)  # type: ignore[no-untyped-call]
def _mix(
    a: cython.ulonglong,
    b: cython.ulonglong,
    c: cython.ulonglong,
    d: cython.ulonglong,
    x: cython.ulonglong,
    y: cython.ulonglong,
) -> tuple[cython.ulonglong, cython.ulonglong, cython.ulonglong, cython.ulonglong]:
    ones: cython.ulonglong = 0xFFFFFFFFFFFFFFFF
    a = (a + b + x) & ones
    d = ((d ^ a) >> 32 | (d ^ a) << 32) & ones
    c = (c + d) & ones
    b = ((b ^ c) >> 24 | (b ^ c) << 40) & ones
    a = (a + b + y) & ones
    d = ((d ^ a) >> 16 | (d ^ a) << 48) & ones
    c = (c + d) & ones
    b = ((b ^ c) >> 63 | (b ^ c) << 1) & ones
    return a, b, c, d


@cython.infer_types(True)  # type: ignore[no-untyped-call]
@cython.locals(
    text=cython.uchar[::1],  # type: ignore[misc]
    hashes=cython.uchar[::1],  # type: ignore[misc]
    classes=cython.uchar[256],  # type: ignore[misc, valid-type]
    order=cython.uchar[192],  # type: ignore[misc, valid-type]
    start=cython.ulonglong[8],  # type: ignore[misc, valid-type]
    block=cython.ulonglong[16],  # type: ignore[misc, valid-type]
)
def digests(key: bytes, joined: bytes, between: cython.uchar) -> bytes:
    """The hashes of the values that `between` parts. Raises ValueError if one is longer than `LONGEST`."""
    text = bytearray(joined + bytes([between]))
    result = bytearray(8 * (joined.count(between) + 1))
    hashes = result
    classes, order, start = list(_CLASSES), list(_SCHEDULE), list(_INITIAL)
    block = list(struct.unpack("<16Q", key.ljust(128, b"\0")))
    size: cython.Py_ssize_t = len(joined)
    first: cython.Py_ssize_t
    last: cython.Py_ssize_t
    end: cython.Py_ssize_t = -1
    written: cython.Py_ssize_t = 0
    at: cython.Py_ssize_t
    count: cython.ulonglong
    byte: cython.ulonglong
    ones: cython.ulonglong = 0xFFFFFFFFFFFFFFFF
    seen: cython.uchar
    dropped: cython.uchar
    has_letters: cython.bint
    is_leading: cython.bint
    with cython.nogil:
        while end < size:
            first = end = end + 1
            seen, has_letters = 0, False
            while text[end] != between:
                seen |= classes[text[end]]
                has_letters |= not classes[text[end]]
                end += 1
            if end - first > 96:
                break
            last, dropped, is_leading = end, 0 if seen & 8 else 3, not (seen & 8 or has_letters)
            while classes[text[first]] & 2 and first < last:
                first += 1
            while first < last and classes[text[last - 1]] & 2:
                last -= 1
            for at in range(4, 16):
                block[at] = 0
            count = 32
            for at in range(first, last):
                byte = text[at]
                if not (classes[byte] & dropped or (is_leading and byte == 48)):
                    block[count >> 3] |= (byte + 32 if 65 <= byte <= 90 else byte) << 8 * (count & 7)
                    count, is_leading = count + 1, False
            if is_leading and seen & 4:
                block[4], count = 48, 33

            v0 = start[0] ^ 0x01010008
            v1, v2, v3, v4, v5, v6, v7 = start[1], start[2], start[3], start[4], start[5], start[6], start[7]
            v8, v9, v10, v11, v12, v13, v14, v15 = start[0], v1, v2, v3, v4 ^ count, v5, v6 ^ ones, v7
            for at in range(0, 192, 16):
                v0, v4, v8, v12 = _mix(v0, v4, v8, v12, block[order[at]], block[order[at + 1]])
                v1, v5, v9, v13 = _mix(v1, v5, v9, v13, block[order[at + 2]], block[order[at + 3]])
                v2, v6, v10, v14 = _mix(v2, v6, v10, v14, block[order[at + 4]], block[order[at + 5]])
                v3, v7, v11, v15 = _mix(v3, v7, v11, v15, block[order[at + 6]], block[order[at + 7]])
                v0, v5, v10, v15 = _mix(v0, v5, v10, v15, block[order[at + 8]], block[order[at + 9]])
                v1, v6, v11, v12 = _mix(v1, v6, v11, v12, block[order[at + 10]], block[order[at + 11]])
                v2, v7, v8, v13 = _mix(v2, v7, v8, v13, block[order[at + 12]], block[order[at + 13]])
                v3, v4, v9, v14 = _mix(v3, v4, v9, v14, block[order[at + 14]], block[order[at + 15]])
            byte = start[0] ^ 0x01010008 ^ v0 ^ v8
            for at in range(8):
                hashes[written + at] = byte >> 8 * at & 255
            written += 8
    if written < len(result):
        raise ValueError(f"a value is longer than {LONGEST} bytes")
    return bytes(result)
