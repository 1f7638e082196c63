"""What is read from a command's words, and from rsync's stream."""

import random
import zlib

import pytest

from protocols.shell.effects import starts_mosh, stores_input
from protocols.ssh.rsync import RsyncParser

AT_ONCE = """cat > f
cat - >'a b'
cat | sudo -n tee /etc/f >/dev/null
sudo -u app sh -c "cd /srv && cat > f.new && mv f.new f"
mkdir -p d; umask 077; /bin/dd of=d/f bs=64k
sed s/a/b/ >| f
gunzip | tar -C /srv -xf -
tar xz
LC_ALL=C patch -p1
git -C app apply --index
install -m 600 /dev/stdin f
docker exec -i app bash -lc 'sponge f'
exec > f; cat
flock -w 5 /run/lock tee f
(cat) 2>&1 | tee f"""
NEVER = """uptime
cat
cat a > b
cat >> log
tee -a log
cat > /dev/null
echo x | sudo tee f
echo x | sh -c 'cat > f'
cat < a > b
cat > f <<EOF
dd if=a of=b
tar xzf a.tgz
grep -rl word > found
jq -n 1 > f
tar cz site
patch -i fix.diff
git am --abort
sed -i s/a/b/ f
echo 'cat > f'"""


def test_commands_that_store_their_input():
    assert [line for line in AT_ONCE.splitlines() if stores_input(line) != "at once"] == []
    assert [line for line in NEVER.splitlines() if stores_input(line)] == []
    assert stores_input("echo ready; cat > f") == "later"


def test_commands_that_start_mosh():
    for line in (
        "mosh-server",
        "sh -c 'true' ; /usr/bin/mosh-server 'new'",
        "env A=1 m'osh-'server new",
        "sudo sh -c mosh-server",
    ):
        assert starts_mosh(line), line
    for line in ("which mosh-server", "sudo pkill mosh-server", "mosh-server --version"):
        assert not starts_mosh(line), line


def test_any_line_can_be_read():
    rng = random.Random(0)
    words = [*AT_ONCE.split(), *NEVER.split(), *"\"'\\`()|&;<>\n", "-c", "-u"]
    for _ in range(3000):
        line = rng.choice(["", " "]).join(rng.choices(words, k=rng.randint(0, 9)))
        assert stores_input(line) in ("at once", "later", None) and not starts_mosh(line)


def tokens(text, deflated):
    if not deflated:
        return len(text).to_bytes(4, "little") + text + bytes(4)
    deflater = zlib.compressobj(wbits=-15)
    data = (deflater.compress(text) + deflater.flush(zlib.Z_SYNC_FLUSH))[:-4]
    return (0x4000 | len(data)).to_bytes(2) + data + b"\0"


@pytest.mark.parametrize("deflated", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_rsyncs_files_are_found_however_its_stream_is_cut(seed, deflated):
    rng = random.Random(seed)
    texts = [rng.randbytes(rng.randint(1, 900)) for _ in range(3)]
    data = b"names\0" + b"".join(b"\1\0\xa0" + bytes(16) + tokens(text, deflated) + rng.randbytes(16) for text in texts)
    frames = [data[at : at + 50] for at in range(0, len(data), 50)]
    stream = b"".join(len(frame).to_bytes(3, "little") + b"\x07" + frame + b"\2\0\0\x09hi" for frame in frames)
    files, step, found = RsyncParser(framed=True, deflated=deflated), rng.choice([1, 13, 5000]), [b""]
    for text in (text for at in range(0, len(stream), step) for text in files.feed(stream[at : at + step])):
        found += [b""] if text is None else [found.pop() + text]
    assert found[1::2] == texts
    after_noise = b"\xa0" + bytes(16) + rng.randbytes(2000) + bytes(20_000) + data
    assert texts[-1] in list(RsyncParser(framed=False, deflated=deflated).feed(after_noise))
