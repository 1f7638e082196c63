"""What is read inside an upload."""

import bz2
import gzip
import io
import lzma
import random
import zipfile

import pytest

from protocols.ssh.unpacking import unpacker

each_packer = pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress], ids=["gzip", "bzip2", "xz"])


def unpacked(data, step):
    unpack = unpacker(data)
    return b"".join(text for at in range(0, len(data), step) for text, _ in unpack(data[at : at + step], False))


@each_packer
@pytest.mark.parametrize("step", [1, 97, 1 << 20])
def test_streams_in_a_row_are_read_however_they_are_cut(pack, step):
    rng = random.Random(step)
    texts = [rng.randbytes(rng.randint(1, 900)) * times for times in (1, 0, 700, 1)]
    assert unpacked(b"".join(map(pack, texts)), step) == b"".join(texts)


@pytest.mark.parametrize("step", [1, 97, 1 << 20])
def test_the_deflated_members_of_a_zip(step):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr("a", "one " * 20_000)
        packed.writestr("b", "stored", zipfile.ZIP_STORED)
        packed.writestr("c", "two")
    assert unpacked(archive.getvalue(), step) == b"one " * 20_000 + b"two"


@each_packer
def test_damage_ends_the_reading(pack):
    assert unpacked(pack(b"text") + b"no stream at all" + pack(b"more"), 7) == b"text"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16(encoding):
    assert unpacked("\ufeffJoão ***\n".encode(encoding), 1) == "João ***\n".encode()
