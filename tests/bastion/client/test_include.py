import stat
import subprocess

import pytest

from bastion.client import include


@pytest.mark.parametrize(
    "content", [b"", b"Host a\n  Port 1\n", b"Host a\r\n  Port 1\r\n", b"# caf\xe9\nHost a\n  Port 1"]
)
def test_the_users_file_comes_back_byte_for_byte(tmp_path, content):
    real, config, blocks = tmp_path / "dotfiles", tmp_path / "config", tmp_path / "blocks"
    real.write_bytes(content)
    real.chmod(0o640)
    config.symlink_to(real)
    include.add(config, blocks)
    include.add(config, blocks)
    ending = b"\r\n" if b"\r" in content else b"\n"
    assert real.read_bytes() == f'Include "{blocks}"'.encode() + ending + content
    include.remove(config, blocks)
    assert real.read_bytes() == content
    assert config.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config", "dotfiles"]


def test_a_line_that_slid_under_a_host_goes_back_to_the_top(tmp_path):
    config, blocks = tmp_path / "config", tmp_path / "blocks"
    config.write_text(f'Host new\n  Port 1\nInclude "{blocks}"\n')
    include.add(config, blocks)
    assert config.read_text() == f'Include "{blocks}"\nHost new\n  Port 1\n'


def test_ssh_follows_the_line_and_still_reads_the_users_defaults(tmp_path):
    config, blocks = tmp_path / "config", tmp_path / 'an "odd" [name]'
    config.write_text("User me\n")
    blocks.write_text("Host bastion\n  Port 2222\n")
    include.add(config, blocks)
    for host, port in (("bastion", 2222), ("other", 22)):
        settings = subprocess.check_output(["ssh", "-GTF", config, host], text=True).splitlines()
        assert {"user me", f"port {port}"} <= set(settings)
